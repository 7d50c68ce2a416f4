//! Ops that only move values.

use std::ffi::{c_int, c_long};

use super::op;
use crate::capi::graph::build;
use crate::capi::toy::axes::{
    copied, lengths, reshaped, shape_for, shape_of, values_in, with_rank,
};
use crate::capi::{tnn_session, tnn_tensor};
use crate::error::{Result, ensure};
use crate::session::{Session, Tensor};
use crate::tensor::{DType, Shape};

/// The last two results of tnn_view_2d, with their arguments. The heads of a group ask for the same
/// keys and values one after another, and so share their nodes.
#[derive(Default)]
pub struct RecentViews([Option<(Tensor, [c_long; 4], Tensor)>; 2]);

/// The stride and the offset are bytes.
fn view(
    s: &mut Session,
    a: Tensor,
    shape: Shape,
    stride: c_long,
    offset: c_long,
) -> Result<Tensor> {
    let dtype = s.dtype(a)?;
    s.strided(a, shape, values_in("nb1", stride, dtype)?, values_in("the offset", offset, dtype)?)
}

/// A view of ne0 values of the storage of a, from `offset` bytes after its first.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_view_1d(
    s: *mut tnn_session,
    a: *mut tnn_tensor,
    ne0: c_int,
    offset: c_long,
) -> *mut tnn_tensor {
    op(s, [a], |s, [a]| {
        let shape = shape_for(s.dtype(a)?, &[ne0])?;
        view(s, a, shape, 0, offset)
    })
}

/// A view of ne1 rows that start `nb1` bytes apart. All of it must lie within the storage, in whole
/// blocks, and it cannot be written if its rows overlap. Asking for the same view again may give
/// the same handle.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_view_2d(
    s: *mut tnn_session,
    a: *mut tnn_tensor,
    ne0: c_int,
    ne1: c_int,
    nb1: c_long,
    offset: c_long,
) -> *mut tnn_tensor {
    build(s, |open| {
        let (a, RecentViews(recent)) = (open.tensor(a)?, &mut open.toy.views);
        let place = [ne0.into(), ne1.into(), if ne1 > 1 { nb1 } else { 0 }, offset];
        if let Some(&(.., known)) = recent.iter().flatten().find(|v| (v.0, v.1) == (a, place)) {
            return Ok(known);
        }
        let made = view(open.session, a, shape_of(&[ne0, ne1])?, place[2], offset)?;
        *recent = [Some((a, place, made)), recent[0]];
        Ok(made)
    })
}

/// The same values in the same order, as [ne0, ne1].
#[unsafe(no_mangle)]
pub extern "C" fn tnn_reshape_2d(
    s: *mut tnn_session,
    a: *mut tnn_tensor,
    ne0: c_int,
    ne1: c_int,
) -> *mut tnn_tensor {
    op(s, [a], |s, [a]| reshaped(s, a, &shape_of(&[ne0, ne1])?))
}

/// The same, as [ne0, ne1, ne2].
#[unsafe(no_mangle)]
pub extern "C" fn tnn_reshape_3d(
    s: *mut tnn_session,
    a: *mut tnn_tensor,
    ne0: c_int,
    ne1: c_int,
    ne2: c_int,
) -> *mut tnn_tensor {
    op(s, [a], |s, [a]| reshaped(s, a, &shape_of(&[ne0, ne1, ne2])?))
}

/// A dense copy, as [ne0, ne1].
#[unsafe(no_mangle)]
pub extern "C" fn tnn_cont_2d(
    s: *mut tnn_session,
    a: *mut tnn_tensor,
    ne0: c_int,
    ne1: c_int,
) -> *mut tnn_tensor {
    op(s, [a], |s, [a]| copied(s, a).and_then(|a| reshaped(s, a, &shape_of(&[ne0, ne1])?)))
}

