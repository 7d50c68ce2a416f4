//! Matrix products.

use std::iter;
use std::sync::Arc;

use arrayvec::ArrayVec;
use bytemuck::{cast_slice, cast_slice_mut};

use super::kernels::gemm::{
    Action, BatchAxis, Gemm, Matrix, Operands, Other, Packed, Product, Weights,
};
use super::kernels::quant::convert::Source;
use super::kernels::quant::{Expanding, Linear};
use super::kernels::{Cpu, Disjoint};
use super::program::Kernel;
use super::quant;
use crate::backend::memory::Pages;
use crate::backend::{Packing, Preference, StepMemory};
use crate::error::Result;
use crate::plan::{EpilogueOp, MAX_EPILOGUE, Operation, Stage};
use crate::tensor::{DType, Layout};

/// Up to this many rows, a product takes less time for its arithmetic than for reading its weights.
const FEW_ROWS: usize = 8;

enum Method {
    Floats(Gemm),
    /// Quantized weights whose blocks run along k.
    Integers(Linear),
    /// Quantized weights whose blocks run along n.
    Expanding(Expanding, DType),
}

struct MatMul {
    method: Method,
    /// How the weights are best kept.
    layout: Preference,
    stages: Box<[EpilogueOp]>,
    /// Whether the operands change places, as they do in a GEMV.
    swaps: bool,
    /// Whether it waits for its weights to come from memory.
    waits: bool,
    /// The columns of each product, and the values of all of them.
    n: usize,
    len: usize,
}

/// It `streams` if its weights are out of cache at each run.
pub fn matmul(
    cpu: Cpu,
    streams: bool,
    transposed: bool,
    operation: &Operation,
    stages: &[Stage],
) -> Box<dyn Kernel> {
    let (a, b, result) = (&operation.operands[0], &operation.operands[1], operation.result.shape());
    let is_matrix = |layout: &Layout| layout.shape().len() > 1;
    let transposed = transposed || !is_matrix(b);
    let weights = if transposed { matrix(b).transposed() } else { matrix(b) };

    let own_axes = usize::from(is_matrix(a)) + usize::from(is_matrix(b));
    let batch = result.iter().rev().skip(own_axes).enumerate().map(|(back, &len)| {
        let stride = |layout: &Layout| match layout.axes().nth_back(2 + back) {
            Some((2.., stride)) => stride,
            _ => 0,
        };
        BatchAxis { len, strides: [a, b].map(stride) }
    });
    let product = Product::new(matrix(a), Weights::Matrix(weights), batch);
    let gemv = product.transposed_gemv().filter(|_| !b.dtype().is_quantized());
    let (swaps, product) = (gemv.is_some(), gemv.unwrap_or(product));
    let [m, _, n] = product.sizes();
    let waits = streams && m <= FEW_ROWS && product.batches() == 1;
    let (layout, method) = match (b.dtype().is_quantized(), transposed) {
        (false, _) => {
            let in_pairs = Gemm::in_pairs(cpu, &product).filter(|_| !swaps);
            let gemm = in_pairs.unwrap_or_else(|| Gemm::new(cpu, product));
            let gemm = if streams { gemm.streaming() } else { gemm };
            (packed(gemm.packed_layout(), if swaps { a } else { b }), Method::Floats(gemm))
        }
        (true, false) => {
            (Preference::Any, Method::Expanding(Expanding::new(cpu, product, weights), b.dtype()))
        }
        (true, true) => {
            let linear = Linear::new(cpu, product, weights);
            let layout = linear.packed_layout(b.shape().as_matrix().0).filter(|_| b.is_dense());
            (packed(layout, b), Method::Integers(linear))
        }
    };
    Box::new(MatMul {
        method,
        layout,
        stages: stages.iter().map(Stage::in_epilogue).collect(),
        swaps,
        waits,
        n,
        len: result.elements(),
    })
}

/// The last two axes. A vector is one row.
fn matrix(layout: &Layout) -> Matrix {
    let [(rows, down), (columns, across)] =
        [1, 0].map(|back| layout.axes().nth_back(back).unwrap_or((1, 0)));
    Matrix { dtype: layout.dtype(), rows, columns, strides: [down, across] }
}

