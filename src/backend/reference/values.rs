//! Tensors of any type and strides, read and written as f64 by row-major index.

use arrayvec::ArrayVec;
use half::{bf16, f16};

use crate::error::{Error, Result, ensure};
use crate::process::interrupt;
use crate::tensor::blocks::{self, STRIP};
use crate::tensor::{DType, Layout, MAX_RANK, Shape};

#[derive(Clone, Copy)]
pub struct Operand<'a> {
    layout: Layout,
    bytes: &'a [u8],
}

impl<'a> Operand<'a> {
    pub fn new(layout: Layout, bytes: &'a [u8]) -> Self {
        Self { layout, bytes }
    }

    pub fn dtype(&self) -> DType {
        self.layout.dtype()
    }

    pub fn shape(&self) -> &Shape {
        self.layout.shape()
    }

    pub fn at(&self, index: usize) -> f64 {
        self.dtype().reader(self.bytes)(self.layout.offset(index))
    }

    /// Copies the bytes as they are, in row-major order.
    pub fn copy_to(&self, out: &mut Output) {
        self.layout.gather(self.bytes, out.bytes);
    }

    /// Copies the block that starts at value `index` to value `to` of a dense result.
    pub fn copy_block(&self, index: usize, out: &mut Output, to: usize) {
        let dtype = self.dtype();
        let block = &self.bytes[dtype.bytes(self.layout.offset(index))..][..dtype.block_bytes()];
        out.bytes[dtype.bytes(to)..][..dtype.block_bytes()].copy_from_slice(block);
    }

    /// The value of an index or a length, which is known to be in range.
    pub fn offset_at(&self, index: usize) -> usize {
        self.at(index) as usize
    }

    /// The values along the last axis, at one position along all the others.
    pub fn row(&self, row: usize) -> impl Iterator<Item = f64> + Clone + use<'a> {
        let mut read = self.dtype().reader(self.bytes);
        let (length, stride) = self.layout.axes().next_back().unwrap_or((1, 0));
        let first = if length == 0 { 0 } else { self.layout.offset(row * length) };
        (0..length).map(move |i| read(first + i * stride))
    }

    pub fn broadcast_to(&self, shape: Shape) -> Self {
        Self { layout: self.layout.broadcast_to(shape), ..*self }
    }

    /// The same values, with the axes in this order.
    pub fn permuted(&self, axes: impl Iterator<Item = usize>) -> Result<Self> {
        let axes: ArrayVec<_, MAX_RANK> = axes.collect();
        let lengths: ArrayVec<_, MAX_RANK> = axes.iter().map(|&axis| self.shape()[axis]).collect();
        let stride = |axis: usize| self.layout.strides()[axes[axis]];
        Ok(Self { layout: self.layout.restrided(Shape::new(&lengths)?, stride), ..*self })
    }
}

pub struct Output<'a> {
    layout: Layout,
    bytes: &'a mut [u8],
}

impl<'a> Output<'a> {
    pub fn new(layout: Layout, bytes: &'a mut [u8]) -> Self {
        Self { layout, bytes }
    }

    pub fn dtype(&self) -> DType {
        self.layout.dtype()
    }

    pub fn shape(&self) -> Shape {
        *self.layout.shape()
    }

    /// All of a dense int32 result.
    pub fn integers(&mut self) -> &mut [i32] {
        bytemuck::cast_slice_mut(self.bytes)
    }

    /// Rounds `value` to the result's type. A 16-bit float is defined as the float32, rounded.
    pub fn set(&mut self, index: usize, value: f64) -> Result<()> {
        interrupt::abandoned_by().map_or(Ok(()), |_| interrupt::check())?;
        let (dtype, single) = (self.dtype(), value as f32);
        let to = &mut self.bytes[self.layout.offset(index) * dtype.block_bytes()..]
            [..dtype.block_bytes()];
        match dtype {
            DType::F32 => to.copy_from_slice(&single.to_ne_bytes()),
            DType::F16 | DType::BF16 => {
                let bytes = match dtype {
                    DType::F16 => f16::from_f32(single).to_ne_bytes(),
                    _ => bf16::from_f32(single).to_ne_bytes(),
                };
                if single.is_finite() && dtype.decode(&bytes).is_infinite() {
                    return Err(Error::cast_overflow(dtype));
                }
                to.copy_from_slice(&bytes);
            }
            DType::Bool => to.copy_from_slice(&i32::from(value != 0.0).to_ne_bytes()),
            DType::I32 => {
                ensure!(
                    f64::from(value as i32) == value.trunc(),
                    DType,
                    "{value} does not fit in int32; keep the values in range, or work in float32"
                );
                to.copy_from_slice(&(value as i32).to_ne_bytes());
            }
            _ => unreachable!("{dtype} is written by the block"),
        }
        Ok(())
    }

    /// Fills a dense result of a quantized type.
    pub fn quantize(&mut self, value: impl Fn(usize) -> f64) -> Result<()> {
        let dtype = self.dtype();
        self.bytes.chunks_mut(dtype.block_bytes()).enumerate().try_for_each(|(number, block)| {
            let values: [f32; STRIP] = std::array::from_fn(|i| value(number * STRIP + i) as f32);
            blocks::quantize(dtype, &values, block)
        })
    }

    /// The value that is there now.
    pub fn at(&self, index: usize) -> f64 {
        Operand::new(self.layout, self.bytes).at(index)
    }

    /// Adds to a value that has been set. Unlike the other sums, it rounds after each term.
    pub fn add(&mut self, index: usize, value: f64) -> Result<()> {
        self.set(index, self.at(index) + value)
    }

    pub fn fill(&mut self, value: impl Fn(usize) -> f64) -> Result<()> {
        (0..self.shape().elements()).try_for_each(|index| self.set(index, value(index)))
    }

    /// Asks `values` for each row along the last axis.
    pub fn fill_rows<I: Iterator<Item = f64>>(
        &mut self,
        values: impl Fn(usize) -> I,
    ) -> Result<()> {
        let (rows, columns) = self.shape().as_matrix();
        (0..rows).try_for_each(|row| {
            (row * columns..).zip(values(row)).try_for_each(|(index, value)| self.set(index, value))
        })
    }

    /// Sets the `row`-th run of `width` values to a weighted sum of such runs of other tensors.
    /// Each term is a weight, a tensor and the number of a run.
    pub fn set_weighted_sum<'b>(
        &mut self,
        row: usize,
        width: usize,
        terms: impl Iterator<Item = (f64, &'b Operand<'b>, usize)> + Clone,
    ) -> Result<()> {
        // Terms are dear to find, so each serves as many sums as the stack can keep.
        const AT_ONCE: usize = 256;
        for first in (0..width).step_by(AT_ONCE) {
            let (columns, mut sums) = (first..width.min(first + AT_ONCE), [0.0; AT_ONCE]);
            for (weight, tensor, its_row) in terms.clone() {
                for (column, sum) in columns.clone().zip(&mut sums) {
                    *sum += weight * tensor.at(its_row * width + column);
                }
            }
            columns.zip(sums).try_for_each(|(column, sum)| self.set(row * width + column, sum))?;
        }
        Ok(())
    }
}
