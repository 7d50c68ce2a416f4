//! Turns the places of one step into slices.
//!
//! The borrow checker cannot see that a plan keeps a step's results apart from its operands, so
//! that is checked here, on the addresses. A fault in the planner is then an error, not a race.
#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::ops::Range;
use std::ptr;

use arrayvec::ArrayVec;

use super::Packing;
use crate::backend::Bindings;
use crate::backend::bindings::Slot;
use crate::error::{Result, ensure, error};
use crate::plan::{Indices, MAX_INPUTS, MAX_STAGES, Place, Step};

const MAX_RESULTS: usize = 1 + MAX_STAGES;
const MAX_READS: usize = MAX_INPUTS * MAX_RESULTS;

/// All the memory that one step may touch. Each slice is the span of a value's layout, and is
/// aligned for its type. Indices have been checked.
pub struct StepMemory<'a> {
    /// In the order of [`Step::reads`]. The targets of an op that works in place are empty here,
    /// and so is the first operand of a step that accumulates.
    pub reads: &'a [&'a [u8]],
    /// For the first two operands, the packing that the program's preference allowed, if any.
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
    /// Shows `kernel` the memory of `step`, for a back end on the host.
    #[inline(always)]
    pub(crate) fn with_frame<R>(
        &mut self,
        step: &Step,
        kernel: impl FnOnce(StepMemory) -> R,
    ) -> Result<R> {
        let tables = self.tables;
        let not_host = || error!(Backend, "this memory is not the host's; use get and set");
        if !step.committed {
            crate::process::interrupt::check()?;
        }
        self.busy_with = Some(step.result);

        let writable = |slot: Slot, range: Option<Range<usize>>, this: &mut Self| {
            let all = this.slot_mut(slot)?.host_mut().ok_or_else(not_host)?.pages.pointer_mut()?;
            Ok::<_, crate::Error>(range.map_or(all, |range| part(all, range).cast_mut()))
        };
        let scratch = writable(Slot::Scratch, None, self)?;
        let mut results = ArrayVec::<Option<*mut [u8]>, MAX_RESULTS>::new();
        for value in step.writes() {
            results.push(match tables.values[value].place {
                Place::Unplaced(_) => None,
                _ => {
                    let (slot, range) = self.locate(value)?;
                    Some(writable(slot, Some(range), self)?)
                }
            });
        }

        let mut reads = ArrayVec::<*const [u8], MAX_READS>::new();
        let mut packings = [None; 2];
        for (position, value) in step.reads().enumerate() {
            if position < step.op.targets().max(step.accumulates.into()) {
                reads.push(bytemuck::cast_slice::<u32, u8>(&[]));
                continue;
            }
            if let Place::Constant(bits) = &tables.values[tables.base(value)].place {
                reads.push(&bytemuck::bytes_of(bits)[..tables.layout(value).span()]);
                continue;
            }
            let (slot, range) = self.locate(value)?;
            let memory = self.slot(slot)?.host().ok_or_else(not_host)?;
            if let Some(packing) = packings.get_mut(position) {
                *packing = memory.packing(&range);
            }
            reads.push(part(memory.pages.pointer(), range));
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
        let scratch = unsafe {
            reads.iter().for_each(|&span| operands.push(&*span));
            results.iter().for_each(|span| targets.push(span.map(|span| &mut *span)));
            &mut *scratch
        };
        if let Some(indices) = Indices::of_step(tables, step) {
            indices.check(bytemuck::cast_slice(operands[indices.operand]), 0)?;
        }
        Ok(kernel(StepMemory { reads: &operands, packings, results: &mut targets, scratch }))
    }

    /// For a back end on the host: shows `kernel` the operands and the result of `step`, without a
    /// copy. Each slice is the [span](crate::backend::Layout::span) of its layout, and indices have
    /// been checked. The target of an op that works in place comes as the result only.
    pub fn with_host<R>(
        &mut self,
        step: &Step,
        kernel: impl FnOnce(&[&[u8]], &mut [u8]) -> R,
    ) -> Result<R> {
        let name = step.op.name();
        ensure!(step.op.targets() < 2, Backend, "{name} has several targets; use memory_mut");
        self.with_frame(step, |mut memory| kernel(memory.reads, memory.take_result()))
    }
}

fn part(all: *const [u8], range: Range<usize>) -> *const [u8] {
    assert!(range.start <= range.end && range.end <= all.len());
    ptr::slice_from_raw_parts(all.cast::<u8>().wrapping_add(range.start), range.len())
}

fn overlap(a: *const [u8], b: *const [u8]) -> bool {
    a.addr().max(b.addr()) < (a.addr() + a.len()).min(b.addr() + b.len())
}
