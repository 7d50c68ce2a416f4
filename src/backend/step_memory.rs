//! The operands and results of one step as slices, for a back end on the host.
//!
//! The borrow checker cannot see that a plan keeps a step's results apart from its operands, so
//! that is checked here, on the addresses. A fault in the planner is then an error, not a race.
#![allow(unsafe_code)]

use std::borrow::Borrow;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::ptr;
use std::sync::Arc;

use arrayvec::ArrayVec;

use super::bindings::{Bindings, Slot, UNPACKED};
use super::memory::{BufferType, Packing, Preference};
use crate::error::{Result, ensure, error};
use crate::plan::{Extent, Indices, MAX_INPUTS, MAX_STAGES, Step};

const MAX_RESULTS: usize = 1 + MAX_STAGES;
const MAX_READS: usize = MAX_INPUTS * MAX_RESULTS;

/// All the memory that one step may touch. Each slice is the span of a value's layout, and is
/// aligned for its type. Indices have been checked.
#[non_exhaustive]
pub struct StepMemory<'a> {
    /// In the order of [`Step::reads`]. The targets of an op that works in place are empty here,
    /// and so is the first operand of a step that accumulates.
    pub reads: &'a [&'a [u8]],
    /// For each of the first two operands, the form that its bytes are in, unless they are plain.
    pub packings: [Option<&'a dyn Packing>; 2],
    /// In the order of [`Step::writes`]; `None` for a value that is not stored.
    pub results: &'a mut [Option<&'a mut [u8]>],
    /// At least what the program asked for, on a cache line, with unspecified contents.
    pub scratch: &'a mut [u8],
}

impl<'a> StepMemory<'a> {
    /// The result of a step that has no stages.
    pub fn take_result(&mut self) -> &'a mut [u8] {
        self.results[0].take().expect("a step stores its last result")
    }
}

