//! Ops that slide a window over an image.

use bytemuck::{cast_slice, cast_slice_mut};

use super::kernels::gemm::{
    Action, BatchAxis, Gemm, Matrix, Operands, Other, Packed, Product, Weights,
};
use super::kernels::windows::{Depthwise, Pooler, Slide, Windows};
use super::kernels::{Cpu, Disjoint};
use super::program::Kernel;
use crate::backend::StepMemory;
use crate::error::Result;
use crate::graph::{Binary, Pooling, Sliding};
use crate::plan::Operation;
use crate::tensor::{DType, Layout};

/// The height and width in the last `spatial` axes.
fn plane(layout: &Layout, spatial: usize) -> [usize; 2] {
    [1, 0].map(|back| if back < spatial { layout.shape().length_from_end(back) } else { 1 })
}

fn windows(image: [usize; 2], kernel: [usize; 2], sliding: Sliding) -> Windows {
    Windows::new([0, 1].map(|axis| Slide {
        image: image[axis],
        kernel: kernel[axis],
        stride: sliding.stride[axis] as usize,
        padding: sliding.padding[axis] as usize,
        dilation: sliding.dilation[axis] as usize,
    }))
}

struct Im2col {
    cpu: Cpu,
    windows: Windows,
    len: usize,
}

pub fn im2col(
    cpu: Cpu,
    kernel: [u32; 2],
    sliding: Sliding,
    operation: &Operation,
) -> Box<dyn Kernel> {
    let windows = windows(plane(&operation.operands[0], 2), kernel.map(|k| k as usize), sliding);
    Box::new(Im2col { cpu, windows, len: operation.result.shape().elements() })
}

impl Kernel for Im2col {
    fn run(&self, mut memory: StepMemory) -> Result<()> {
        let out = cast_slice_mut(memory.take_result());
        self.windows.im2col(self.cpu, cast_slice(memory.reads[0]), out);
        Ok(())
    }

    fn width(&self) -> usize {
        Windows::width(self.cpu, self.len)
    }
}

struct Col2im(Im2col);

pub fn col2im(
    cpu: Cpu,
    kernel: [u32; 2],
    sliding: Sliding,
    operation: &Operation,
) -> Box<dyn Kernel> {
    let windows = windows(plane(&operation.result, 2), kernel.map(|k| k as usize), sliding);
    Box::new(Col2im(Im2col { cpu, windows, len: operation.operands[1].shape().elements() }))
}

impl Kernel for Col2im {
    fn run(&self, mut memory: StepMemory) -> Result<()> {
        let [base, columns] = [0, 1].map(|i| cast_slice(memory.reads[i]));
        self.0.windows.col2im(self.0.cpu, base, columns, cast_slice_mut(memory.take_result()));
        Ok(())
    }

    fn width(&self) -> usize {
        self.0.width()
    }
}

/// For each image and group, the filters as rows times the windows as columns.
struct Conv(Gemm);

pub fn conv(
    cpu: Cpu,
    spatial: u8,
    sliding: Sliding,
    groups: u32,
    operation: &Operation,
) -> Box<dyn Kernel> {
    let (x, weight) = (&operation.operands[0], &operation.operands[1]);
    let (spatial, groups, shape) = (usize::from(spatial), groups as usize, weight.shape());
    let windows = windows(plane(x, spatial), plane(weight, spatial), sliding);
    let (filters, len) = ((shape[0], weight.dtype()), operation.result.shape().elements());
    if shape[1] == 1
        && let Some(depthwise) = Depthwise::new(cpu, windows, filters, groups, len)
    {
        return Box::new(depthwise);
    }

    let filters = Matrix::dense(weight.dtype(), shape[0] / groups, shape[1..].iter().product());
    let columns = match windows.are_pixels() {
        true => Weights::Matrix(Matrix::dense(DType::F32, filters.columns, windows.positions())),
        false => Weights::Windows(windows),
    };

    let images = x.shape().iter().rev().skip(spatial + 1).product();
    let pixels = shape[1] * windows.plane();
    let batch = [
        BatchAxis { len: groups, strides: [filters.rows * filters.columns, pixels] },
        BatchAxis { len: images, strides: [0, groups * pixels] },
    ];
    Box::new(Conv(Gemm::new(cpu, Product::new(filters, columns, batch))))
}

impl Kernel for Conv {
    fn run(&self, mut memory: StepMemory) -> Result<()> {
        let bias = memory.reads.get(2).map(|&bytes| Other::Column(cast_slice(bytes)));
        let store = Action::Store(Disjoint::new(cast_slice_mut(memory.take_result())));
        let epilogue: &[Action] = match bias {
            Some(other) => &[Action::Binary { op: Binary::Add, other, swapped: false }, store],
            None => &[store],
        };
        let (image, filters) = (memory.reads[0], memory.reads[1]);
        let operands = Operands { x: filters, weights: image, packed: Packed::No, epilogue };
        self.0.run(operands, cast_slice_mut(memory.scratch));
        Ok(())
    }

    fn width(&self) -> usize {
        self.0.width
    }

    fn scratch_bytes(&self) -> usize {
        self.0.scratch_len(false) * size_of::<f32>()
    }
}

impl Kernel for Depthwise {
    fn run(&self, mut memory: StepMemory) -> Result<()> {
        let (out, reads) = (cast_slice_mut(memory.take_result()), &memory.reads);
        let filters = (reads[1], reads.get(2).map(|&bias| cast_slice(bias)));
        Self::run(self, cast_slice(reads[0]), filters, out, cast_slice_mut(memory.scratch));
        Ok(())
    }

    fn width(&self) -> usize {
        self.width
    }

    fn scratch_bytes(&self) -> usize {
        self.scratch_len() * size_of::<f32>()
    }
}

/// Pooling, or with a second operand, its gradient.
pub fn pool(
    cpu: Cpu,
    op: Pooling,
    kernel: [u32; 2],
    sliding: Sliding,
    operation: &Operation,
) -> Box<dyn Kernel> {
    let windows = windows(plane(&operation.operands[0], 2), kernel.map(|k| k as usize), sliding);
    let pooled = operation.operands.get(1).unwrap_or(&operation.result);
    Box::new(Pooler::new(cpu, op, windows, pooled.shape().elements()))
}

impl Kernel for Pooler {
    fn run(&self, mut memory: StepMemory) -> Result<()> {
        let out = cast_slice_mut(memory.take_result());
        let (x, scratch) = (cast_slice(memory.reads[0]), cast_slice_mut(memory.scratch));
        match memory.reads.get(1) {
            Some(gradient) => self.backward(x, cast_slice(gradient), out, scratch),
            None => Self::run(self, x, out, scratch),
        }
        Ok(())
    }

    fn width(&self) -> usize {
        self.width
    }

    fn scratch_bytes(&self) -> usize {
        self.scratch_len() * size_of::<f32>()
    }
}
