//! From steps to a [`Script`]. Each file calls the kernels in a driver's file of its name.

mod attention;
mod conv;
mod elementwise;
mod indexing;
pub mod linalg;
mod loss;
mod norm;
mod positions;
mod reduce;
mod routed;
pub mod shape;
mod sort;
mod update;

use linalg::{Epilogue, Stage};
use rustc_hash::{FxHashMap, FxHashSet};

use super::script::{Command, Failure, Lowering, MAX_COUNT, Script};
use super::tensor::{Pointer, Tensor};
use crate::error::{Result, error};
use crate::fallible;
use crate::graph::{Op, Operands};
use crate::plan::{EpilogueOp, Location, Operation, Plan, Tables, ValueId};
use crate::tensor::{DType, Layout};

pub struct Translation {
    pub commands: Vec<Command>,
    pub scratch_bytes: usize,
    /// The values behind the script's pointers.
    pub values: Vec<Value>,
    /// By step: its result, and where its commands end.
    ends: Vec<(ValueId, usize)>,
}

pub struct Value {
    pub id: ValueId,
    pub bytes: usize,
    pub used: Use,
}

/// What a script does with a value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Read,
    /// It computes all of it, as a result.
    Made,
    /// It writes to what was there before.
    Changed,
    /// It is in the arena.
    Temporary,
}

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
        && add(script, operation, &x, to, &Epilogue::plain(to.at)).is_ok()
}

pub fn translate(plan: &Plan, lowering: &dyn Lowering) -> Result<Translation> {
    let (mut script, mut ends) = (Script::new(lowering), Vec::new());
    let mut table = Table { tables: plan.tables(), values: Vec::new(), bases: Default::default() };
    // The indices that have been checked since the last write.
    let mut checked = FxHashSet::default();
    for step in plan.steps() {
        let (operation, operands) = (plan.operation(step), step.operands.iter().enumerate());
        let used = |at| if at < step.op.targets() { Use::Changed } else { Use::Read };
        let x = operands.map(|(at, &value)| table.tensor(value, used(at)));
        let (mut x, to) =
            (x.collect::<Result<Operands<_>>>()?, table.tensor(step.result, Use::Made)?);
        if step.accumulates {
            x[0] = to;
        }
        checked.try_reserve(1).map_err(fallible::exhausted)?;
        if let Some(indices) = operation.indices()
            && checked.insert((step.operands[indices.operand], indices))
        {
            indexing::check(&mut script, &x[indices.operand], indices)?;
        }
        if x[..step.op.targets()].iter().any(|x| x.dtype() == DType::I32) {
            checked.clear();
        }
        let mut epilogue = Epilogue::plain(to.at);
        for stage in &step.stages {
            let op = stage.in_epilogue();
            let other = match op {
                EpilogueOp::Unary(_) => None,
                EpilogueOp::Binary { other, .. } => Some(table.tensor(other, Use::Read)?),
            };
            let to = table.tensor(stage.result, Use::Made)?.at;
            epilogue.stages.push(Stage { op, other, to });
        }
        add(&mut script, &operation, &x, to, &epilogue)?;
        fallible::push(&mut ends, (step.result, script.commands.len()))?;
    }
    let Script { commands, scratch_bytes, .. } = script;
    Ok(Translation { commands, scratch_bytes, values: table.values, ends })
}

impl Translation {
    /// The result of the step that a failed launch belongs to, and what its failure means.
    pub fn culprit(&self, launch: usize) -> Result<(ValueId, Failure)> {
        let step = self.ends.iter().find(|step| launch < step.1);
        let failure = self.commands.get(launch).and_then(Command::failure);
        let found = step.map(|step| step.0).zip(failure);
        found.ok_or_else(|| error!(Internal, "a kernel failed that cannot"))
    }
}

/// Gives each value that owns storage the base of a pointer.
struct Table<'a> {
    tables: &'a Tables,
    values: Vec<Value>,
    bases: FxHashMap<ValueId, usize>,
}

impl Table<'_> {
    /// It is at null if the value is never stored.
    fn tensor(&mut self, value: ValueId, used: Use) -> Result<Tensor> {
        let window = self.tables.window(value);
        if let Location::Unallocated(_) = self.tables.values[value].location {
            return Ok(Tensor { at: Pointer::NULL, layout: window.layout });
        }
        self.bases.try_reserve(1).map_err(fallible::exhausted)?;
        let index = *self.bases.entry(window.base).or_insert(self.values.len());
        if index == self.values.len() {
            let base = &self.tables.values[window.base];
            let used =
                if matches!(base.location, Location::Arena(..)) { Use::Temporary } else { used };
            let value = Value { id: window.base, bytes: base.ty.bytes(), used };
            fallible::push(&mut self.values, value)?;
        }
        if self.values[index].used == Use::Read && used != Use::Read {
            self.values[index].used = Use::Changed;
        }
        Ok(Tensor::new(Pointer::FIRST_VALUE + index, window.start(), window.layout))
    }
}

fn add(
    s: &mut Script,
    operation: &Operation,
    x: &[Tensor],
    to: Tensor,
    epilogue: &Epilogue,
) -> Result<()> {
    s.begin_step();
    if to.count() == 0 {
        return Ok(());
    }
    let to = &to;
    match operation.op {
        Op::Constant(number) => elementwise::constant(s, number, to),
        Op::Unary(op) => elementwise::unary(s, op, &x[0], to),
        Op::Binary(op) => elementwise::binary(s, op, &x[0], &x[1], to),
        Op::Divmod { remainder } => elementwise::divmod(s, remainder, x, to),
        Op::Where => elementwise::choose(s, x, to),
        Op::Dropout(probability) => elementwise::dropout(s, x, probability.get(), to),
        Op::Random(distribution) => elementwise::random(s, distribution, &x[1], to),
        Op::RandInt(bounds) => elementwise::randint(s, bounds, &x[1], to),
        Op::Advance => elementwise::advance(s, to),
        Op::MatMul { transposed } => linalg::matmul(s, &x[0], &x[1], transposed, to, epilogue),
        Op::Reduce { op, axes, .. } => reduce::reduce(s, op, axes, &x[0], to),
        Op::RoutedLinear => routed::linear(s, x, to),
        Op::RoutedLinearBackward => routed::backward(s, x, to),
        Op::Scan { product, axis, reverse } => reduce::scan(s, product, axis, reverse, &x[0], to),
        Op::SumSquares => reduce::sum_squares(s, &x[0], to),
        Op::TopK(_) => reduce::top_k(s, &x[0], true, to),
        Op::Argsort { descending } => reduce::top_k(s, &x[0], descending, to),
        Op::Softmax { scale, log } => norm::softmax(s, x, scale.get(), log, to),
        Op::Norm(settings) => norm::norm(s, x, settings, to),
        Op::NormBackward(settings) => norm::backward(s, x, settings, to),
        Op::CausalMask(past) => positions::causal_mask(s, &x[0], past, to),
        Op::Rope(settings) => positions::rope(s, x, settings, to),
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
