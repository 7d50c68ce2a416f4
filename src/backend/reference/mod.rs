//! The reference back end: one value at a time, in f64, rounded after each op.
//! It is what the other back ends are checked against, so it stays as plain as the definitions.

mod attention;
mod conv;
mod elementwise;
mod indexing;
mod linalg;
mod loss;
mod norm;
mod reduce;
mod shape;
mod update;
mod values;

use values::{Operand, Output};

use super::memory::Array;
use super::{Backend, Bindings, Program};
use crate::error::{Result, ensure};
use crate::graph::{Op, Operands};
use crate::plan::{Operation, Plan};
use crate::process::interrupt;

pub struct Reference;

impl Backend for Reference {
    fn description(&self) -> String {
        "plain float64 arithmetic, for checking other back ends".into()
    }

    fn supports(&self, _: &Operation) -> bool {
        true
    }

    fn compile(&self, plan: Plan) -> Result<Box<dyn Program>> {
        Ok(Box::new(Interpreter(plan)))
    }
}

struct Interpreter(Plan);

impl Program for Interpreter {
    fn run(&mut self, bindings: &mut Bindings) -> Result<()> {
        for step in self.0.steps() {
            let operation = self.0.operation(step);
            let memory = bindings.step_memory(step, |_| super::Preference::Plain)?;
            let mode = interrupt::abandonable(step.must_finish());
            let results = memory.results.iter_mut().filter_map(Option::take);
            let outcome = compute(&operation, memory.reads, results);
            interrupt::finished(mode).and(outcome)?;
        }
        Ok(())
    }
}

/// What the reference back end makes of `operation`, given the values of its operands. The result
/// of an op that works in place is its first operand as the op leaves it.
pub fn evaluate(operation: &Operation, operands: &[Array]) -> Result<Array> {
    let name = operation.op.name();
    ensure!(operation.op.targets() < 2, Backend, "{name} has several targets; use evaluate_all");
    Ok(evaluate_all(operation, operands)?.remove(0))
}

/// As [`evaluate`], with a result for each [target](Op::targets) of an op that has several.
pub fn evaluate_all(operation: &Operation, operands: &[Array]) -> Result<Vec<Array>> {
    let (wanted, given) = (operation.operands.len(), operands.len());
    ensure!(given == wanted, Argument, "{operation} takes {wanted} operands, not {given}");
    let mut dense = operation.clone();
    let mut copies = Vec::new();
    for (layout, operand) in dense.operands.iter_mut().zip(operands) {
        operand.ty().check_is(layout.ty)?;
        *layout = super::Layout::dense(layout.ty);
        copies.push(operand.bytes()?);
    }
    dense.result = super::Layout::dense(dense.result.ty);
    let bytes: Vec<_> = copies.iter().map(|bytes| &**bytes).collect();
    if let Some(indices) = dense.indices() {
        indices.check(bytemuck::cast_slice(bytes[indices.operand]), 0)?;
    }
    let (ty, targets) = (dense.result.ty, &bytes[..dense.op.targets()]);
    let results = (0..targets.len().max(1)).map(|_| Array::zeros(ty.dtype, &ty.shape));
    let results = results.collect::<Result<Vec<_>>>()?;
    let mut lent = results.iter().map(Array::bytes_mut).collect::<Result<Vec<_>>>()?;
    lent.iter_mut().zip(targets).for_each(|(result, target)| result.copy_from_slice(target));
    compute(&dense, &bytes, lent.iter_mut().map(|result| &mut **result)).map(|()| results)
}

