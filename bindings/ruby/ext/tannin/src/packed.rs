//! Numbers that another library has packed: of any common format, and in any order in memory.

use std::ops::Range;

use magnus::Value;
use magnus::prelude::*;
use tannin::{Array, DType, Error, ErrorKind, NumberFormat, NumberKind, Shape};

use crate::convert;
use crate::error::{Result, refuse};
use crate::number;

/// The shape and the type that the user asked for, if any.
pub struct Target {
    shape: Option<Shape>,
    dtype: Option<DType>,
}

impl Target {
    pub fn new(shape: Value, dtype: Value) -> Result<Self> {
        let shape = (!shape.is_nil()).then(|| convert::shape(shape)).transpose()?;
        Ok(Self { shape, dtype: (!dtype.is_nil()).then(|| convert::dtype(dtype)).transpose()? })
    }

    /// Takes bytes of no stated format for elements: by default, a vector of float32.
    pub fn filled_with(&self, bytes: &[u8]) -> tannin::Result<Array> {
        let dtype = self.dtype.unwrap_or(DType::F32);
        let vector = [bytes.len() / dtype.block_bytes() * dtype.block_len()];
        Array::from_bytes(dtype, self.shape.as_deref().unwrap_or(&vector), bytes)
    }
}

/// From a directive of `Array#pack`.
pub fn parse_format(directive: &str) -> Result<NumberFormat> {
    let Some(format) = known_format(directive) else {
        let message = format!(
            "the items have the format {directive:?}, but a tensor needs one number in each; \
             convert them to floats or integers first"
        );
        return refuse(ErrorKind::DType, message);
    };
    Ok(format)
}

fn known_format(directive: &str) -> Option<NumberFormat> {
    // A bar asks for C's alignment, which one number has anyway.
    let mut letters = directive.trim_start_matches('|').chars();
    let (letter, modifiers) = (letters.next()?, letters.as_str());
    let size = match letter {
        'c' | 'C' => 1,
        's' | 'S' | 'n' | 'v' => 2,
        'l' | 'L' if modifiers.contains(['!', '_']) => 8,
        'l' | 'L' | 'i' | 'I' | 'N' | 'V' | 'f' | 'e' | 'g' => 4,
        'q' | 'Q' | 'j' | 'J' | 'd' | 'E' | 'G' => 8,
        _ => return None,
    };
    let kind = match letter {
        'f' | 'e' | 'g' | 'd' | 'E' | 'G' => NumberKind::Float,
        'c' | 's' | 'i' | 'l' | 'q' | 'j' => NumberKind::Signed,
        _ => NumberKind::Unsigned,
    };
    // Tannin runs only on little-endian processors.
    let big_endian = match (letter, modifiers.trim_matches(['!', '_'])) {
        ('g' | 'G' | 'n' | 'N', "") | (_, ">") => true,
        (_, "" | "<") => false,
        _ => return None,
    };
    Some(NumberFormat { kind, size, big_endian })
}

/// Where numbers lie.
pub struct Items {
    format: NumberFormat,
    shape: Shape,
    /// In bytes, for each axis.
    pub strides: Vec<isize>,
}

impl Items {
    pub fn contiguous(format: NumberFormat, shape: Shape) -> Self {
        Self { format, shape, strides: number::strides(&shape, format.size) }
    }

    pub fn is_contiguous(&self) -> bool {
        self.strides == number::strides(&self.shape, self.format.size)
    }

    /// The bytes that the items span, counted from the first item.
    pub fn extent(&self) -> Range<isize> {
        if self.shape.elements() == 0 {
            return 0..0;
        }
        let reaches = (self.shape.iter().zip(&self.strides))
            .map(|(&len, stride)| stride.saturating_mul(len as isize - 1));
        reaches.fold(0..self.format.size as isize, |Range { start, end }, reach| {
            start.saturating_add(reach.min(0))..end.saturating_add(reach.max(0))
        })
    }

    /// Copies the items from `bytes`, which are their [`extent`](Self::extent).
    pub fn read(&self, bytes: &[u8], target: &Target) -> tannin::Result<Array> {
        let NumberFormat { kind, size, big_endian } = self.format;
        let own = if kind == NumberKind::Float { DType::F32 } else { DType::I32 };
        let (shape, dtype) = (self.shape_for(target)?, target.dtype.unwrap_or(own));
        let is_plain = dtype == own && size == 4 && !big_endian && kind != NumberKind::Unsigned;
        let (extent, given) = (self.extent(), bytes.len());
        if extent.len() != given {
            let (own, size) = (self.shape, extent.len());
            let message = format!("the data's shape {own} takes {size} bytes, but it has {given}");
            return Err(Error::new(ErrorKind::Shape, message));
        } else if self.is_contiguous() && is_plain {
            return Array::from_bytes(dtype, &shape, bytes);
        }
        let (mut path, mut offset) = (vec![0; self.shape.len()], -extent.start);
        let next = |_| {
            let number = self.format.decode(&bytes[offset as usize..]);
            offset += self.advance(&mut path);
            number
        };
        Array::from_numbers(dtype, &shape, (0..shape.elements()).map(next))
    }

    /// Steps `path` to the next item in row-major order, and says how many bytes away that is.
    fn advance(&self, path: &mut [usize]) -> isize {
        let mut distance = 0;
        for ((index, &len), stride) in path.iter_mut().zip(&*self.shape).zip(&self.strides).rev() {
            if *index + 1 < len {
                *index += 1;
                return distance + stride;
            }
            distance -= stride * std::mem::take(index) as isize;
        }
        distance
    }

    fn shape_for(&self, target: &Target) -> tannin::Result<Shape> {
        let (own, shape) = (self.shape, target.shape.unwrap_or(self.shape));
        if shape.elements() != own.elements() {
            let count = shape.elements();
            let message =
                format!("shape {shape} takes {count} values, but the data has shape {own}");
            return Err(Error::new(ErrorKind::Shape, message));
        }
        Ok(shape)
    }
}
