//! From the values of a plan to the tensors that kernels take.

use rustc_hash::{FxHashMap, FxHashSet};

use super::chain::{Instruction, Source};
use super::linalg::Stage;
use super::{Call, elementwise};
use crate::backend::gpu::script::Script;
use crate::backend::gpu::tensor::{Pointer, Tensor};
use crate::error::Result;
use crate::fallible;
use crate::graph::{Op, Operands};
use crate::plan::{EpilogueOp, Indices, Input, Location, Plan, Step, Tables, ValueId};
use crate::tensor::{DType, Shape};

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

/// Gives each value that owns storage the base of a pointer.
pub struct Table<'a> {
    tables: &'a Tables,
    pub values: Vec<Value>,
    bases: FxHashMap<ValueId, usize>,
    /// Where in the scratch each constant lies that is read from memory.
    constants: FxHashMap<ValueId, usize>,
    /// The indices that have been checked since the last write.
    checked: FxHashSet<(ValueId, Indices)>,
}

impl<'a> Table<'a> {
    /// Begins the script by writing the constants that anything but a chain reads.
    pub fn new(plan: &'a Plan, s: &mut Script) -> Result<Self> {
        let (tables, (values, bases, constants, checked)) = (plan.tables(), Default::default());
        let mut table = Self { tables, values, bases, constants, checked };
        let others = plan.passes().filter(|pass| !is_chain(tables, pass));
        for base in others.flat_map(Step::reads).map(|value| tables.base(value)) {
            if let Location::Constant(bits) = tables.values[base].location
                && !table.constants.contains_key(&base)
            {
                let to = s.temporary(tables.values[base].ty.dtype, &[])?;
                elementwise::constant(s, bits, &to)?;
                table.constants.try_reserve(1).map_err(fallible::exhausted)?;
                table.constants.insert(base, to.at.offset);
            }
        }
        s.keep_temporaries();
        Ok(table)
    }

    pub fn call(&mut self, step: &Step) -> Result<Call> {
        if is_chain(self.tables, step) {
            return self.chain(step);
        }
        let used = |at| if at < step.op.targets() { Use::Changed } else { Use::Read };
        let x = step.operands.iter().enumerate().map(|(at, &value)| self.tensor(value, used(at)));
        let (x, to) = (x.collect::<Result<Operands<_>>>()?, self.tensor(step.result, Use::Made)?);
        let mut call =
            Call { results: vec![step.result], ..Call::plain(self.tables.operation(step), x, to) };
        if step.accumulates {
            call.x[0] = to;
        }
        self.checked.try_reserve(1).map_err(fallible::exhausted)?;
        let is_new = |own: &Indices| self.checked.insert((step.operands[own.operand], *own));
        call.unchecked = call.operation.indices().filter(is_new);
        if call.x[..step.op.targets()].iter().any(|x| x.dtype() == DType::I32) {
            self.checked.clear();
        }
        for stage in &step.stages {
            let op = stage.in_epilogue();
            let other = match op {
                EpilogueOp::Unary(_) => None,
                EpilogueOp::Binary { other, .. } => Some(self.tensor(other, Use::Read)?),
            };
            let to = self.tensor(stage.result, Use::Made)?.at;
            call.epilogue.stages.push(Stage { op, other, to });
        }
        Ok(call)
    }

    fn chain(&mut self, step: &Step) -> Result<Call> {
        let (tables, mut chain) = (self.tables, Vec::new());
        let shape = &tables.values[step.result].ty.shape;
        for stage in step.ops() {
            let operands = stage.inputs.iter().map(|&input| self.source(input, shape));
            let operands = operands.collect::<Result<_>>()?;
            let dtype = tables.values[stage.inputs[0].value].ty.dtype;
            let to = self.tensor(stage.result, Use::Made)?;
            chain.push(Instruction { op: stage.op, dtype, operands, to });
        }
        let plain = Call::plain(tables.operation(step), Operands::new(), chain[0].to);
        Ok(Call { chain, results: step.results().collect(), ..plain })
    }

    fn source(&mut self, Input { value, made }: Input, shape: &Shape) -> Result<Source> {
        Ok(match (made, self.tables.values[self.tables.base(value)].location) {
            (Some(result), _) => Source::Result(result),
            (_, Location::Constant(bits)) => Source::Constant(bits),
            _ => Source::Read(self.tensor(value, Use::Read)?.broadcast_to(shape)),
        })
    }

    /// It is at null if the value is never stored.
    fn tensor(&mut self, value: ValueId, used: Use) -> Result<Tensor> {
        let window = self.tables.window(value);
        if let Location::Unallocated(_) = self.tables.values[value].location {
            return Ok(Tensor { at: Pointer::NULL, layout: window.layout });
        }
        if let Some(&offset) = self.constants.get(&window.base) {
            return Ok(Tensor::new(Pointer::SCRATCH.base, offset, window.layout));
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

/// A cast alone is a copy, which a driver may join to the steps around it.
fn is_chain(tables: &Tables, pass: &Step) -> bool {
    let is_copy = matches!(pass.op, Op::Cast(_)) && pass.stages.is_empty();
    tables.is_elementwise(pass) && !is_copy
}