/// Indices have been checked. The targets of an op that works in place come as results only.
fn compute<'a>(
    operation: &Operation,
    operands: &[&[u8]],
    results: impl Iterator<Item = &'a mut [u8]>,
) -> Result<()> {
    // With a value to compute, no loop is longer than some tensor is large.
    if operation.result.shape().elements() == 0 {
        return Ok(());
    }
    let pairs = operation.operands.iter().zip(operands);
    let x: Operands<_> = pairs.map(|(&layout, bytes)| Operand::new(layout, bytes)).collect();
    let mut results: Operands<_> =
        results.map(|bytes| Output::new(operation.result, bytes)).collect();
    let out = &mut results[0];
    match operation.op {
        Op::Constant(number) => elementwise::constant(number, out),
        Op::Unary(op) => elementwise::unary(op, &x[0], out),
        Op::Binary(op) => elementwise::binary(op, &x[0], &x[1], out),
        Op::Divmod { remainder } => elementwise::divmod(remainder, &x[0], &x[1], out),
        Op::Where => elementwise::select(&x[0], &x[1], &x[2], out),
        Op::MatMul { transposed } => linalg::matmul(&x[0], &x[1], transposed, out),
        Op::Reduce { op, axes, .. } => reduce::reduce(op, &x[0], axes, out),
        Op::RoutedLinear => linalg::routed_linear(&x[0], &x[1], &x[2], out),
        Op::RoutedLinearBackward => linalg::routed_linear_backward(&x[1], &x[2], &x[3], out),
        Op::Scan { product, axis, reverse } => reduce::scan(product, &x[0], axis, reverse, out),
        Op::TopK(_) => reduce::top_k(&x[0], true, out),
        Op::Argsort { descending } => reduce::top_k(&x[0], descending, out),
        Op::Softmax { scale, log } => norm::softmax(&x[0], x.get(1), scale.get().into(), log, out),
        Op::Norm(settings) => norm::norm(&x[0], &x[1..], settings, out),
        Op::CausalMask(past) => attention::causal_mask(&x[0], past, out),
        Op::Rope(settings) => attention::rope(&x[0], &x[1], x.get(2), settings, out),
        Op::Attention(settings) => attention::attention(&x, settings, out),
        Op::GetRows => indexing::get_rows(&x[0], &x[1], out),
        Op::TakeAlong => indexing::take_along(&x[0], &x[1], out),
        Op::PutAlong => indexing::put_along(&x[0], &x[1], &x[2], out),
        Op::IndexAdd => indexing::index_add(&x[0], &x[1], &x[2], out),
        Op::SetRows => indexing::set_rows(&x[1], &x[2], out),
        Op::Concat(axis) => shape::concat(&x, axis, out),
        Op::Cast(_) | Op::Check(_) => shape::cast(&x[0], out),
        Op::CopyInto => shape::copy_into(&x[1], out),
        Op::Im2col(kernel, sliding) => conv::im2col(&x[0], kernel, sliding, out),
        Op::Conv { spatial, sliding, groups } => conv::conv(&x, spatial, sliding, groups, out),
        Op::Pool(op, kernel, sliding) => conv::pool(op, &x[0], kernel, sliding, out),
        Op::CrossEntropy(ignored) => loss::cross_entropy(&x[0], &x[1], ignored, out),
        Op::Dropout(probability) => elementwise::dropout(&x[0], &x[1], probability.get(), out),
        Op::Random(distribution) => elementwise::random(distribution, &x[1], out),
        Op::RandInt(bounds) => elementwise::randint(bounds, &x[1], out),
        Op::Advance => elementwise::advance(out),
        Op::SumSquares => reduce::sum_squares(&x[0], out),
        Op::CrossEntropyBackward(ignored) => loss::backward(&x[0], &x[1], &x[2], ignored, out),
        Op::NormBackward(settings) => norm::backward(&x[0], &x[1], x.get(2), settings, out),
        Op::AttentionBackward { settings, of_scores } => {
            attention::backward(&x, settings, of_scores, out)
        }
        Op::PoolBackward(op, kernel, by) => conv::pool_backward(op, &x[0], &x[1], kernel, by, out),
        Op::SliceAdd { axis, start, step } => {
            shape::slice_add(&x[0], &x[1], axis, start, step, out)
        }
        Op::ScatterAlong => indexing::scatter_along(&x[0], &x[1], &x[2], out),
        Op::Col2im(kernel, sliding) => conv::col2im(&x[0], &x[1], kernel, sliding, out),
        Op::Sgd { nesterov, .. } => update::sgd(&x[results.len()..], nesterov, &mut results),
        Op::AdamW => update::adam(&x[3..], true, &mut results),
        Op::Adam => update::adam(&x[3..], false, &mut results),
        Op::RmsProp { velocity, centered } => {
            update::rmsprop(&x[results.len()..], velocity, centered, &mut results)
        }
    }
}
