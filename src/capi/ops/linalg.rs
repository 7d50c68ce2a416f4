//! Matrix products.

use std::ffi::c_char;

use crate::capi::graph::build;
use crate::capi::{pointer, tnn_session, tnn_tensor};

/// A linear layer: w [n, k] and x [m, k] give x times the transpose of w, [m, n]. Leading axes,
/// vectors and views are as for tnn_mm.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_matmul(
    s: *mut tnn_session,
    w: *mut tnn_tensor,
    x: *mut tnn_tensor,
) -> *mut tnn_tensor {
    build(s, |open| open.session.linear(open.tensor(x)?, open.tensor(w)?))
}

/// The sums of products of `count` tensors that `equation` describes, such as "bij,bjk->bik", in
/// NumPy's and PyTorch's notation. The operands are multiplied from left to right.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_einsum(
    s: *mut tnn_session,
    equation: *const c_char,
    operands: *const *mut tnn_tensor,
    count: usize,
) -> *mut tnn_tensor {
    build(s, |open| {
        // SAFETY: the caller passes a string.
        let equation = unsafe { pointer::text("equation", equation) }?;
        // SAFETY: the caller passes `count` handles.
        open.session.einsum(&equation, &unsafe { open.tensors("operands", operands, count) }?)
    })
}
