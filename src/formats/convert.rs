//! Turns a file's elements into Tannin's, in row-major order and the machine's byte order.

use bytemuck::{Pod, bytes_of_mut, cast_slice_mut, pod_read_unaligned};

use super::contents::{PIECE, Reader};
use super::info::TensorInfo;
use super::stored::{Number, Stored};
use crate::backend::memory::Pages;
use crate::error::{Result, ensure, error};

/// Fills `out`, which has the size of the tensor as it is read.
pub fn fill(file: Reader, info: &TensorInfo, out: &mut [u8]) -> Result<()> {
    match info.stored {
        Stored::Converted(Number::F64) => each(file, info, out, single),
        Stored::Converted(Number::Bool) => {
            each(file, info, out, |byte: u8| Ok(i32::from(byte != 0)))
        }
        Stored::Converted(Number::I8) => each(file, info, out, integer::<i8>),
        Stored::Converted(Number::I16) => each(file, info, out, integer::<i16>),
        Stored::Converted(Number::I64) => each(file, info, out, integer::<i64>),
        Stored::Converted(Number::U8) => each(file, info, out, integer::<u8>),
        Stored::Converted(Number::U16) => each(file, info, out, integer::<u16>),
        Stored::Converted(Number::U32) => each(file, info, out, integer::<u32>),
        Stored::Converted(Number::U64) => each(file, info, out, integer::<u64>),
        _ if info.order.is_native() => file.fill(info.range.start, out),
        _ if info.stored.block() == Some((1, 2)) => each::<u16, u16>(file, info, out, Ok),
        _ => each::<u32, u32>(file, info, out, Ok),
    }
}

/// The nearest float32, unless that is an infinity and `value` is not.
pub fn single(value: f64) -> Result<f32> {
    let narrow = value as f32;
    ensure!(
        narrow.is_finite() || !value.is_finite(),
        DType,
        "it holds {value:e}, which does not fit float32; scale it before saving"
    );
    Ok(narrow)
}

fn integer<T: Into<i128>>(value: T) -> Result<i32> {
    let value = value.into();
    i32::try_from(value).map_err(|_| {
        error!(DType, "it holds {value}, which does not fit int32; save it as float32")
    })
}

fn each<From: Pod, To: Pod>(
    file: Reader,
    info: &TensorInfo,
    out: &mut [u8],
    convert: impl Fn(From) -> Result<To>,
) -> Result<()> {
    let out: &mut [To] = cast_slice_mut(out);
    let shape = if info.order.column_major { &*info.shape } else { &[out.len()] };
    let mut positions = ColumnMajor::new(shape);
    let mut buffer = Pages::zeroed(PIECE.min(info.range.len()))?;
    info.range.clone().step_by(PIECE).try_for_each(|start| {
        let piece = &mut buffer.bytes_mut()?[..PIECE.min(info.range.end - start)];
        file.fill(start, piece)?;
        for element in piece.chunks_exact(size_of::<From>()) {
            let mut value: From = pod_read_unaligned(element);
            if info.order.big_endian {
                bytes_of_mut(&mut value).reverse();
            }
            out[positions.advance()] = convert(value)?;
        }
        Ok(())
    })
}

/// The row-major positions of a tensor's values, with the first axis changing fastest.
struct ColumnMajor {
    axes: Vec<Axis>,
    position: usize,
}

struct Axis {
    length: usize,
    stride: usize,
    index: usize,
}

impl ColumnMajor {
    fn new(shape: &[usize]) -> Self {
        let axis =
            |(axis, &length)| Axis { length, stride: shape[axis + 1..].iter().product(), index: 0 };
        Self { axes: shape.iter().enumerate().map(axis).collect(), position: 0 }
    }

    /// Gives the present position, and moves to the next.
    fn advance(&mut self) -> usize {
        let present = self.position;
        for axis in &mut self.axes {
            (axis.index, self.position) = (axis.index + 1, self.position + axis.stride);
            if axis.index < axis.length {
                break;
            }
            (axis.index, self.position) = (0, self.position - axis.length * axis.stride);
        }
        present
    }
}
