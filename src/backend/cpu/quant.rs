//! Steps that turn quantized values into floats, and the reverse.

use bytemuck::{cast_slice, cast_slice_mut};

use super::kernels::quant::convert::{self, Source};
use super::kernels::{Cpu, elementwise};
use super::program::Kernel;
use crate::backend::{Preference, StepMemory};
use crate::error::Result;
use crate::plan::Operation;
use crate::tensor::{DType, Layout};

/// A cast from a quantized type, or to one.
pub fn cast(cpu: Cpu, operation: &Operation) -> Box<dyn Kernel> {
    let (x, dtype) = (operation.operands()[0], operation.result().dtype());
    match dtype {
        DType::F32 => expand(cpu, operation),
        _ if dtype == x.dtype() => gather(operation, 0),
        _ => Box::new(Quantize { cpu, dtype, len: x.shape().elements() }),
    }
}

/// The blocks of one operand, with no gaps.
pub fn gather(operation: &Operation, operand: usize) -> Box<dyn Kernel> {
    Box::new(Gather(operation.operands()[operand], operand))
}

/// All of the first operand as float32, or those of its rows that a second operand names.
pub fn expand(cpu: Cpu, operation: &Operation) -> Box<dyn Kernel> {
    let width = elementwise::width(cpu, operation.result().shape().elements());
    Box::new(Expand { cpu, x: operation.operands()[0], width })
}

/// Fetches the bytes of an operand from an offset, whether or not it is packed.
pub fn fetcher<'a>(
    memory: &StepMemory<'a>,
    operand: usize,
) -> impl Fn(usize, &mut [u8]) + Sync + use<'a> {
    let (bytes, packing) = (memory.reads[operand], memory.packings[operand]);
    move |offset, data| match packing {
        Some(packing) => packing.read(bytes, offset, data),
        None => data.copy_from_slice(&bytes[offset..][..data.len()]),
    }
}

struct Expand {
    cpu: Cpu,
    x: Layout,
    width: usize,
}

impl Kernel for Expand {
    fn run(&self, mut memory: StepMemory) -> Result<()> {
        let (x, out) = (&self.x, cast_slice_mut(memory.take_result()));
        let source = Source { dtype: x.dtype(), fetch: &fetcher(&memory, 0) };
        let len = x.shape().length_from_end(0);
        let indices = memory.reads.get(1).map(|indices| cast_slice::<u8, u32>(indices));
        let row_len: usize = x.shape()[1..].iter().product();
        let start = |line: usize| match (line * len, indices) {
            (at, None) => x.offset(at),
            (at, Some(indices)) => {
                x.offset(indices[at / row_len] as usize * row_len + at % row_len)
            }
        };
        source.expand(self.cpu, len, start, out);
        Ok(())
    }

    fn width(&self) -> usize {
        self.width
    }

    fn preference(&self, operand: usize) -> &Preference {
        if operand == 0 { &Preference::Any } else { &Preference::Plain }
    }
}

struct Quantize {
    cpu: Cpu,
    dtype: DType,
    len: usize,
}

impl Kernel for Quantize {
    fn run(&self, mut memory: StepMemory) -> Result<()> {
        convert::quantize(self.cpu, self.dtype, cast_slice(memory.reads[0]), memory.take_result())
    }

    fn width(&self) -> usize {
        elementwise::width(self.cpu, self.len)
    }
}

/// A view, and which operand it is.
struct Gather(Layout, usize);

impl Kernel for Gather {
    fn run(&self, mut memory: StepMemory) -> Result<()> {
        self.0.gather(memory.reads[self.1], memory.take_result());
        Ok(())
    }

    fn width(&self) -> usize {
        1
    }
}
