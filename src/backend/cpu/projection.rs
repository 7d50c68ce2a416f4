//! Products by quantized weights whose blocks run along k, with all that is fused around them.

use arrayvec::ArrayVec;
use bytemuck::cast_slice_mut;

use super::kernels::gemm::{Operands, Packed};
use super::kernels::heads::{HeadKind, HeadOp, HeadOperands, Heads};
use super::kernels::quant::{Fused, FusedOperands, Linear};
use super::kernels::{Cpu, Disjoint};
use super::linalg::{self, Actions, Epilogue};
use super::program::Kernel;
use super::{attention, norm};
use crate::backend::{Preference, StepMemory};
use crate::error::{Error, Result};
use crate::graph::Op;
use crate::plan::{MAX_HEAD_OPS, Stage, Step, Tables};

struct Projection {
    linear: Linear,
    /// How the weights are best kept.
    layout: Preference,
    /// Whether it waits for them to come from memory.
    waits: bool,
    /// The gate, if there is one, and the product whose result goes on.
    products: ArrayVec<Product, 2>,
}

struct Product {
    /// The positions of its weights among the step's reads, and of its result among the results.
    weights: usize,
    result: usize,
    epilogue: Epilogue,
}

/// It `streams` if its weights are out of cache at each run.
pub fn projection(cpu: Cpu, streams: bool, tables: &Tables, step: &Step) -> Box<dyn Kernel> {
    let ops = Vec::from_iter(step.ops().take(step.main_result() + 1));
    let reads =
        |ops: &[Stage]| ops.iter().flat_map(|op| &op.inputs).filter(|x| x.made.is_none()).count();
    let is_product = |&at: &usize| matches!(ops[at].op, Op::MatMul { .. });
    let starts = Vec::from_iter((0..ops.len()).filter(is_product));

    let operation = tables.operation_of(&ops[starts[0]]);
    let (product, weights) = linalg::product(true, &operation);
    let [_, _, n] = product.sizes();
    let waits = streams && linalg::has_few_rows(&product);
    let gated = starts.len() > 1;
    // The kernel multiplies by the gate itself, which is the last of these ops.
    let ends = starts[1..].iter().copied().chain([ops.len() - usize::from(gated)]);
    let products = starts.iter().zip(ends).map(|(&start, end)| Product {
        weights: reads(&ops[..=start]) - 1,
        result: start,
        epilogue: Epilogue::new(&ops[start + 1..end], n, &operation, false),
    });

    let norm = match step.op {
        Op::Norm(settings) => Some(norm::normalise(cpu, settings, &tables.operation(step))),
        _ => None,
    };
    let fused = Fused { norm, gated, heads: heads(cpu, tables, step) };
    let (linear, matrix) = (Linear::new(cpu, product, weights, fused), &operation.operands[1]);
    let layout = linear.packed_layout(matrix.shape().as_matrix().0).filter(|_| matrix.is_dense());
    Box::new(Projection {
        linear,
        layout: linalg::packed(layout, matrix),
        waits,
        products: products.collect(),
    })
}

fn heads(cpu: Cpu, tables: &Tables, step: &Step) -> Option<Heads> {
    let ((product, stages), mut columns) = (step.split_heads(), 0..0);
    let [n, size] = [product, stages.first()?.result]
        .map(|value| tables.layout(value).shape().length_from_end(0));
    let ops = stages.iter().map(|stage| {
        let operation = &tables.operation_of(stage);
        let kind = match stage.op {
            Op::Norm(settings) => HeadKind::Norm(norm::normalise(cpu, settings, operation)),
            Op::Rope(settings) => HeadKind::Rope(attention::rope(cpu, settings, operation)),
            _ => HeadKind::Cast(operation.result.dtype()),
        };
        let own = tables.heads_of(product, stage.inputs[0].value);
        let follows = own.is_none();
        columns = own.unwrap_or(columns.clone());
        HeadOp { kind, columns: columns.clone(), follows, others: stage.inputs.len() - 1 }
    });
    Some(Heads { cpu, n, size, ops: ops.collect() })
}

impl Kernel for Projection {
    fn run(&self, mut memory: StepMemory) -> Result<()> {
        let StepMemory { reads, packings, results, scratch, .. } = &mut memory;
        let head_ops = self.linear.heads.as_ref().map_or(&[][..], |heads| &heads.ops);
        let first_head_op = results.len() - head_ops.len();
        let (mut results, of_heads) = results.split_at_mut(first_head_op);

        let mut others = &reads[reads.len() - head_ops.iter().map(|op| op.others).sum::<usize>()..];
        // These lists are filled in place, since moving them shows in the time of a small product.
        let mut heads = ArrayVec::<_, MAX_HEAD_OPS>::new();
        heads.extend(head_ops.iter().zip(of_heads).map(|(op, result)| HeadOperands {
            others: others.split_off(..op.others).expect("the step reads every operand"),
            result: Disjoint::new(result.take().expect("an op on heads stores its result")),
            verdict: Default::default(),
        }));

        let mut epilogues = [Actions::new(), Actions::new()];
        // From the last, so that each takes the results that the one after it has left.
        let mut products = self.products.iter().rev().zip(&mut epilogues).map(|(own, epilogue)| {
            let results = results.split_off_mut(own.result..).expect("every op has a result");
            own.epilogue.list_actions(&reads[own.weights + 1..], results, epilogue);
            let packed = packings[own.weights].map_or(Packed::No, |_| Packed::Yes);
            Operands { x: reads[0], weights: reads[own.weights], packed, epilogue }
        });
        let (main, gate) = (products.next().expect("there is a product"), products.next());
        let fused =
            FusedOperands { norm: &reads[1..self.products[0].weights], gate, heads: &heads };
        self.linear.run(main, fused, cast_slice_mut(scratch));

        let Some(failed) = heads.drain(..).position(|own| own.verdict.result().is_err()) else {
            return Ok(());
        };
        memory.blame(first_head_op - 1 + failed);
        Err(Error::cast_overflow(head_ops[failed].dtype()))
    }

    fn width(&self) -> usize {
        self.linear.width
    }

    fn scratch_bytes(&self) -> usize {
        self.linear.scratch_len(false) * size_of::<f32>()
    }

    fn scratch_bytes_if_packed(&self) -> usize {
        self.linear.scratch_len(true) * size_of::<f32>()
    }

    fn preference(&self, operand: usize) -> &Preference {
        let is_weights = self.products.iter().any(|product| product.weights == operand);
        if is_weights { &self.layout } else { &Preference::Plain }
    }

    fn streamed(&self) -> Option<usize> {
        (self.waits && matches!(self.layout, Preference::Packed(_)))
            .then(|| self.products[0].weights)
    }
}