impl Bindings<'_> {
    /// For a back end on the host: shows `kernel` the memory of `step`, without a copy. A packed
    /// operand comes as it is if its `preference` accepts that, and otherwise as a plain copy.
    #[inline(always)]
    pub fn with_step<R, P: Borrow<Preference>>(
        &mut self,
        step: &Step,
        preference: impl Fn(usize) -> P,
        kernel: impl FnOnce(StepMemory) -> R,
    ) -> Result<R> {
        let tables = self.tables;
        if !step.committed {
            crate::process::interrupt::check()?;
        }
        self.busy_with = Some(step.result);

        let writable = |slot: Slot, range: Option<Range<usize>>, this: &mut Self| {
            let all =
                this.slot_mut(slot)?.host_mut().ok_or_else(not_host)?.pages_mut().pointer_mut()?;
            Ok::<_, crate::Error>(range.map_or(all, |range| part(all, range).cast_mut()))
        };
        let scratch = writable(Slot::Scratch, None, self)?;
        let mut results = ArrayVec::<Option<*mut [u8]>, MAX_RESULTS>::new();
        let [first, middle, end] = step.extents;
        for extent in &tables.extents[first..middle] {
            results.push(match extent {
                Extent::None => None,
                _ => {
                    let (slot, range) = self.resolve(extent)?;
                    Some(writable(slot, Some(range), self)?)
                }
            });
        }

        let mut reads = ArrayVec::<*const [u8], MAX_READS>::new();
        let (mut packings, mut to_unpack) = ([None; 2], ArrayVec::<_, MAX_READS>::new());
        for (position, extent) in tables.extents[middle..end].iter().enumerate() {
            let (slot, range) = match extent {
                Extent::None => {
                    reads.push(bytemuck::cast_slice::<u32, u8>(&[]));
                    continue;
                }
                Extent::Constant(bits, len) => {
                    reads.push(&bytemuck::bytes_of(bits)[..*len]);
                    continue;
                }
                _ => self.resolve(extent)?,
            };
            let memory = self.slot(slot)?.host().ok_or_else(not_host)?;
            if range.is_empty() {
                reads.push(part(memory.pages().pointer(), 0..0));
            } else if memory.is_plain(&range) {
                reads.push(part(memory.pages().pointer(), range));
            } else if let Some((packing, bytes)) = memory.packed(&range)
                && position < packings.len().min(step.operands.len())
                && preference(position).borrow().accepts(packing)
            {
                packings[position] = Some(ptr::from_ref(packing));
                reads.push(bytes);
            } else {
                to_unpack.push(position);
                reads.push(&[]);
            }
        }
        if !to_unpack.is_empty() {
            self.unpack(&to_unpack, &tables.extents[middle..end], &mut reads)?;
        }

        for (position, span) in results.iter().enumerate() {
            let earlier = results[..position].iter().flatten().map(|span| span.cast_const());
            let mut others = reads.iter().copied().chain(earlier);
            let clash = span.is_some_and(|span| others.any(|other| overlap(span, other)));
            ensure!(!clash, Internal, "a result overlaps another value of its step");
        }

        // They have nothing to drop, and so may be borrowed for as long as what they hold.
        let mut operands = ManuallyDrop::new(ArrayVec::<_, MAX_READS>::new());
        let mut targets = ManuallyDrop::new(ArrayVec::<_, MAX_RESULTS>::new());
        // SAFETY: every span lies in memory that is lent for as long as `self` is borrowed. The
        // written ones are in memory that nothing else shares, and overlap no other span.
        let (scratch, packings) = unsafe {
            reads.iter().for_each(|&span| operands.push(&*span));
            results.iter().for_each(|span| targets.push(span.map(|span| &mut *span)));
            (&mut *scratch, packings.map(|packing| packing.map(|packing| &*packing)))
        };
        if let Some(indices) = Indices::of_step(tables, step) {
            indices.check(bytemuck::cast_slice(operands[indices.operand]), 0)?;
        }
        Ok(kernel(StepMemory { reads: &operands, packings, results: &mut targets, scratch }))
    }

    /// [`with_step`](Self::with_step), for a kernel that takes plain operands and has one result.
    /// Each slice is the [span](crate::backend::Layout::span) of its layout, and indices have
    /// been checked. The target of an op that works in place comes as the result only.
    pub fn with_host<R>(
        &mut self,
        step: &Step,
        kernel: impl FnOnce(&[&[u8]], &mut [u8]) -> R,
    ) -> Result<R> {
        let name = step.op.name();
        ensure!(step.op.targets() < 2, Backend, "{name} has several targets; use memory_mut");
        self.with_step(
            step,
            |_| Preference::Plain,
            |mut memory| kernel(memory.reads, memory.take_result()),
        )
    }

    /// Points the `reads` at some `positions` at plain copies of their `extents`.
    #[cold]
    fn unpack(
        &mut self,
        positions: &[usize],
        extents: &[Extent],
        reads: &mut [*const [u8]],
    ) -> Result<()> {
        let room = |range: &Range<usize>| range.len().next_multiple_of(64);
        let rooms = positions.iter().map(|&at| Ok(room(&self.resolve(&extents[at])?.1)));
        let size = rooms.sum::<Result<_>>()?;
        let mut copies = match self.arenas[UNPACKED].take().filter(|old| old.size() >= size) {
            Some(memory) => memory,
            None => BufferType::host().cached(size)?,
        };
        let host = Arc::get_mut(&mut copies).and_then(|memory| memory.host_mut());
        let mut rest = host.ok_or_else(not_host)?.pages_mut().bytes_mut()?;
        for &position in positions {
            let (slot, range) = self.resolve(&extents[position])?;
            let own;
            (own, rest) = rest.split_at_mut(room(&range));
            self.slot(slot)?.get(range.start, &mut own[..range.len()])?;
            reads[position] = &own[..range.len()];
        }
        self.arenas[UNPACKED] = Some(copies);
        Ok(())
    }
}

#[cold]
fn not_host() -> crate::Error {
    error!(Backend, "this memory is not the host's; use get and set")
}

fn part(all: *const [u8], range: Range<usize>) -> *const [u8] {
    assert!(range.start <= range.end && range.end <= all.len());
    ptr::slice_from_raw_parts(all.cast::<u8>().wrapping_add(range.start), range.len())
}

fn overlap(a: *const [u8], b: *const [u8]) -> bool {
    a.addr().max(b.addr()) < (a.addr() + a.len()).min(b.addr() + b.len())
}
