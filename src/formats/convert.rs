//! Turns a file's elements into Tannin's, in row-major order and the machine's byte order.

use bytemuck::{Pod, cast_slice_mut};

use super::contents::{PIECE, Reader};
use super::info::TensorInfo;
use super::packed::{NumberFormat, NumberKind};
use super::stored::{Number, Stored};
use crate::backend::memory::HostMemory;
use crate::error::{Result, ensure, error};

/// Fills `out`, which has the size of the tensor as it is read.
pub fn fill(file: Reader, info: &TensorInfo, out: &mut [u8]) -> Result<()> {
    let (kind, size) = match info.stored {
        Stored::Converted(number) => (number.kind(), number.size()),
        _ if info.order.is_native() => return file.fill(info.range.start, out),
        // Only the order of the bytes changes.
        _ => (NumberKind::Unsigned, if info.stored.block() == Some((1, 2)) { 2 } else { 4 }),
    };
    let from = NumberFormat { kind, size, big_endian: info.order.big_endian };
    match info.stored {
        Stored::Converted(Number::F64) => {
            each(file, info, size, out, |own| single(from.decode(own)))
        }
        Stored::Converted(Number::Bool) => {
            each(file, info, size, out, |own| Ok(i32::from(own[0] != 0)))
        }
        Stored::Converted(_) => each(file, info, size, out, |own| integer(from.integer(own))),
        _ if size == 2 => each(file, info, size, out, |own| Ok(from.bits(own) as u16)),
        _ => each(file, info, size, out, |own| Ok(from.bits(own) as u32)),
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

fn integer(value: i128) -> Result<i32> {
    i32::try_from(value).map_err(|_| {
        error!(DType, "it holds {value}, which does not fit int32; save it as float32")
    })
}

/// Converts each element, which has `size` bytes in the file.
fn each<To: Pod>(
    file: Reader,
    info: &TensorInfo,
    size: usize,
    out: &mut [u8],
    convert: impl Fn(&[u8]) -> Result<To>,
) -> Result<()> {
    let out: &mut [To] = cast_slice_mut(out);
    let shape = if info.order.column_major { &*info.shape } else { &[out.len()] };
    let mut positions = ColumnMajor::new(shape);
    let mut buffer = HostMemory::zeroed(PIECE.min(info.range.len()))?;
    info.range.clone().step_by(PIECE).try_for_each(|start| {
        let piece = &mut buffer.bytes_mut()?[..PIECE.min(info.range.end - start)];
        file.fill(start, piece)?;
        for element in piece.chunks_exact(size) {
            out[positions.advance()] = convert(element)?;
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
