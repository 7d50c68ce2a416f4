//! Reductions.

use std::ffi::c_int;

use crate::capi::graph::build;
use crate::capi::{number, pointer, tnn_session, tnn_tensor};
use crate::error::Result;
use crate::session::{Session, Tensor};

/// A flag of tnn_sum_nd and its like: the reduced axes stay, with length 1.
pub const TNN_KEEP_AXES: c_int = 1;

unsafe fn reduce(
    s: *mut tnn_session,
    op: fn(&mut Session, Tensor, &[isize], bool) -> Result<Tensor>,
    x: *mut tnn_tensor,
    axes: *const c_int,
    count: usize,
    flags: c_int,
) -> *mut tnn_tensor {
    build(s, |open| {
        // SAFETY: the caller passes `count` axes.
        let (x, axes) = (open.tensor(x)?, unsafe { pointer::per_axis("axes", axes, count) }?);
        op(open.session, x, &axes, number::flag(flags, TNN_KEEP_AXES, "TNN_KEEP_AXES")?)
    })
}

/// The sum over `count` axes, or over all of them if `count` is 0. `flags` is 0 or TNN_KEEP_AXES.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_sum_nd(
    s: *mut tnn_session,
    x: *mut tnn_tensor,
    axes: *const c_int,
    count: usize,
    flags: c_int,
) -> *mut tnn_tensor {
    // SAFETY: the caller passes `count` axes.
    unsafe { reduce(s, Session::sum, x, axes, count, flags) }
}

/// The mean, as TNN_F32. The arguments are those of tnn_sum_nd.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_mean_nd(
    s: *mut tnn_session,
    x: *mut tnn_tensor,
    axes: *const c_int,
    count: usize,
    flags: c_int,
) -> *mut tnn_tensor {
    // SAFETY: the caller passes `count` axes.
    unsafe { reduce(s, Session::mean, x, axes, count, flags) }
}

/// The greatest value, or NaN if there is one. The arguments are those of tnn_sum_nd.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_max_nd(
    s: *mut tnn_session,
    x: *mut tnn_tensor,
    axes: *const c_int,
    count: usize,
    flags: c_int,
) -> *mut tnn_tensor {
    // SAFETY: the caller passes `count` axes.
    unsafe { reduce(s, Session::max, x, axes, count, flags) }
}

/// The first place of tnn_max_nd, as TNN_I32. Over several axes, places are counted in row-major
/// order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_argmax_nd(
    s: *mut tnn_session,
    x: *mut tnn_tensor,
    axes: *const c_int,
    count: usize,
    flags: c_int,
) -> *mut tnn_tensor {
    // SAFETY: the caller passes `count` axes.
    unsafe { reduce(s, Session::argmax, x, axes, count, flags) }
}

/// Whether any value is true or not 0, as TNN_BOOL. The arguments are those of tnn_sum_nd.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_any_nd(
    s: *mut tnn_session,
    x: *mut tnn_tensor,
    axes: *const c_int,
    count: usize,
    flags: c_int,
) -> *mut tnn_tensor {
    // SAFETY: the caller passes `count` axes.
    unsafe { reduce(s, Session::any, x, axes, count, flags) }
}

/// Whether every value is, likewise.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_all_nd(
    s: *mut tnn_session,
    x: *mut tnn_tensor,
    axes: *const c_int,
    count: usize,
    flags: c_int,
) -> *mut tnn_tensor {
    // SAFETY: the caller passes `count` axes.
    unsafe { reduce(s, Session::all, x, axes, count, flags) }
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
    let mut places = std::ptr::null_mut();
    let values = build(s, |open| {
        let (values, found) = open.session.top_k(open.tensor(x)?, number::count("top_k: k", k)?)?;
        places = open.own.part(found.serial)?;
        Ok(values)
    });
    // SAFETY: `indices` is NULL, or has room for a handle.
    unsafe { pointer::give(indices, places) };
    values
}
