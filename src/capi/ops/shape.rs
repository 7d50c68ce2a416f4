//! Ops that only move values.

use std::ffi::c_int;
use std::ops::Bound;

use crate::capi::errors::{or_code, status};
use crate::capi::graph::build;
use crate::capi::table::{self, Open};
use crate::capi::{TNN_AUTO, number, pointer, tnn_session, tnn_tensor};
use crate::error::{Result, ensure, error};
use crate::fallible;
use crate::session::{Padding, Tensor};
use crate::tensor::DType;

/// A mode of tnn_pad_nd: one value.
pub const TNN_PAD_CONSTANT: c_int = 0;
/// The mirror image of the positions inside, without the edge itself.
pub const TNN_PAD_REFLECT: c_int = 1;
/// The nearest edge.
pub const TNN_PAD_REPLICATE: c_int = 2;
/// The positions at the other end.
pub const TNN_PAD_CIRCULAR: c_int = 3;

pub(super) fn padding_of(code: c_int) -> Result<Padding> {
    match code {
        TNN_PAD_CONSTANT => Ok(Padding::Constant),
        TNN_PAD_REFLECT => Ok(Padding::Reflect),
        TNN_PAD_REPLICATE => Ok(Padding::Replicate),
        TNN_PAD_CIRCULAR => Ok(Padding::Circular),
        _ => Err(error!(Argument, "there is no mode {code}; use a TNN_PAD_* constant")),
    }
}

/// A view of every `step`-th position along `axis`, from `start` up to but not including `end`.
/// Negative positions count from the end, and an `end` of TNN_AUTO goes as far as there is. A range
/// that leaves the axis is an error.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_slice(
    s: *mut tnn_session,
    x: *mut tnn_tensor,
    axis: c_int,
    start: i64,
    end: i64,
    step: i64,
) -> *mut tnn_tensor {
    build(s, |open| {
        let (x, step) = (open.tensor(x)?, number::count("slice: the step", step)?);
        let end = if end == TNN_AUTO { Bound::Unbounded } else { Bound::Excluded(end as isize) };
        open.session.slice_by(x, axis as isize, (Bound::Included(start as isize), end), step)
    })
}

/// A view of x repeated to fill `rank` lengths, by NumPy's rule. It cannot be written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_broadcast_to(
    s: *mut tnn_session,
    x: *mut tnn_tensor,
    shape: *const i64,
    rank: usize,
) -> *mut tnn_tensor {
    build(s, |open| {
        let x = open.tensor(x)?;
        // SAFETY: the caller passes `rank` lengths.
        open.session.broadcast_to(x, &unsafe { pointer::shape(shape, rank) }?)
    })
}

/// A dense copy of x as `dtype`. Floats round to the nearest, and go towards zero to become
/// integers. Whatever is not 0 becomes true. A number that the dtype cannot hold makes the compute
/// fail, so none turns into infinity.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_cast(
    s: *mut tnn_session,
    x: *mut tnn_tensor,
    dtype: c_int,
) -> *mut tnn_tensor {
    build(s, |open| open.session.cast(open.tensor(x)?, DType::from_code(dtype)?))
}

/// `count` tensors joined along `axis`. If their dtypes differ, the result is TNN_F32, or for
/// TNN_I32 and TNN_BOOL, TNN_I32.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_concat_nd(
    s: *mut tnn_session,
    parts: *const *mut tnn_tensor,
    count: usize,
    axis: c_int,
) -> *mut tnn_tensor {
    build(s, |open| {
        // SAFETY: the caller passes `count` handles.
        let parts = unsafe { open.tensors("parts", parts, count) }?;
        open.session.concat(&parts, axis as isize)
    })
}

/// `count` tensors of one shape, joined along a new `axis`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_stack_nd(
    s: *mut tnn_session,
    parts: *const *mut tnn_tensor,
    count: usize,
    axis: c_int,
) -> *mut tnn_tensor {
    build(s, |open| {
        // SAFETY: the caller passes `count` handles.
        open.session.stack(&unsafe { open.tensors("parts", parts, count) }?, axis as isize)
    })
}

