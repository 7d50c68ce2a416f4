//! Where the bytes of each step's values lie, worked out once so that a run need only read a list.

use std::ops::Range;

use super::{Location, Space, Tables, ValueId};
use crate::error::Result;
use crate::fallible;

/// The bytes of a value, from its first element to its last.
#[derive(Debug, Clone)]
pub enum Extent {
    /// Within a leaf or a pinned value.
    Stored(ValueId, Range<usize>),
    Arena(Space, Range<usize>),
    /// So many bytes of a scalar with these bits.
    Constant(u32, usize),
    /// A result that is not stored, or an operand that the kernel finds as its result.
    None,
}

impl Tables {
    pub fn extent(&self, value: ValueId) -> Extent {
        let (start, span) = match self.values[value].location {
            Location::View(index) => {
                (self.windows[index].start(), self.windows[index].layout.span())
            }
            _ => (0, self.values[value].ty.bytes()),
        };
        let base = self.base(value);
        match self.values[base].location {
            Location::Leaf | Location::Pinned => Extent::Stored(base, start..start + span),
            Location::Arena(space, at) => Extent::Arena(space, at + start..at + start + span),
            Location::Constant(bits) => Extent::Constant(bits, span),
            Location::Unallocated(_) | Location::View(_) => Extent::None,
        }
    }

    pub(super) fn list_extents(&mut self) -> Result<()> {
        let count = self.steps.iter().map(|step| step.writes().count() + step.reads().count());
        let mut extents = fallible::with_capacity(count.sum())?;
        for index in 0..self.steps.len() {
            let (step, first) = (&self.steps[index], extents.len());
            extents.extend(step.writes().map(|value| self.extent(value)));
            let (middle, in_place) =
                (extents.len(), step.op.targets().max(step.accumulates.into()));
            extents.extend(step.reads().take(in_place).map(|_| Extent::None));
            extents.extend(step.reads().skip(in_place).map(|value| self.extent(value)));
            self.steps[index].extents = [first, middle, extents.len()];
        }
        self.extents = extents;
        Ok(())
    }
}
