//! Turns the places of one step into slices.
//!
//! The borrow checker cannot see that a plan keeps a step's results apart from its operands, so
//! that is checked here, on the addresses. A fault in the planner is then an error, not a race.
#![allow(unsafe_code)]

use std::ptr;

use arrayvec::ArrayVec;

use super::InHostMemory;
use crate::backend::Bindings;
use crate::error::{Result, ensure, error};
use crate::graph::MAX_OPERANDS;
use crate::plan::{MAX_STAGES, Place, Plan, Step};

const MAX_READS: usize = MAX_OPERANDS + MAX_STAGES;
const MAX_RESULTS: usize = 1 + MAX_STAGES;

/// All the memory that one step may touch.
pub struct StepMemory<'a> {
    /// In the order of [`Step::reads`].
    pub reads: ArrayVec<&'a [u8], MAX_READS>,
    /// In the order of [`Step::results`]; `None` for a value that is not stored.
    pub results: ArrayVec<Option<&'a mut [u8]>, MAX_RESULTS>,
    /// The arena beyond the plan's temporaries.
    pub scratch: &'a mut [u8],
}

pub fn step_memory<'a, B: InHostMemory>(
    plan: &Plan,
    step: &Step,
    bindings: &'a mut Bindings,
) -> Result<StepMemory<'a>> {
    let arena = bindings.arena::<B>()?.memory_mut().bytes_mut();
    let (temporaries, scratch) = arena.split_at_mut(plan.arena_bytes);
    let (temporaries, scratch): (*mut [u8], *mut [u8]) = (temporaries, scratch);
    let in_arena = |offset: usize, value: usize| {
        let bytes = plan.values[value].ty.bytes();
        assert!(offset + bytes <= temporaries.len());
        ptr::slice_from_raw_parts_mut(temporaries.cast::<u8>().wrapping_add(offset), bytes)
    };

    let mut reads = ArrayVec::<*const [u8], MAX_READS>::new();
    for value in step.reads() {
        reads.push(match plan.values[value].place {
            Place::Leaf | Place::Pinned => bindings.buffer::<B>(value)?.memory().bytes(),
            Place::Arena(offset) => in_arena(offset, value),
            Place::Fused => return Err(error!(Internal, "value {value} is read but not stored")),
        });
    }

    let mut results = ArrayVec::<Option<*mut [u8]>, MAX_RESULTS>::new();
    for value in step.results() {
        let span: Option<*mut [u8]> = match plan.values[value].place {
            Place::Leaf | Place::Pinned => {
                Some(bindings.buffer_mut::<B>(value)?.memory_mut().bytes_mut())
            }
            Place::Arena(offset) => Some(in_arena(offset, value)),
            Place::Fused => None,
        };
        let written = results.iter().flatten().map(|span| span.cast_const());
        let mut others = reads.iter().copied().chain(written);
        let clash = span.is_some_and(|span| others.any(|other| overlap(span, other)));
        ensure!(!clash, Internal, "value {value} overlaps one in its step");
        results.push(span);
    }

    // SAFETY: every span lies in a buffer that `bindings` lends exclusively for 'a. The written
    // ones were checked to overlap no other, and the scratch was split from the temporaries.
    unsafe {
        Ok(StepMemory {
            reads: reads.into_iter().map(|span| &*span).collect(),
            results: results.into_iter().map(|s| s.map(|s| &mut *s)).collect(),
            scratch: &mut *scratch,
        })
    }
}

fn overlap(a: *const [u8], b: *const [u8]) -> bool {
    a.addr().max(b.addr()) < (a.addr() + a.len()).min(b.addr() + b.len())
}