/// Stores in `parts` a view of each of `count` consecutive parts of x, whose `sizes` add up to the
/// length of `axis`; or, on failure, NULL for each.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_split_nd(
    s: *mut tnn_session,
    x: *mut tnn_tensor,
    axis: c_int,
    sizes: *const i64,
    count: usize,
    parts: *mut *mut tnn_tensor,
) -> c_int {
    let split = |open: &mut Open| {
        // SAFETY: the caller passes `count` sizes.
        let (sizes, mut lengths) = (unsafe { pointer::slice("sizes", sizes, count) }?, Vec::new());
        sizes
            .iter()
            .try_for_each(|&size| fallible::push(&mut lengths, number::count("a size", size)?))?;
        open.session.split(open.tensor(x)?, &lengths, axis as isize)
    };
    // SAFETY: the caller has room for `count` handles.
    status(|| unsafe { build_parts(s, parts, count, split) }.map(drop))
}

/// tnn_split_nd into at most `chunks` parts, which have one length but for the last. `parts` has room
/// for `chunks`, and gets NULL where there is no part. Returns their number, or a negative error code.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_chunk_nd(
    s: *mut tnn_session,
    x: *mut tnn_tensor,
    axis: c_int,
    parts: *mut *mut tnn_tensor,
    chunks: usize,
) -> i64 {
    let chunk = |open: &mut Open| open.session.chunk(open.tensor(x)?, chunks, axis as isize);
    // SAFETY: the caller has room for `chunks` handles.
    or_code(|| unsafe { build_parts(s, parts, chunks, chunk) })
}

/// As tnn_chunk_nd, for a view of each position along `axis`, without that axis. `capacity` must be at
/// least the axis's length.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_unbind_nd(
    s: *mut tnn_session,
    x: *mut tnn_tensor,
    axis: c_int,
    parts: *mut *mut tnn_tensor,
    capacity: usize,
) -> i64 {
    let unbind = |open: &mut Open| {
        let (x, axis) = (open.tensor(x)?, axis as isize);
        let count = open.session.length_along(x, axis)?;
        ensure!(count <= capacity, Argument, "{count} parts need that capacity, not {capacity}");
        open.session.unbind(x, axis)
    };
    // SAFETY: the caller has room for `capacity` handles.
    or_code(|| unsafe { build_parts(s, parts, capacity, unbind) })
}

/// Stores the handles of at most `room` nodes, and NULL in the rest, and counts them.
///
/// # Safety
/// `parts` must have room for that many handles.
unsafe fn build_parts(
    s: *mut tnn_session,
    parts: *mut *mut tnn_tensor,
    room: usize,
    add: impl FnOnce(&mut Open) -> Result<Vec<Tensor>>,
) -> Result<i64> {
    // SAFETY: the caller's promise.
    let parts = unsafe { pointer::slice_mut("parts", parts, room) }?;
    parts.fill(std::ptr::null_mut());
    table::with(s, |open| {
        let views = add(open)?;
        let handles = views.iter().map(|view| open.own.part(view.serial));
        parts[..views.len()].copy_from_slice(&handles.collect::<Result<Vec<_>>>()?);
        Ok(views.len() as i64)
    })
}

/// The TNN_I32 vector of the `count` integers from 0.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_arange(s: *mut tnn_session, count: i64) -> *mut tnn_tensor {
    build(s, |open| open.session.arange(number::count("the count", count)?))
}

/// A TNN_F32 vector of `steps` evenly spaced values, with `start` and `stop` at the ends.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_linspace(
    s: *mut tnn_session,
    start: f64,
    stop: f64,
    steps: i64,
) -> *mut tnn_tensor {
    build(s, |open| {
        let (start, stop) = (number::real("start", start)?, number::real("stop", stop)?);
        open.session.linspace(start, stop, number::count("steps", steps)?)
    })
}

/// A TNN_F32 matrix with ones on its diagonal.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_eye(s: *mut tnn_session, rows: i64, columns: i64) -> *mut tnn_tensor {
    build(s, |open| {
        open.session.eye(number::count("rows", rows)?, number::count("columns", columns)?)
    })
}
