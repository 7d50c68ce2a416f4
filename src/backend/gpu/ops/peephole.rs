//! The next few steps of a plan, of which a driver may join several into one launch.

#[cfg(feature = "cuda")]
use super::Use;
use super::Value;
use super::chain::Instruction;
use super::linalg::Epilogue;
#[cfg(feature = "cuda")]
use crate::backend::gpu::tensor::Pointer;
use crate::backend::gpu::tensor::Tensor;
use crate::graph::Operands;
#[cfg(feature = "cuda")]
use crate::plan::Location;
use crate::plan::{Indices, Operation, Tables, ValueId};

/// A pass of a step, with the tensors that its kernels take.
pub struct Call {
    pub operation: Operation,
    pub x: Operands<Tensor>,
    pub to: Tensor,
    pub epilogue: Epilogue,
    /// All of its ops, if it is a chain. They have its tensors, so `x` is then empty.
    pub(super) chain: Vec<Instruction>,
    /// That of each instruction, or else its one.
    pub(super) results: Vec<ValueId>,
    /// The indices that must be checked before it.
    pub(super) unchecked: Option<Indices>,
}

impl Call {
    /// With no stages and no check.
    pub(super) fn plain(operation: Operation, x: Operands<Tensor>, to: Tensor) -> Self {
        let (epilogue, chain, results) = (Epilogue::plain(to.at), Vec::new(), Vec::new());
        Self { operation, x, to, epilogue, chain, results, unchecked: None }
    }
}

/// No check of indices comes between these, and none is a chain.
#[cfg_attr(not(feature = "cuda"), allow(dead_code))]
pub struct Peephole<'a> {
    pub calls: &'a [Call],
    pub(super) values: &'a [Value],
    pub(super) tables: &'a Tables,
}

#[cfg(feature = "cuda")]
impl Peephole<'_> {
    /// Whether the plan puts the two in some of the same bytes, as it does with temporaries that it
    /// takes never to be alive together.
    pub fn overlap(&self, a: Pointer, b: Pointer) -> bool {
        let location = |at| self.value(at).map(|value| self.tables.values[value.id].location);
        let starts = match [a, b].map(location) {
            [Some(Location::Arena(_, a)), Some(Location::Arena(_, b))] => [a, b],
            [Some(_), Some(_)] if a.base == b.base => [0, 0],
            _ => return false,
        };
        starts[0] + a.offset < starts[1] + b.end && starts[1] + b.offset < starts[0] + a.end
    }

    /// Whether the plan computes it. Any other memory may also be bound under a second name.
    pub fn is_computed(&self, at: Pointer) -> bool {
        self.value(at).is_some_and(|value| matches!(value.used, Use::Temporary | Use::Made))
    }

    /// Whether `operand` is the result of `call`, and nothing else needs that to be stored.
    pub fn only_feeds(&self, call: &Call, operand: &Tensor) -> bool {
        let is_private = |own: &Value| {
            own.used == Use::Temporary && self.tables.reads().is_ok_and(|reads| reads[own.id] == 1)
        };
        call.to.is_all_of(operand) && self.value(operand.at).is_some_and(is_private)
    }

    fn value(&self, at: Pointer) -> Option<&Value> {
        self.values.get(at.base.checked_sub(Pointer::FIRST_VALUE)?)
    }
}
