//! Matrix products.

use std::sync::Arc;

use arrayvec::ArrayVec;
use bytemuck::{cast_slice, cast_slice_mut};

use super::kernels::gemm::{
    Action, BatchAxis, Gemm, Matrix, Operands, Other, Packed, Product, Weights,
};
use super::kernels::quant::Expanding;
use super::kernels::quant::convert::Source;
use super::kernels::{Cpu, Disjoint};
use super::program::Kernel;
use super::quant;
use crate::backend::memory::HostMemory;
use crate::backend::{Packing, Preference, StepMemory};
use crate::error::Result;
use crate::graph::Op;
use crate::plan::{EpilogueOp, MAX_EPILOGUE, Operation, Stage};
use crate::tensor::{DType, Layout};

enum Method {
    Floats(Gemm),
    /// Quantized weights whose blocks run along n.
    Expanding(Expanding, DType),
}

struct MatMul {
    method: Method,
    /// How the weights are best kept.
    layout: Preference,
    epilogue: Epilogue,
    /// Whether it waits for its weights to come from memory.
    waits: bool,
}

/// The elementwise stages after a product.
pub struct Epilogue {
    stages: Box<[EpilogueOp]>,
    /// Whether the operands change places, as they do in a GEMV.
    swaps: bool,
    /// The columns of each product, and the values of all of them.
    n: usize,
    len: usize,
}

/// Each stage of an epilogue, and a store of each result.
pub type Actions<'a> = ArrayVec<Action<'a>, { 2 * MAX_EPILOGUE + 1 }>;

/// It `streams` if its weights are out of cache at each run.
pub fn matmul(
    cpu: Cpu,
    streams: bool,
    transposed: bool,
    operation: &Operation,
    stages: &[Stage],
) -> Box<dyn Kernel> {
    let [a, b] = [0, 1].map(|at| &operation.operands[at]);
    let (product, weights) = product(transposed, operation);
    let gemv = product.transposed_gemv().filter(|_| !b.dtype().is_quantized());
    let (swaps, product) = (gemv.is_some(), gemv.unwrap_or(product));
    let epilogue = Epilogue::new(stages, product.sizes()[2], operation, swaps);
    let waits = streams && has_few_rows(&product);
    let (layout, method) = if b.dtype().is_quantized() {
        (Preference::Any, Method::Expanding(Expanding::new(cpu, product, weights), b.dtype()))
    } else {
        let in_pairs = Gemm::in_pairs(cpu, &product).filter(|_| !swaps);
        let gemm = in_pairs.unwrap_or_else(|| Gemm::new(cpu, product));
        let gemm = if streams { gemm.streaming() } else { gemm };
        (packed(gemm.packed_layout(), if swaps { a } else { b }), Method::Floats(gemm))
    };
    Box::new(MatMul { method, layout, epilogue, waits })
}

/// Whether it is a product by quantized weights whose blocks run along k.
pub fn multiplies_integers(operation: &Operation) -> bool {
    let Op::MatMul { transposed } = operation.op else { return false };
    let weights = &operation.operands[1];
    weights.dtype().is_quantized() && (transposed || !is_matrix(weights))
}

/// The sizes of a matmul, and its weights as `[k, n]`.
pub fn product(transposed: bool, operation: &Operation) -> (Product, Matrix) {
    let (a, b, result) = (&operation.operands[0], &operation.operands[1], operation.result.shape());
    let weights = if transposed || !is_matrix(b) { matrix(b).transposed() } else { matrix(b) };
    let own_axes = usize::from(is_matrix(a)) + usize::from(is_matrix(b));
    let batch = result.iter().rev().skip(own_axes).enumerate().map(|(back, &len)| {
        let stride = |layout: &Layout| match layout.axes().nth_back(2 + back) {
            Some((2.., stride)) => stride,
            _ => 0,
        };
        BatchAxis { len, strides: [a, b].map(stride) }
    });
    (Product::new(matrix(a), Weights::Matrix(weights), batch), weights)
}

/// Whether it takes less time for its arithmetic than for reading its weights.
pub fn has_few_rows(product: &Product) -> bool {
    const FEW_ROWS: usize = 8;
    product.sizes()[0] <= FEW_ROWS && product.batches() == 1
}

fn is_matrix(layout: &Layout) -> bool {
    layout.shape().len() > 1
}

/// The last two axes. A vector is one row.
fn matrix(layout: &Layout) -> Matrix {
    let [(rows, down), (columns, across)] =
        [1, 0].map(|back| layout.axes().nth_back(back).unwrap_or((1, 0)));
    Matrix { dtype: layout.dtype(), rows, columns, strides: [down, across] }
}

impl MatMul {
    fn weights_operand(&self) -> usize {
        usize::from(!self.epilogue.swaps)
    }

    fn scratch(&self, packed: bool) -> usize {
        let len = match &self.method {
            Method::Floats(gemm) => gemm.scratch_len(packed),
            Method::Expanding(expanding, _) => expanding.scratch_len(),
        };
        len * size_of::<f32>()
    }
}

impl Epilogue {
    pub fn new(stages: &[Stage], n: usize, operation: &Operation, swaps: bool) -> Self {
        let stages = stages.iter().map(Stage::in_epilogue).collect();
        Self { stages, swaps, n, len: operation.result.shape().elements() }
    }

    /// `others` starts with the stages' other operands. `results` has the product's and those of the
    /// stages, and any beyond them are only stored.
    pub fn list_actions<'a>(
        &self,
        others: &[&'a [u8]],
        results: &mut [Option<&'a mut [u8]>],
        actions: &mut Actions<'a>,
    ) {
        let mut others = others.iter().map(|&bytes| self.other(cast_slice(bytes)));
        let mut stages = self.stages.iter().map(|&stage| match stage {
            EpilogueOp::Unary(op) => Action::Unary(op),
            EpilogueOp::Binary { op, swapped, .. } => {
                let other = others.next().expect("the step reads every operand");
                Action::Binary { op, other, swapped }
            }
        });
        for result in results {
            let out = result.take().map(|out| Disjoint::new(cast_slice_mut(out)));
            actions.extend(out.map(Action::Store));
            actions.extend(stages.next());
        }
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
        let (at, epilogue) = (self.weights_operand(), &mut Actions::new());
        self.epilogue.list_actions(&reads[2..], results, epilogue);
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
                let mut aligned = HostMemory::zeroed(reads[at].len())?;
                aligned.bytes_mut()?.copy_from_slice(reads[at]);
                gemm.run(Operands { weights: aligned.bytes(), ..operands }, scratch);
            }
            Method::Floats(ref gemm) => gemm.run(operands, scratch),
            Method::Expanding(ref expanding, dtype) => {
                expanding.run(reads[0], Source { dtype, fetch }, epilogue, scratch);
            }
        }
        Ok(())
    }

    fn width(&self) -> usize {
        match &self.method {
            Method::Floats(gemm) => gemm.width,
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
pub fn packed(layout: Option<impl Packing>, weights: &Layout) -> Preference {
    const FEW_BYTES: usize = 64 << 10;
    let layout = layout.filter(|layout| layout.size() <= 2 * weights.span() + FEW_BYTES);
    layout.map_or(Preference::Plain, |layout| Preference::Packed(Arc::new(layout)))
}