impl MatMul {
    fn weights_operand(&self) -> usize {
        usize::from(!self.swaps)
    }

    fn scratch(&self, packed: bool) -> usize {
        let len = match &self.method {
            Method::Floats(gemm) => gemm.scratch_len(packed),
            Method::Integers(linear) => linear.scratch_len(packed),
            Method::Expanding(expanding, _) => expanding.scratch_len(),
        };
        len * size_of::<f32>()
    }

    fn other<'a>(&self, values: &'a [f32]) -> Other<'a> {
        match values.len() {
            len if len == self.n => Other::Row(values),
            len if len == self.len => Other::Full(values),
            // What is left is one value, or a row of the result of a product by a vector.
            2.. if self.swaps => Other::Cycle(values),
            _ => Other::Column(values),
        }
    }
}

impl Kernel for MatMul {
    fn run(&self, mut memory: StepMemory) -> Result<()> {
        let fetch = &quant::fetcher(&memory, 1);
        let StepMemory { reads, packings, results, scratch, .. } = &mut memory;
        let mut others = reads[2..].iter().map(|bytes| self.other(cast_slice(bytes)));
        let actions = self.stages.iter().map(|&stage| match stage {
            EpilogueOp::Unary(op) => Some(Action::Unary(op)),
            EpilogueOp::Binary { op, swapped, .. } => {
                let other = others.next().expect("the step reads every operand");
                Some(Action::Binary { op, other, swapped })
            }
        });
        let mut epilogue = ArrayVec::<Action, { 2 * MAX_EPILOGUE + 1 }>::new();
        for (action, result) in iter::once(None).chain(actions).zip(results.iter_mut()) {
            epilogue.extend(action);
            epilogue
                .extend(result.take().map(|out| Action::Store(Disjoint::new(cast_slice_mut(out)))));
        }
        let (at, epilogue) = (self.weights_operand(), &epilogue);
        let packed = match (&self.layout, packings[at]) {
            (Preference::Packed(own), Some(found)) if own.same_as(found) => Packed::Yes,
            (Preference::Packed(_), Some(_)) => Packed::Transposed,
            _ => Packed::No,
        };
        let operands = Operands { x: reads[1 - at], weights: reads[at], packed, epilogue };
        let scratch = cast_slice_mut(scratch);
        match self.method {
            // A view, or a weight in a buffer, may start in the middle of a pair.
            Method::Floats(ref gemm) if reads[at].as_ptr().addr() & (gemm.alignment() - 1) > 0 => {
                let mut aligned = Pages::zeroed(reads[at].len())?;
                aligned.bytes_mut()?.copy_from_slice(reads[at]);
                gemm.run(Operands { weights: aligned.bytes(), ..operands }, scratch);
            }
            Method::Floats(ref gemm) => gemm.run(operands, scratch),
            Method::Integers(ref linear) => linear.run(operands, scratch),
            Method::Expanding(ref expanding, dtype) => {
                expanding.run(reads[0], Source { dtype, fetch }, epilogue, scratch);
            }
        }
        Ok(())
    }

    fn width(&self) -> usize {
        match &self.method {
            Method::Floats(gemm) => gemm.width,
            Method::Integers(linear) => linear.width,
            Method::Expanding(expanding, _) => expanding.width,
        }
    }

    fn scratch_bytes(&self) -> usize {
        self.scratch(false)
    }

    fn scratch_bytes_if_packed(&self) -> usize {
        self.scratch(true)
    }

    fn preference(&self, operand: usize) -> &Preference {
        if operand == self.weights_operand() { &self.layout } else { &Preference::Plain }
    }

    fn streamed(&self) -> Option<usize> {
        (self.waits && matches!(self.layout, Preference::Packed(_))).then(|| self.weights_operand())
    }
}

/// A very narrow matrix is not worth its padding.
fn packed(layout: Option<impl Packing>, weights: &Layout) -> Preference {
    const FEW_BYTES: usize = 64 << 10;
    let layout = layout.filter(|layout| layout.size() <= 2 * weights.span() + FEW_BYTES);
    layout.map_or(Preference::Plain, |layout| Preference::Packed(Arc::new(layout)))
}
