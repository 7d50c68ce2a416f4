//! From steps to a [`Script`]. Each file calls the kernels in a driver's file of its name.

pub mod attention;
pub mod chain;
mod conv;
mod elementwise;
mod indexing;
pub mod linalg;
mod loss;
pub mod norm;
mod peephole;
pub mod positions;
mod reduce;
mod routed;
pub mod shape;
mod sort;
mod table;
mod update;

pub use peephole::{Call, Peephole};
use table::Table;
pub use table::{Use, Value};

use super::queue::Fault;
use super::script::{Command, Failure, Lowering, MAX_COUNT, Script};
use super::tensor::{Pointer, Tensor};
use crate::error::{Result, error};
use crate::fallible;
use crate::graph::{Op, Operands};
use crate::plan::{Operation, Plan, ValueId};
use crate::tensor::Layout;

pub struct Translation {
    pub commands: Vec<Command>,
    pub scratch_bytes: usize,
    /// The values behind the script's pointers.
    pub values: Vec<Value>,
    /// In order, for each step, each op of a chain and each check of indices.
    ends: Vec<End>,
}

/// A step's result, and where its commands end. Steps that are joined share their commands.
struct End {
    result: ValueId,
    commands: usize,
    is_joined: bool,
    /// The ops of a chain fail in ways of their own. Any other fails as its launch says.
    failure: Option<Failure>,
}

/// The most steps that a driver is shown at once.
const WINDOW: usize = 6;

/// Nearly every op has a kernel, so this is mostly a matter of size.
pub fn supports(operation: &Operation, lowering: &dyn Lowering) -> bool {
    let is_small = |layout: &Layout| {
        let blocks = layout.span() / layout.element_size();
        layout.shape().elements().max(blocks * layout.dtype().block_len()) <= MAX_COUNT
    };
    let apart = |(at, &layout): (usize, &Layout)| Tensor::new(Pointer::FIRST_VALUE + at, 0, layout);
    let x: Operands<_> = operation.operands.iter().enumerate().map(apart).collect();
    let (script, to) = (&mut Script::new(lowering), apart((x.len(), &operation.result)));
    operation.operands.iter().chain([&operation.result]).all(is_small)
        && add(script, &Call::plain(operation.clone(), x, to)).is_ok()
}

pub fn translate(plan: &Plan, lowering: &dyn Lowering) -> Result<Translation> {
    let (mut script, mut ends) = (Script::new(lowering), Vec::new());
    let mut table = Table::new(plan, &mut script)?;
    let (mut passes, mut calls) = (plan.passes(), Vec::with_capacity(WINDOW));
    loop {
        for pass in passes.by_ref().take(WINDOW - calls.len()) {
            calls.push(table.call(pass)?);
        }
        let Some(first) = calls.first() else { break };
        if let Some(indices) = first.unchecked {
            indexing::check(&mut script, &first.x[indices.operand], indices)?;
            let (result, commands) = (first.results[0], script.commands.len());
            fallible::push(&mut ends, End { result, commands, is_joined: false, failure: None })?;
        }
        let can_follow = |call: &&Call| call.unchecked.is_none() && call.chain.is_empty();
        let ready = 1 + calls[1..].iter().take_while(can_follow).count();
        script.begin_step();
        let peephole =
            Peephole { calls: &calls[..ready], values: &table.values, tables: plan.tables() };
        let joined =
            if first.chain.is_empty() { lowering.join(&mut script, &peephole)? } else { 0 };
        if joined == 0 {
            add(&mut script, first)?;
        }
        for Call { results, chain, .. } in calls.drain(..joined.max(1)) {
            let (commands, is_joined) = (script.commands.len(), joined > 1 || chain.len() > 1);
            for (at, result) in results.into_iter().enumerate() {
                let failure = chain.get(at).and_then(chain::Instruction::failure);
                fallible::push(&mut ends, End { result, commands, is_joined, failure })?;
            }
        }
    }
    let Script { commands, scratch_bytes, .. } = script;
    Ok(Translation { commands, scratch_bytes, values: table.values, ends })
}

impl Translation {
    /// The result of the step that has failed, and what its failure means.
    pub fn culprit(&self, fault: &Fault) -> Result<(ValueId, Failure)> {
        let ends = &self.ends[self.ends.partition_point(|end| end.commands <= fault.launch)..];
        let is_joined = ends.first().is_some_and(|end| end.is_joined);
        let end = ends.get(if is_joined { fault.position } else { 0 });
        let of_launch = self.commands.get(fault.launch).and_then(Command::failure);
        let culprit = end.and_then(|end| Some((end.result, end.failure.or(of_launch)?)));
        culprit.ok_or_else(|| error!(Internal, "a kernel failed that cannot"))
    }
}

