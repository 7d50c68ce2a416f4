//! Gives each temporary an offset in an arena, reusing the memory of those that are dead.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use super::{Fusion, Location, Options, Space, Step, Tables};
use crate::error::{Result, error};
use crate::fallible;
use crate::graph::Op;

/// A cache line, so that no vector load of a row's start straddles two.
const ALIGNMENT: usize = 64;

/// The pairs of temporaries alive together, for each temporary, up to which the slower way of
/// placing them is tried. It keeps planning linear.
const MAX_CROWDING: usize = 32;

/// Beyond this many temporaries, the slower way must stand to save a cache line for each.
const FEW: usize = 1024;

/// The bytes that a plan's temporaries take.
#[derive(Debug, Clone, Copy, Default)]
pub struct Footprint {
    /// By [`Space`].
    pub arenas: [usize; 2],
    /// The most that is alive during any one pass, which no arena can go below.
    pub peak: usize,
    /// What every temporary would take together, with no reuse and no fusion.
    pub unplanned: usize,
    /// Not temporaries, but the inputs and weights.
    pub leaves: usize,
}

/// A temporary, from the step that makes it to the last that touches it.
struct Life {
    first: usize,
    last: usize,
    size: usize,
}

/// Gives an offset to every unplaced value that has to be stored.
pub(super) fn allocate_temporaries(
    tables: &mut Tables,
    fusion: Fusion,
    options: Options,
) -> Result<()> {
    let mut last_read = fallible::collect(tables.values.iter().map(|_| None))?;
    for (index, step) in tables.steps.iter().enumerate() {
        step.reads().for_each(|value| last_read[tables.base(value)] = Some(index));
    }

    for index in (0..tables.steps.len()).filter(|_| options.reuse && !options.store_all) {
        let step = &tables.steps[index];
        tables.steps[index].accumulates = can_accumulate(tables, step)
            && fusion.of(step) != Fusion::None
            && last_read[step.operands[0]] == Some(index);
    }

    // By space, in order of birth.
    let (mut lives, mut footprint) = ([Vec::new(), Vec::new()], Footprint::default());
    let mut life_of = fallible::collect(tables.values.iter().map(|_| None))?;
    for (index, step) in tables.steps.iter().enumerate() {
        for (position, value) in step.results().map(|value| tables.base(value)).enumerate() {
            let Location::Unallocated(space) = tables.values[value].location else { continue };
            let lives: &mut Vec<Life> = &mut lives[space as usize];
            if step.accumulates {
                life_of[value] = life_of[step.operands[0]];
            }
            if let Some(life) = life_of[value].map(|at: usize| &mut lives[at]) {
                life.last = life.last.max(last_read[value].unwrap_or(index)).max(index);
                continue;
            }
            let size = tables.values[value].ty.bytes().next_multiple_of(ALIGNMENT);
            footprint.unplanned = footprint.unplanned.saturating_add(size);
            // Ops on heads read from memory, so their operands are stored as a last result is.
            let is_last = position >= step.main_result();
            if last_read[value].is_some() || is_last || options.store_all {
                let last =
                    if options.reuse { last_read[value].unwrap_or(index) } else { usize::MAX };
                life_of[value] = Some(lives.len());
                fallible::push(lives, Life { first: index, last, size })?;
            }
        }
    }

    for (space, lives) in [Space::Own, Space::Host].into_iter().zip(&lives) {
        let (mut placement, peak, pairs) = in_order_of_birth(lives)?;
        let slack = lives.len().saturating_sub(FEW) * ALIGNMENT;
        if placement.end > peak + slack && pairs <= MAX_CROWDING * lives.len() {
            let other = largest_first(lives)?;
            placement = if other.end < placement.end { other } else { placement };
        }
        for (value, &life) in tables.values.iter_mut().zip(&life_of) {
            if let Some(life) = life.filter(|_| value.location == Location::Unallocated(space)) {
                value.location = Location::Arena(space, placement.offsets[life]);
            }
        }
        footprint.arenas[space as usize] = placement.end;
        footprint.peak += peak;
    }
    let leaves = tables.values.iter().filter(|value| value.location == Location::Leaf);
    footprint.leaves = leaves.map(|leaf| leaf.ty.bytes()).fold(0, usize::saturating_add);
    tables.footprint = footprint;
    Ok(())
}

