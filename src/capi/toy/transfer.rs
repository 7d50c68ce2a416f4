//! Moving values in and out: through scratch, or as arrays of doubles and longs.

use std::ffi::{c_int, c_long};

use bytemuck::{cast_slice, cast_slice_mut};

use super::graphs::on_session;
use super::missed::{self, readable};
use super::pad::Scratch;
use super::trace::Span;
use super::values::{self, PIECE};
use crate::capi::graph::with_tensor;
use crate::capi::table::{self, Open};
use crate::capi::{number, pointer, tnn_session, tnn_tensor};
use crate::error::{Result, ensure, error};
use crate::fallible;
use crate::session::Tensor;
use crate::tensor::DType;

/// Calls `carry` for each piece of the bytes of `t`, with its first word, its size, and a buffer.
fn in_pieces(
    open: &mut Open,
    tensor: Tensor,
    carry: fn(&mut Open, Tensor, usize, usize, &mut [u32]) -> Result<()>,
) -> Result<()> {
    let size = open.session.type_of(tensor)?.bytes();
    let words = size.div_ceil(4);
    Scratch::check_len(words)?;
    let mut buffer = fallible::zeroed::<u32>(PIECE.min(words))?;
    (0..words).step_by(PIECE).try_for_each(|first| {
        let buffer = &mut buffer[..PIECE.min(words - first)];
        carry(open, tensor, first, size_of_val(buffer).min(size - 4 * first), buffer)
    })
}

/// Guards a call that writes `t`.
fn upload(
    s: *mut tnn_session,
    t: *mut tnn_tensor,
    write: impl FnOnce(&mut Open, Tensor) -> Result<()>,
) -> c_int {
    on_session(s, |open| missed::write(open, t, write))
}

fn narrow(from: &[f64], to: &mut [f32]) {
    to.iter_mut().zip(from).for_each(|(to, &value)| *to = value as f32);
}

/// Writes all of `t`, of any dtype, from the start of scratch. A view takes its values in order.
/// If this or a like call fails, and leaves `t` as it was at the last compute, the downloads below
/// refuse what is computed from `t` until it is written.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_upload(s: *mut tnn_session, t: *mut tnn_tensor) -> c_int {
    let _span = Span::new("upload");
    upload(s, t, |open, t| {
        let lost = open.toy.scratch.lost.take();
        lost.map_or(Ok(()), |error| Err(error.within("a value was lost")))?;
        in_pieces(open, t, |open, t, first, size, words| {
            open.toy.scratch.read(first, words);
            open.session.set_bytes(t, 4 * first, &cast_slice(words)[..size])
        })
    })
}

/// Reads all of `t` to the start of scratch. If that fails, every word of scratch becomes NaN, which
/// is INT_MAX as an integer.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_download(s: *mut tnn_session, t: *mut tnn_tensor) -> c_int {
    let _span = Span::new("download");
    on_session(s, |open| {
        let read = readable(open, t).and_then(|t| {
            in_pieces(open, t, |open, t, first, size, words| {
                let (bytes, rest) = cast_slice_mut(words).split_at_mut(size);
                rest.fill(0);
                open.session.get_bytes(t, 4 * first, bytes)?;
                open.toy.scratch.write(open.own, first, words)
            })
        });
        read.inspect_err(|_| open.toy.scratch.poison(open.own))
    })
}

/// Writes the first `n` values of a float tensor, and leaves the rest.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_upload_from_float_array(
    s: *mut tnn_session,
    t: *mut tnn_tensor,
    data: *const f64,
    n: usize,
) -> c_int {
    let _span = Span::new("upload_from_float_array");
    upload(s, t, |open, t| {
        // SAFETY: the caller passes `n` values.
        let data = unsafe { pointer::slice("data", data, n) }?;
        values::put(open.session, t, n, |first, to| narrow(&data[first..], to))
    })
}

/// Writes the first `n` values of an int32 tensor. One that does not fit is an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_upload_from_int_array(
    s: *mut tnn_session,
    t: *mut tnn_tensor,
    data: *const c_long,
    n: usize,
) -> c_int {
    let _span = Span::new("upload_from_int_array");
    upload(s, t, |open, t| {
        // SAFETY: the caller passes `n` values.
        let data = unsafe { pointer::slice("data", data, n) }?;
        let dtype = values::check_room(open.session, t, n)?;
        ensure!(dtype == DType::I32, DType, "the tensor holds {dtype}; upload floats to it");
        if let Some(large) = data.iter().find(|&&value| i32::try_from(value).is_err()) {
            return Err(error!(Argument, "{large} does not fit int32"));
        }
        let narrowed = fallible::collect(data.iter().map(|&value| value as i32))?;
        open.session.set_bytes(t, 0, cast_slice(&narrowed))
    })
}

/// Writes the transpose of a row-major matrix to the start of `t`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_upload_transposed_f64(
    s: *mut tnn_session,
    t: *mut tnn_tensor,
    data: *const f64,
    rows: c_int,
    cols: c_int,
) -> c_int {
    upload(s, t, |open, t| {
        ensure!(rows > 0 && cols > 0, Argument, "the matrix is {rows} by {cols}; give 1 or more");
        let (rows, cols) = (rows as usize, cols as usize);
        // SAFETY: the caller passes the whole matrix.
        let data = unsafe { pointer::slice("data", data, rows * cols) }?;
        values::put_transposed(open.session, t, [rows, cols], |row, column, to| {
            narrow(&data[row * cols + column..], to);
        })
    })
}

/// Reads the first `n` values of `t`, of any dtype. If that fails, they are NaN.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_download_to_f64_array(
    s: *mut tnn_session,
    t: *mut tnn_tensor,
    out: *mut f64,
    n: usize,
) -> c_int {
    let count = || with_tensor(t, |s, t| Ok(s.shape(t)?.elements()));
    // SAFETY: the caller has room for `n` values.
    unsafe {
        values::give(out, n, count, || {
            table::with(s, |open| {
                let t = readable(open, t)?;
                values::get(open.session, t, 0, pointer::slice_mut("out", out, n)?)
            })
        })
    }
}

/// Reads one row of `t`, of any dtype. `n` is the length of a row. If that fails, they are NaN.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_embed_lookup_to_doubles(
    s: *mut tnn_session,
    t: *mut tnn_tensor,
    row: c_int,
    out: *mut f64,
    n: c_int,
) -> c_int {
    let columns = || with_tensor(t, |s, t| Ok(s.shape(t)?.as_matrix().1));
    let read = |open: &mut Open| {
        let (t, row, n) = (readable(open, t)?, number::count("row", row)?, number::count("n", n)?);
        let (rows, columns) = open.session.shape(t)?.as_matrix();
        ensure!(row < rows, Argument, "there is no row {row}; give one below {rows}");
        ensure!(n == columns, Shape, "a row has {columns} values, not {n}");
        // SAFETY: the caller has room for `n` values.
        values::get(open.session, t, row * n, unsafe { pointer::slice_mut("out", out, n) }?)
    };
    // SAFETY: as above.
    unsafe { values::give(out, n.max(0) as usize, columns, || table::with(s, read)) }
}

/// Fills an input or a persistent with zeros.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_zero_tensor(s: *mut tnn_session, t: *mut tnn_tensor) -> c_int {
    upload(s, t, |open, t| values::clear(open.session, t))
}