fn add(s: &mut Script, call: &Call) -> Result<()> {
    let Call { operation, x, to, .. } = call;
    if to.count() == 0 {
        return Ok(());
    }
    match operation.op {
        _ if !call.chain.is_empty() => chain::all(s, &call.chain),
        Op::Unary(_) | Op::Binary(_) | Op::Divmod { .. } | Op::Where => {
            chain::one(s, operation.op, x, to)
        }
        Op::Constant(number) => elementwise::constant(s, number.to_bits(), to),
        Op::Dropout(probability) => elementwise::dropout(s, x, probability.get(), to),
        Op::Random(distribution) => elementwise::random(s, distribution, &x[1], to),
        Op::RandInt(bounds) => elementwise::randint(s, bounds, &x[1], to),
        Op::Advance => elementwise::advance(s, to),
        Op::MatMul { transposed } => linalg::matmul(s, call, transposed),
        Op::Reduce { op, axes, .. } => reduce::reduce(s, op, axes, &x[0], to),
        Op::RoutedLinear => routed::linear(s, x, to),
        Op::RoutedLinearBackward => routed::backward(s, x, to),
        Op::Scan { product, axis, reverse } => reduce::scan(s, product, axis, reverse, &x[0], to),
        Op::SumSquares => reduce::sum_squares(s, &x[0], to),
        Op::TopK(_) => reduce::top_k(s, &x[0], true, to),
        Op::Argsort { descending } => reduce::top_k(s, &x[0], descending, to),
        Op::Softmax { scale, log } => norm::softmax(s, x, scale.get(), log, to),
        Op::Norm(_) => norm::norm(s, call),
        Op::NormBackward(settings) => norm::backward(s, x, settings, to),
        Op::CausalMask(past) => positions::causal_mask(s, &x[0], past, to),
        Op::Rope(_) => positions::rope(s, call),
        Op::Attention(settings) => attention::attention(s, x, settings, to),
        Op::AttentionBackward { settings, of_scores } => {
            attention::backward(s, x, settings, of_scores, to)
        }
        Op::GetRows => indexing::gather(s, x, indexing::of_rows(x), to),
        Op::TakeAlong => indexing::gather(s, x, indexing::along_rows(x), to),
        Op::IndexAdd => indexing::scatter(s, x, indexing::of_rows(x), to),
        Op::ScatterAlong if !to.dtype().is_float() => indexing::put_along(s, x, true, to),
        Op::ScatterAlong => indexing::scatter(s, x, indexing::along_rows(x), to),
        Op::PutAlong => indexing::put_along(s, x, false, to),
        Op::SetRows => indexing::set_rows(s, x),
        Op::Concat(axis) => shape::concat(s, x, axis, to),
        Op::Cast(_) | Op::Check(_) => shape::copy(s, &x[0], to),
        Op::CopyInto => shape::copy(s, &x[1].broadcast_to(to.shape()), to),
        Op::SliceAdd { axis, start, step } => shape::slice_add(s, x, axis, start, step, to),
        Op::Im2col(kernel, sliding) => conv::im2col(s, &x[0], kernel, sliding, to),
        Op::Col2im(kernel, sliding) => conv::col2im(s, x, kernel, sliding, to),
        Op::Conv { spatial, sliding, groups } => conv::conv(s, x, spatial, sliding, groups, to),
        Op::Pool(op, kernel, sliding) | Op::PoolBackward(op, kernel, sliding) => {
            conv::pool(s, op, x, kernel, sliding, to)
        }
        Op::CrossEntropy(ignored) | Op::CrossEntropyBackward(ignored) => {
            loss::cross_entropy(s, x, ignored, to)
        }
        Op::Sgd { nesterov, .. } => update::sgd(s, x, nesterov),
        Op::AdamW => update::adam(s, x, true),
        Op::Adam => update::adam(s, x, false),
        Op::RmsProp { velocity, centered } => update::rmsprop(s, x, velocity, centered),
    }
}

/// For an operand that may be absent.
fn optional(x: Option<&Tensor>) -> Pointer {
    x.map_or(Pointer::NULL, |x| x.at)
}
