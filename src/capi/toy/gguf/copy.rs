//! Copying the values of a file's tensor, or of one head of it. Counts are checked, not shapes.

use std::ffi::c_int;

use super::import;
use crate::backend::memory::HostMemory;
use crate::capi::errors::status;
use crate::capi::toy::{missed, tnn_gguf, values};
use crate::capi::{number, pointer, table, tnn_session, tnn_tensor};
use crate::error::{Result, ensure};
use crate::formats::TensorInfo;
use crate::session::{Session, Tensor};
use crate::tensor::{DType, Shape};

/// A tensor in the file.
struct Source<'a> {
    info: &'a TensorInfo,
    dtype: DType,
    count: usize,
}

/// Rows of a tensor's values, which have been read from the file with the blocks that they touch.
struct Rows {
    dtype: DType,
    first: usize,
    stride: usize,
    /// The bytes that are set aside for each row.
    room: usize,
    bytes: HostMemory,
}

impl Rows {
    fn decode<T>(&self, row: usize, column: usize, out: &mut [T], to: impl Fn(f64) -> T) {
        let skipped = (self.first + row * self.stride) % self.dtype.block_len();
        let bytes = &self.bytes.bytes()[row * self.room..][..self.room];
        values::decode(self.dtype, bytes, skipped + column, out, to);
    }

    fn fill(&self, row: usize, column: usize, out: &mut [f32]) {
        self.decode(row, column, out, |value| value as f32);
    }
}

impl Source<'_> {
    /// Reads `count` rows of `len` values, which start `stride` apart from the value at `first`.
    fn rows(&self, first: usize, len: usize, count: usize, stride: usize) -> Result<Rows> {
        let (dtype, block) = (self.dtype, self.dtype.block_len());
        let room = dtype.bytes((len + block - 1).next_multiple_of(block));
        let mut bytes = HostMemory::zeroed(count * room)?;
        let parts = bytes.bytes_mut()?.chunks_mut(room.max(1)).enumerate().map(|(row, out)| {
            let start = first + row * stride;
            let (start, end) = (start / block * block, (start + len).next_multiple_of(block));
            (dtype.bytes(start), &mut out[..dtype.bytes(end - start)])
        });
        self.info.read_parts(parts)?;
        Ok(Rows { dtype, first, stride, room, bytes })
    }

    /// Cuts this into runs of `len` values, and reads one of them as a row.
    fn run(&self, run: usize, len: usize) -> Result<Rows> {
        self.rows(run * len, len, 1, 0)
    }

    /// Fills all of `dst` with a [run](Self::run).
    fn copy_run(&self, s: &mut Session, dst: Tensor, run: usize, len: usize) -> Result<()> {
        check_count("dst", s.shape(dst)?.elements(), len)?;
        let run = self.run(run, len)?;
        values::put(s, dst, len, |first, out| run.fill(0, first, out))
    }

    /// Checks that this has `heads` times `d_model` times `d_head` values, and gives the three.
    fn check_heads(&self, lengths: [c_int; 3]) -> Result<[usize; 3]> {
        let shape = Shape::from_signed(&lengths.map(i64::from))?;
        check_count("the file's tensor", self.count, shape.elements())?;
        Ok([shape[0], shape[1], shape[2]])
    }
}

fn check_count(what: &str, count: usize, wanted: usize) -> Result<()> {
    ensure!(count == wanted, Shape, "{what} has {count} values, but this copy needs {wanted}");
    Ok(())
}

fn check_head(head: c_int, heads: usize) -> Result<usize> {
    let head = number::count("the head", head)?;
    ensure!(head < heads, Argument, "there is no head {head}; give one below {heads}");
    Ok(head)
}

fn with_source(
    (g, index): (*mut tnn_gguf, c_int),
    read: impl FnOnce(Source) -> Result<()>,
) -> Result<()> {
    let file = import(g)?;
    let info = file.info(index)?;
    let ty = info.native_type()?;
    read(Source { info, dtype: ty.dtype, count: ty.shape.elements() })
        .map_err(|error| error.within(format_args!("tensor {:?}", info.name())))
}

/// `dst` finds its own session, so toy may pass any, or none.
fn copy(
    from: (*mut tnn_gguf, c_int),
    (_, dst): (*mut tnn_session, *mut tnn_tensor),
    write: impl FnOnce(&mut Session, Tensor, Source) -> Result<()>,
) -> c_int {
    status(|| {
        table::with(dst, |open| {
            missed::write(open, dst, |open, dst| {
                with_source(from, |source| write(open.session, dst, source))
            })
        })
    })
}

/// Stores the first `n` values of a tensor, or all if there are fewer. If it fails, they are NaN.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_gguf_read_f32_to_doubles(
    g: *mut tnn_gguf,
    index: c_int,
    out: *mut f64,
    n: usize,
) -> c_int {
    let count = || Ok(import(g)?.info(index)?.ty()?.shape.elements());
    // SAFETY: the caller has room for `n` values.
    unsafe {
        values::give(out, n, count, || {
            with_source((g, index), |source| {
                let out = pointer::slice_mut("out", out, n.min(source.count))?;
                source.run(0, out.len())?.decode(0, 0, out, |value| value);
                Ok(())
            })
        })
    }
}

