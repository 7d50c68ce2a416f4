//! Reductions.

use std::ffi::c_int;

use crate::capi::graph::build;
use crate::capi::table::Open;
use crate::capi::{number, pointer, tnn_session, tnn_tensor};
use crate::error::Result;
use crate::session::Tensor;

/// A flag of tnn_sum_nd and its like: the reduced axes stay, with length 1.
pub const TNN_KEEP_AXES: c_int = 1;

/// As [`build`], for a call with a second result, which is NULL on failure.
///
/// # Safety
/// `second` must be NULL, or have room for a handle.
pub(super) unsafe fn build_two(
    s: *mut tnn_session,
    second: *mut *mut tnn_tensor,
    add: impl FnOnce(&mut Open) -> Result<(Tensor, Tensor)>,
) -> *mut tnn_tensor {
    let mut handle = std::ptr::null_mut();
    let first = build(s, |open| {
        let (first, second) = add(open)?;
        handle = open.own.part(second.serial)?;
        Ok(first)
    });
    // SAFETY: the caller's promise.
    unsafe { pointer::give(second, handle) };
    first
}

/// The `k` greatest values along the last axis, greatest first. NaN counts as greatest, and of
/// equal values the first wins. Unless `indices` is NULL, it receives the TNN_I32 tensor of their
/// places, or NULL on failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_top_k_nd(
    s: *mut tnn_session,
    x: *mut tnn_tensor,
    k: i64,
    indices: *mut *mut tnn_tensor,
) -> *mut tnn_tensor {
    let add = |open: &mut Open| open.session.top_k(open.tensor(x)?, number::count("top_k: k", k)?);
    // SAFETY: `indices` is NULL, or has room for a handle.
    unsafe { build_two(s, indices, add) }
}