/// A view in which axis i of a has moved to the position that `axis<i>` names.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_permute(
    s: *mut tnn_session,
    a: *mut tnn_tensor,
    axis0: c_int,
    axis1: c_int,
    axis2: c_int,
    axis3: c_int,
) -> *mut tnn_tensor {
    op(s, [a], |s, [a]| {
        let targets = [axis0, axis1, axis2, axis3];
        let sources = [3, 2, 1, 0].map(|axis| targets.iter().position(|&own| own == axis));
        ensure!(
            !sources.contains(&None),
            Argument,
            "{targets:?} must be 0, 1, 2 and 3 in some order"
        );
        let axes = sources.map(|source| 3 - source.unwrap_or(0) as isize);
        let permuted = with_rank(s, a, 4).and_then(|a| s.permute(a, &axes))?;
        with_rank(s, permuted, 2)
    })
}

/// A dense copy, as [ne1, ne0]. Quantized values become float32.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_transpose(s: *mut tnn_session, a: *mut tnn_tensor) -> *mut tnn_tensor {
    op(s, [a], |s, [a]| {
        let a = if s.dtype(a)?.is_quantized() { s.cast(a, DType::F32)? } else { a };
        let transposed = with_rank(s, a, 2).and_then(|a| s.transpose(a, -1, -2))?;
        copied(s, transposed)
    })
}

/// a and b joined along an axis: 0 widens rows, and 1 appends them.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_concat(
    s: *mut tnn_session,
    a: *mut tnn_tensor,
    b: *mut tnn_tensor,
    dim: c_int,
) -> *mut tnn_tensor {
    op(s, [a, b], |s, [a, b]| {
        ensure!((0..4).contains(&dim), Argument, "concat: dim is {dim}; give one from 0 to 3");
        let rank = s.shape(a)?.len().max(s.shape(b)?.len()).max(dim as usize + 1);
        let parts = [with_rank(s, a, rank)?, with_rank(s, b, rank)?];
        s.concat(&parts, -1 - dim as isize)
    })
}

/// a, tiled to the shape of `like`, whose lengths are multiples of its own.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_repeat(
    s: *mut tnn_session,
    a: *mut tnn_tensor,
    like: *mut tnn_tensor,
) -> *mut tnn_tensor {
    op(s, [a, like], |s, [a, like]| {
        let (own, full, shape) = (lengths(s, a)?, lengths(s, like)?, s.shape(like)?);
        let fits = (0..4).all(|axis| own[axis] > 0 && full[axis].is_multiple_of(own[axis]));
        ensure!(fits, Shape, "repeat: {} does not divide {shape} along each axis", s.shape(a)?);
        let once = reshaped(s, a, own.map(|length| [1, length]).as_flattened())?;
        let tiles = [0, 1, 2, 3].map(|axis| [full[axis] / own[axis], own[axis]]);
        let tiled = s.broadcast_to(once, tiles.as_flattened())?;
        copied(s, tiled).and_then(|tiled| reshaped(s, tiled, &shape))
    })
}

/// Writes the values of `source`, in order, to `target`, which has as many. Its result is `target`.
/// It happens only if a graph reaches it.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_cpy(
    s: *mut tnn_session,
    source: *mut tnn_tensor,
    target: *mut tnn_tensor,
) -> *mut tnn_tensor {
    op(s, [source, target], |s, [source, target]| {
        let ty = s.type_of(target)?;
        let mut source = reshaped(s, source, &ty.shape).map_err(|error| error.within("cpy"))?;
        if ty.dtype.is_quantized() {
            source = s.cast(source, ty.dtype)?;
        }
        s.copy_into(target, source)
    })
}

/// A copy of a, with the rows of b written `nb1` bytes apart from `offset`. a is unchanged.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_set_2d(
    s: *mut tnn_session,
    a: *mut tnn_tensor,
    b: *mut tnn_tensor,
    nb1: c_long,
    offset: c_long,
) -> *mut tnn_tensor {
    op(s, [a, b], |s, [a, b]| {
        let (copy, shape) = (copied(s, a)?, s.shape(b)?);
        let write = view(s, copy, shape, nb1, offset).and_then(|part| s.copy_into(part, b))?;
        s.then(copy, write)
    })
}