/// Whether `step` adds a little to a temporary that it could take over. Without that, the gradient
/// of a tensor that a loop slices would be copied once for each slice.
fn can_accumulate(tables: &Tables, step: &Step) -> bool {
    if !matches!(step.op, Op::SliceAdd { .. } | Op::IndexAdd | Op::ScatterAlong) {
        return false;
    }
    let [base, result] = [step.operands[0], step.result].map(|value| &tables.values[value]);
    matches!(base.location, Location::Unallocated(_))
        && (base.location, base.ty) == (result.location, result.ty)
        && step.operands[1..].iter().all(|&other| tables.base(other) != step.operands[0])
}

struct Offsets {
    offsets: Vec<usize>,
    end: usize,
}

/// Allocates each temporary as an allocator would. Also returns the peak of live bytes, and the
/// number of pairs that are alive together.
fn in_order_of_birth(lives: &[Life]) -> Result<(Offsets, usize, usize)> {
    let (mut arena, mut offsets) = (Arena::default(), fallible::zeroed::<usize>(lives.len())?);
    let mut alive = BinaryHeap::<Reverse<(usize, usize)>>::new();
    let (mut bytes, mut peak, mut pairs) = (0, 0, 0);
    for (index, life) in lives.iter().enumerate() {
        // An operand must stay whole until its step has finished.
        while let Some(&Reverse((_, dead))) = alive.peek().filter(|next| next.0.0 < life.first) {
            alive.pop();
            arena.release(offsets[dead], lives[dead].size);
            bytes -= lives[dead].size;
        }
        offsets[index] = arena.take(life.size)?;
        pairs += alive.len();
        alive.push(Reverse((life.last, index)));
        bytes += life.size;
        peak = peak.max(bytes);
    }
    Ok((Offsets { offsets, end: arena.end }, peak, pairs))
}

/// Allocates each temporary, the largest first, as low as those that are alive with it allow. Small
/// ones then fill the holes between large ones, instead of pinning them open.
fn largest_first(lives: &[Life]) -> Result<Offsets> {
    let rank = |index: usize| (Reverse(lives[index].size), index);
    // Pairs that are alive together: the one that is placed later, and the other.
    let mut pairs = Vec::new();
    for (index, life) in lives.iter().enumerate() {
        for other in (index + 1..lives.len()).take_while(|&other| lives[other].first <= life.last) {
            let (a, b) = (rank(index), rank(other));
            fallible::push(&mut pairs, (a.max(b), a.min(b).1))?;
        }
    }
    pairs.sort_unstable_by_key(|&(later, _)| later);

    let mut offsets = fallible::zeroed::<usize>(lives.len())?;
    for neighbours in pairs.chunk_by_mut(|a, b| a.0 == b.0) {
        let ((Reverse(size), index), mut offset) = (neighbours[0].0, 0usize);
        neighbours.sort_unstable_by_key(|&(_, other)| offsets[other]);
        for &(_, other) in &*neighbours {
            if offset.saturating_add(size) > offsets[other] {
                offset = offset.max(offsets[other].saturating_add(lives[other].size));
            }
        }
        offsets[index] = offset;
    }
    let ends = lives.iter().zip(&offsets).map(|(life, offset)| offset.saturating_add(life.size));
    Ok(Offsets { end: ends.max().unwrap_or(0), offsets })
}

/// A best-fit allocator of offsets, with its gaps indexed both ways to stay O(log n).
#[derive(Default)]
struct Arena {
    end: usize,
    /// All is free from here to the end. That gap changes most often, so it is in neither index.
    top: usize,
    by_offset: BTreeMap<usize, usize>,
    by_size: BTreeSet<(usize, usize)>,
}

impl Arena {
    fn take(&mut self, size: usize) -> Result<usize> {
        let (best, last) = (self.by_size.range((size, 0)..).next(), self.end - self.top);
        if let Some(&(gap, offset)) = best.filter(|best| best.0 <= last || last < size) {
            self.close_gap(offset);
            self.open_gap(offset + size, gap - size);
            return Ok(offset);
        }
        let offset = self.top;
        self.top = (offset.checked_add(size))
            .filter(|&end| end <= isize::MAX as usize)
            .ok_or_else(|| error!(Memory, "the temporaries of this graph exceed any memory"))?;
        self.end = self.end.max(self.top);
        Ok(offset)
    }

    fn release(&mut self, offset: usize, size: usize) {
        let start = self.close_gap_before(offset);
        if offset + size == self.top {
            self.top = start;
            return;
        }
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
        let Some(size) = self.by_offset.remove(&offset) else { return 0 };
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
