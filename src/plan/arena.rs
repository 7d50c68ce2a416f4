//! Gives each temporary an offset in the arena, reusing the memory of those that are dead.

use std::collections::{BTreeMap, BTreeSet};

use super::{Place, Step, Value};
use crate::error::{Result, error};
use crate::fallible;

/// A cache line, so that no vector load of a row's start straddles two.
const ALIGNMENT: usize = 64;

/// Moves every [`Place::Fused`] value that has to be stored into the arena; returns its size.
pub(super) fn place_temporaries(
    steps: &[Step],
    values: &mut [Value],
    reuse: bool,
) -> Result<usize> {
    let mut last_read = fallible::collect(values.iter().map(|_| None))?;
    for (index, step) in steps.iter().enumerate() {
        step.reads().for_each(|id| last_read[id] = Some(index));
    }

    let mut arena = Arena::default();
    let size = |value: &Value| value.ty.bytes().next_multiple_of(ALIGNMENT);
    for (index, step) in steps.iter().enumerate() {
        // Results first: an operand must stay whole until its step has finished.
        for id in step.results() {
            if values[id].place == Place::Fused && last_read[id].is_some() {
                values[id].place = Place::Arena(arena.take(size(&values[id]))?);
            }
        }
        for id in step.reads().filter(|_| reuse) {
            if let Place::Arena(offset) = values[id].place
                && last_read[id].take_if(|last| *last == index).is_some()
            {
                arena.release(offset, size(&values[id]));
            }
        }
    }
    Ok(arena.end)
}

/// A best-fit allocator of offsets, with its gaps indexed both ways to stay O(log n).
#[derive(Default)]
struct Arena {
    end: usize,
    by_offset: BTreeMap<usize, usize>,
    by_size: BTreeSet<(usize, usize)>,
}

impl Arena {
    fn take(&mut self, size: usize) -> Result<usize> {
        if let Some(&(gap, offset)) = self.by_size.range((size, 0)..).next() {
            self.close_gap(offset);
            self.open_gap(offset + size, gap - size);
            return Ok(offset);
        }
        let offset = self.close_gap_before(self.end);
        self.end = (offset.checked_add(size))
            .filter(|&end| end <= isize::MAX as usize)
            .ok_or_else(|| error!(Memory, "the temporaries of this graph exceed any memory"))?;
        Ok(offset)
    }

    fn release(&mut self, offset: usize, size: usize) {
        let start = self.close_gap_before(offset);
        let end = offset + size + self.close_gap(offset + size);
        self.open_gap(start, end - start);
    }

    fn open_gap(&mut self, offset: usize, size: usize) {
        if size > 0 {
            self.by_offset.insert(offset, size);
            self.by_size.insert((size, offset));
        }
    }

    /// Removes the gap that starts at `offset`, if any, and returns its size.
    fn close_gap(&mut self, offset: usize) -> usize {
        let size = self.by_offset.remove(&offset).unwrap_or(0);
        self.by_size.remove(&(size, offset));
        size
    }

    /// Removes the gap that ends at `end`, if any, and returns where it started.
    fn close_gap_before(&mut self, end: usize) -> usize {
        match self.by_offset.range(..end).next_back() {
            Some((&offset, &size)) if offset + size == end => end - self.close_gap(offset),
            _ => end,
        }
    }
}
