//! Work that a plan can leave out: constants are folded, and common subexpressions are shared.

use std::hash::{Hash, Hasher};

use rustc_hash::{FxHashMap, FxHasher};

use super::{Fusion, GraphKey, Location, Tables, ValueId};
use crate::error::Result;
use crate::fallible;
use crate::graph::{Binary, Number, Op, Unary};
use crate::process::StandardFloats;

/// What is known of the entries of a graph key that have been lowered so far.
pub(super) struct Simplifier<'a> {
    key: &'a GraphKey,
    /// By entry: whether the plan writes to it in place.
    is_written: Vec<bool>,
    /// By entry: its value, if that is known before the run.
    constants: Vec<Option<f32>>,
    /// By a digest of its op and operands: the last entry that was computed.
    computed: FxHashMap<u64, ValueId>,
    /// Two leaves may be the same memory, so nothing from before any write is shared after it.
    last_write: ValueId,
}

pub(super) enum Simplified {
    Constant(Number),
    /// It has the values of this earlier entry.
    Same(ValueId),
}

impl<'a> Simplifier<'a> {
    pub fn new(key: &'a GraphKey, tables: &Tables) -> Result<Self> {
        let mut is_written = fallible::zeroed::<bool>(key.entries.len())?;
        for entry in &key.entries {
            let targets = &entry.operands[..entry.op.map_or(0, |op| op.targets())];
            targets.iter().for_each(|&target| is_written[tables.base(target)] = true);
        }
        let constants = fallible::collect(key.entries.iter().map(|_| None))?;
        Ok(Self { key, is_written, constants, computed: FxHashMap::default(), last_write: 0 })
    }

    /// What can stand in for entry `id`, which `op` computes. Entries must come in order.
    pub fn simplify(&mut self, tables: &Tables, id: ValueId, op: Op) -> Result<Option<Simplified>> {
        if op.is_in_place() {
            self.last_write = id;
        }
        if op.is_in_place() || self.is_written[id] {
            return Ok(None);
        }
        if let Some(earlier) = self.find_same(tables, id, op)? {
            return Ok(Some(Simplified::Same(earlier)));
        }
        self.constants[id] = self.fold(tables, id, op);
        Ok(self.constants[id].map(|value| Simplified::Constant(value.into())))
    }

    fn find_same(&mut self, tables: &Tables, id: ValueId, op: Op) -> Result<Option<ValueId>> {
        let windows = |id: ValueId| self.key.operands(id).iter().map(|&x| tables.window(x));
        let mut hasher = FxHasher::default();
        op.hash(&mut hasher);
        for &operand in self.key.operands(id) {
            (tables.base(operand), tables.offset(operand)).hash(&mut hasher);
        }
        self.computed.try_reserve(1).map_err(fallible::exhausted)?;
        let earlier = self.computed.entry(hasher.finish()).or_insert(id);
        // A pin has memory of its own to fill.
        let is_same = (self.last_write..id).contains(earlier)
            && tables.values[id].location != Location::Pinned
            && self.key.entries[*earlier].op == Some(op)
            && tables.values[*earlier].ty == tables.values[id].ty
            && windows(*earlier).eq(windows(id));
        if !is_same {
            *earlier = id;
        }
        Ok(is_same.then_some(*earlier))
    }

    /// Folds only arithmetic that IEEE 754 defines to the bit, so that no result changes.
    fn fold(&self, tables: &Tables, id: ValueId, op: Op) -> Option<f32> {
        if !tables.values[id].ty.shape.is_empty() {
            return None;
        }
        let x = |position: usize| self.constants[tables.base(self.key.operands(id)[position])];
        let _floats = StandardFloats::enter();
        let value = match op {
            Op::Constant(Number::Float(value)) => return Some(value.get()),
            Op::Unary(Unary::Neg) => -x(0)?,
            Op::Unary(Unary::Abs) => x(0)?.abs(),
            Op::Unary(Unary::Sqrt) => x(0)?.sqrt(),
            Op::Binary(Binary::Add) => x(0)? + x(1)?,
            Op::Binary(Binary::Sub) => x(0)? - x(1)?,
            Op::Binary(Binary::Mul) => x(0)? * x(1)?,
            Op::Binary(Binary::Div) => x(0)? / x(1)?,
            _ => return None,
        };
        // The bits of a NaN are the hardware's choice.
        (!value.is_nan()).then_some(value)
    }
}

/// Removes the steps of constants that every reader, if there is any, can take from the plan.
pub(super) fn inline_constants(tables: &mut Tables, fusion: Fusion) -> Result<()> {
    let mut needs_memory = fallible::zeroed::<bool>(tables.values.len())?;
    for step in &tables.steps {
        let operands =
            if fusion.of(step) >= Fusion::Chains { step.targets() } else { step.operands() };
        operands.iter().for_each(|&operand| needs_memory[tables.base(operand)] = true);
    }
    let Tables { steps, values, .. } = tables;
    steps.retain(|step| match (step.op, &mut values[step.result].location) {
        (Op::Constant(number), location @ Location::Unallocated(_))
            if !needs_memory[step.result] =>
        {
            *location = Location::Constant(number.to_bits());
            false
        }
        _ => true,
    });
    Ok(())
}
