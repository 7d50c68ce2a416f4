//! Ops that take indices as data.

use crate::capi::graph::build;
use crate::capi::{tnn_session, tnn_tensor};

/// A copy of `base` with each of `rows` added to the row that its index names. Repeats add up.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_index_add(
    s: *mut tnn_session,
    base: *mut tnn_tensor,
    rows: *mut tnn_tensor,
    indices: *mut tnn_tensor,
) -> *mut tnn_tensor {
    build(s, |open| {
        open.session.index_add(open.tensor(base)?, open.tensor(indices)?, open.tensor(rows)?)
    })
}

/// Overwrites the rows of `target` that `indices` name with `rows`; of repeats, the last stays. It
/// is a write, like tnn_copy_into, and its result is all of `target`.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_set_rows(
    s: *mut tnn_session,
    target: *mut tnn_tensor,
    rows: *mut tnn_tensor,
    indices: *mut tnn_tensor,
) -> *mut tnn_tensor {
    build(s, |open| {
        open.session.set_rows(open.tensor(target)?, open.tensor(indices)?, open.tensor(rows)?)
    })
}

/// x at a TNN_I32 index for each of its first `count` axes. The `indices` broadcast against each
/// other, and their shape takes the place of those axes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_index_nd(
    s: *mut tnn_session,
    x: *mut tnn_tensor,
    indices: *const *mut tnn_tensor,
    count: usize,
) -> *mut tnn_tensor {
    build(s, |open| {
        // SAFETY: the caller passes `count` handles.
        open.session.index(open.tensor(x)?, &unsafe { open.tensors("indices", indices, count) }?)
    })
}
