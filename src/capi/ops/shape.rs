//! Ops that only move values.

use std::ffi::c_int;
use std::ops::Bound;

use crate::capi::errors::status;
use crate::capi::graph::build;
use crate::capi::table;
use crate::capi::{TNN_AUTO, number, pointer, tnn_session, tnn_tensor};
use crate::error::{Result, error};
use crate::fallible;
use crate::session::Padding;
use crate::tensor::DType;

/// A mode of tnn_pad_nd: one value.
pub const TNN_PAD_CONSTANT: c_int = 0;
/// The mirror image of the places inside, without the edge itself.
pub const TNN_PAD_REFLECT: c_int = 1;
/// The nearest edge.
pub const TNN_PAD_REPLICATE: c_int = 2;
/// The places at the other end.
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

/// The same values in the same order under `rank` lengths, of which one may be left open as -1. It
/// is a view where strides can express it, and otherwise a copy.
///
/// A view copies nothing. It stands for part of the storage of its base, and shows whatever that
/// holds when the view is used.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_reshape_nd(
    s: *mut tnn_session,
    x: *mut tnn_tensor,
    shape: *const i64,
    rank: usize,
) -> *mut tnn_tensor {
    build(s, |open| {
        let x = open.tensor(x)?;
        // SAFETY: the caller passes `rank` lengths.
        open.session.reshape(x, &unsafe { pointer::per_axis("shape", shape, rank) }?)
    })
}

/// A reshape that merges the axes from `first` to `last`, both included. The others follow a
/// resize.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_flatten(
    s: *mut tnn_session,
    x: *mut tnn_tensor,
    first: c_int,
    last: c_int,
) -> *mut tnn_tensor {
    build(s, |open| open.session.flatten(open.tensor(x)?, first as isize, last as isize))
}

/// A reshape that splits one axis into `count` lengths, of which one may be -1. The other axes
/// follow a resize.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_unflatten(
    s: *mut tnn_session,
    x: *mut tnn_tensor,
    axis: c_int,
    lengths: *const i64,
    count: usize,
) -> *mut tnn_tensor {
    build(s, |open| {
        let x = open.tensor(x)?;
        // SAFETY: the caller passes `count` lengths.
        let lengths = unsafe { pointer::per_axis("lengths", lengths, count) }?;
        open.session.unflatten(x, axis as isize, &lengths)
    })
}

/// A view whose axis i is axis axes[i] of x.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_permute_nd(
    s: *mut tnn_session,
    x: *mut tnn_tensor,
    axes: *const c_int,
    rank: usize,
) -> *mut tnn_tensor {
    build(s, |open| {
        let x = open.tensor(x)?;
        // SAFETY: the caller passes `rank` axes.
        open.session.permute(x, &unsafe { pointer::per_axis("axes", axes, rank) }?)
    })
}

/// A view in which axes a and b have changed places.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_transpose_nd(
    s: *mut tnn_session,
    x: *mut tnn_tensor,
    a: c_int,
    b: c_int,
) -> *mut tnn_tensor {
    build(s, |open| open.session.transpose(open.tensor(x)?, a as isize, b as isize))
}

/// A view of every `step`-th place along `axis`, from `start` up to but not including `end`.
/// Negative places count from the end, and an `end` of TNN_AUTO goes as far as there is. A range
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
    status(|| {
        // SAFETY: the caller has room for `count` handles.
        let parts = unsafe { pointer::slice_mut("parts", parts, count) }?;
        parts.fill(std::ptr::null_mut());
        // SAFETY: the caller passes `count` sizes.
        let (sizes, mut lengths) = (unsafe { pointer::slice("sizes", sizes, count) }?, Vec::new());
        sizes
            .iter()
            .try_for_each(|&size| fallible::push(&mut lengths, number::count("a size", size)?))?;
        table::with(s, |open| {
            let views = open.session.split(open.tensor(x)?, &lengths, axis as isize)?;
            let handles = views.iter().map(|view| open.own.part(view.serial));
            handles.collect::<Result<Vec<_>>>().map(|handles| parts.copy_from_slice(&handles))
        })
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

/// Overwrites `target`, or what it is a view of, with `source` broadcast and cast to fit.
///
/// The write is a node, whose result is `target`. It happens when a plan reaches it, so make it a
/// root or an operand. Whatever the plan runs earlier sees the old values, and whatever it runs
/// later the new ones.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_copy_into(
    s: *mut tnn_session,
    target: *mut tnn_tensor,
    source: *mut tnn_tensor,
) -> *mut tnn_tensor {
    build(s, |open| open.session.copy_into(open.tensor(target)?, open.tensor(source)?))
}