/// Copies the values of a tensor to `dst`, which has as many. Like the copies below, it ignores
/// `s`, and converts the values to the dtype of `dst`.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_gguf_copy_to_persistent(
    g: *mut tnn_gguf,
    index: c_int,
    s: *mut tnn_session,
    dst: *mut tnn_tensor,
) -> c_int {
    copy((g, index), (s, dst), |s, dst, source| source.copy_run(s, dst, 0, source.count))
}

/// The same.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_gguf_copy_1d_to_persistent(
    g: *mut tnn_gguf,
    index: c_int,
    s: *mut tnn_session,
    dst: *mut tnn_tensor,
) -> c_int {
    tnn_gguf_copy_to_persistent(g, index, s, dst)
}

/// Copies the transpose of a tensor, read as a row-major matrix, to the start of `dst`.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_gguf_copy_transposed_to_persistent(
    g: *mut tnn_gguf,
    index: c_int,
    s: *mut tnn_session,
    dst: *mut tnn_tensor,
    rows: c_int,
    cols: c_int,
) -> c_int {
    copy((g, index), (s, dst), |s, dst, source| {
        let [_, rows, cols] = source.check_heads([1, rows, cols])?;
        let all = source.run(0, source.count)?;
        values::put_transposed(s, dst, [rows, cols], |row, column, out| {
            all.fill(0, row * cols + column, out)
        })
    })
}

/// Copies the transpose of one head's columns, from d_model rows of heads * d_head values.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_gguf_copy_head_slice_to_persistent(
    g: *mut tnn_gguf,
    index: c_int,
    s: *mut tnn_session,
    dst: *mut tnn_tensor,
    head: c_int,
    heads: c_int,
    d_model: c_int,
    d_head: c_int,
) -> c_int {
    copy((g, index), (s, dst), |s, dst, source| {
        let [heads, d_model, d_head] = source.check_heads([heads, d_model, d_head])?;
        let head = check_head(head, heads)?;
        check_count("dst", s.shape(dst)?.elements(), d_model * d_head)?;
        let rows = source.rows(head * d_head, d_head, d_model, heads * d_head)?;
        values::put_transposed(s, dst, [d_model, d_head], |row, column, out| {
            rows.fill(row, column, out)
        })
    })
}

/// Copies one head's rows, from heads * d_head rows of d_model values.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_gguf_copy_head_slice_to_persistent_native(
    g: *mut tnn_gguf,
    index: c_int,
    s: *mut tnn_session,
    dst: *mut tnn_tensor,
    head: c_int,
    heads: c_int,
    d_model: c_int,
    d_head: c_int,
) -> c_int {
    copy((g, index), (s, dst), |s, dst, source| {
        let [heads, d_model, d_head] = source.check_heads([heads, d_model, d_head])?;
        source.copy_run(s, dst, check_head(head, heads)?, d_model * d_head)
    })
}

/// Copies one head's d_head values.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_gguf_copy_head_bias_slice_to_persistent(
    g: *mut tnn_gguf,
    index: c_int,
    s: *mut tnn_session,
    dst: *mut tnn_tensor,
    head: c_int,
    d_head: c_int,
) -> c_int {
    copy((g, index), (s, dst), |s, dst, source| {
        let len = number::count("d_head", d_head)?;
        source.copy_run(s, dst, check_head(head, source.count / len.max(1))?, len)
    })
}

/// Copies the bytes of a tensor to `dst`, which has the same dtype and size.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_gguf_copy_verbatim_to_persistent(
    g: *mut tnn_gguf,
    index: c_int,
    s: *mut tnn_session,
    dst: *mut tnn_tensor,
) -> c_int {
    tnn_gguf_copy_verbatim_head_slice_to_persistent(g, index, s, dst, 0, 1)
}

/// The same for one of `heads` equal parts of the bytes.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_gguf_copy_verbatim_head_slice_to_persistent(
    g: *mut tnn_gguf,
    index: c_int,
    s: *mut tnn_session,
    dst: *mut tnn_tensor,
    head: c_int,
    heads: c_int,
) -> c_int {
    copy((g, index), (s, dst), |s, dst, source| {
        let (ty, heads, dtype) = (s.type_of(dst)?, number::count("heads", heads)?, source.dtype);
        let head = check_head(head, heads)?;
        ensure!(ty.dtype == dtype, DType, "it holds {dtype}, but dst is {ty}; declare it alike");
        check_count("the file's tensor", source.count, ty.shape.elements().saturating_mul(heads))?;
        let run = source.run(head, ty.shape.elements())?;
        s.set_bytes(dst, 0, &run.bytes.bytes()[..ty.bytes()])
    })
}
