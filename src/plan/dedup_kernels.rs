//! Finds the steps that one kernel can serve. A model repeats a few for each of its layers and heads.

use std::hash::{Hash, Hasher};

use rustc_hash::{FxHashMap, FxHasher};

use super::{Input, Location, Plan, Stage, Step, Tables, Value, ValueId};
use crate::error::Result;
use crate::fallible;

impl Plan {
    /// One pass of each kind, and for every pass of every step the number of its kind. Those of a
    /// kind have the same op, the same stages and the same layouts.
    pub(crate) fn kinds(&self) -> Result<(Vec<&Step>, Vec<usize>)> {
        let (tables, mut latest) = (self.tables(), FxHashMap::<u64, usize>::default());
        let passes = || self.steps().iter().flat_map(Step::passes);
        let (mut models, mut kinds) = (Vec::new(), fallible::with_capacity(passes().count())?);
        for step in passes() {
            latest.try_reserve(1).map_err(fallible::exhausted)?;
            let kind = latest.entry(tables.digest(step)).or_insert(usize::MAX);
            if !models.get(*kind).is_some_and(|&model| tables.have_same_kernel(model, step)) {
                *kind = models.len();
                fallible::push(&mut models, step)?;
            }
            kinds.push(*kind);
        }
        Ok((models, kinds))
    }
}

impl Tables {
    /// Two kinds that had the same digest would take each other's place, and get a kernel for each step.
    fn digest(&self, step: &Step) -> u64 {
        let mut hasher = FxHasher::default();
        step.op.hash(&mut hasher);
        step.stages.iter().for_each(|stage| stage.op.hash(&mut hasher));
        for value in step.reads() {
            let Value { ty, location, .. } = &self.values[value];
            (ty.dtype, &*ty.shape).hash(&mut hasher);
            if let Location::View(index) = *location {
                self.windows[index].layout.strides().hash(&mut hasher);
            }
        }
        hasher.finish()
    }

    fn have_same_kernel(&self, a: &Step, b: &Step) -> bool {
        // A kernel is given no address for what it makes, so it has to know where a view of that starts.
        let source = |input: &Input| input.made.map(|made| (made, self.offset(input.value)));
        let same_input = |(a, b): (&Input, &Input)| {
            source(a) == source(b) && self.have_same_layout(a.value, b.value)
        };
        let same_stage = |(a, b): (&Stage, &Stage)| {
            a.op == b.op
                && self.have_same_layout(a.result, b.result)
                && a.inputs.len() == b.inputs.len()
                && a.inputs.iter().zip(&b.inputs).all(same_input)
        };
        a.op == b.op
            && a.operands.len() == b.operands.len()
            && a.operands.iter().zip(&b.operands).all(|(&a, &b)| self.have_same_layout(a, b))
            && self.have_same_layout(a.result, b.result)
            && a.stages.len() == b.stages.len()
            && a.stages.iter().zip(&b.stages).all(same_stage)
    }

    fn have_same_layout(&self, a: ValueId, b: ValueId) -> bool {
        match (self.values[a].location, self.values[b].location) {
            (Location::View(a), Location::View(b)) => {
                self.windows[a].layout == self.windows[b].layout
            }
            (Location::View(_), _) | (_, Location::View(_)) => false,
            _ => self.values[a].ty == self.values[b].ty,
        }
    }
}
