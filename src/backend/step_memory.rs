//! The operands and results of one step as slices, for a back end on the host.
//!
//! The borrow checker cannot see that a plan keeps a step's results apart from its operands, so
//! that is checked here, on the addresses. A fault in the planner is then an error, not a race.
#![allow(unsafe_code)]

use std::borrow::Borrow;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use arrayvec::ArrayVec;

use super::bindings::{Bindings, SCRATCH, Slot, UNPACKED};
use super::memory::{BufferType, Packing, Preference};
use crate::error::{Result, ensure, error};
use crate::plan::{Extent, Indices, MAX_INPUTS, MAX_PACKED, MAX_STAGES, Stage, Step, ValueId};
use crate::process::interrupt;

const MAX_RESULTS: usize = 1 + MAX_STAGES;
const MAX_READS: usize = MAX_INPUTS * MAX_RESULTS;

/// What stands behind a [`StepMemory`]. Each span is lent as the slice that it is laid out like.
#[derive(Default)]
pub(super) struct Spans {
    reads: ArrayVec<NonNull<[u8]>, MAX_READS>,
    results: ArrayVec<Option<NonNull<[u8]>>, MAX_RESULTS>,
    /// The arenas and the scratch, from the first step that needs each. They stay for the whole run.
    arenas: [Option<NonNull<[u8]>>; SCRATCH + 1],
}

// SAFETY: they point into memory that their `Bindings` has borrowed, and are used only through it.
unsafe impl Send for Spans {}
// SAFETY: as above, and only through `&mut`.
unsafe impl Sync for Spans {}

/// All the memory that one step may touch. Each slice is the span of a value's layout, and is
/// aligned for its type. Indices have been checked.
#[non_exhaustive]
pub struct StepMemory<'a> {
    /// In the order of [`Step::reads`]. The targets of an op that works in place are empty here,
    /// and so is the first operand of a step that accumulates.
    pub reads: &'a [&'a [u8]],
    /// For each of the first few of those, the form that its bytes are in, unless they are plain.
    pub packings: [Option<&'a dyn Packing>; MAX_PACKED],
    /// In the order of [`Step::writes`]; `None` for a value that is not stored.
    pub results: &'a mut [Option<&'a mut [u8]>],
    /// At least what the program asked for, on a cache line, with unspecified contents.
    pub scratch: &'a mut [u8],
    stages: &'a [Stage],
    busy_with: &'a mut Option<ValueId>,
}

impl<'a> StepMemory<'a> {
    /// The result of a step that has no stages.
    pub fn take_result(&mut self) -> &'a mut [u8] {
        self.results[0].take().expect("a step stores its last result")
    }

    /// Makes the kernel's error name one of the step's [stages](Step::stages), and not its first op.
    pub fn blame(&mut self, stage: usize) {
        *self.busy_with = Some(self.stages[stage].result);
    }
}

impl Bindings<'_> {
    /// For a back end on the host: the memory of `step`, without a copy. A packed operand comes as
    /// it is if its `preference` accepts that, and otherwise as a plain copy. A step of several
    /// [passes](Step::passes) has memory only for each of those.
    #[inline(always)]
    pub fn step_memory<'s, P: Borrow<Preference>>(
        &'s mut self,
        step: &'s Step,
        preference: impl Fn(usize) -> P,
    ) -> Result<StepMemory<'s>> {
        if !step.committed {
            interrupt::check()?;
        }
        self.busy_with = Some(step.result);
        ensure!(step.passes.is_empty(), Backend, "this step has several passes; run each in turn");
        let ([first, middle, end], tables) = (step.extents, self.tables);

        self.spans.results.clear();
        for extent in &tables.extents[first..middle] {
            let span = match extent {
                Extent::None => None,
                _ => Some(
                    self.resolve(extent)
                        .and_then(|(slot, at)| Ok(part(self.writable(slot)?, at)))?,
                ),
            };
            self.spans.results.push(span);
        }

        self.spans.reads.clear();
        let (mut packings, mut to_unpack) = ([None; MAX_PACKED], ArrayVec::<_, MAX_READS>::new());
        for (position, extent) in tables.extents[middle..end].iter().enumerate() {
            let accepts = |packing: &dyn Packing| {
                position < step.packable() && preference(position).borrow().accepts(packing)
            };
            let Some((span, packing)) = self.readable(extent, accepts)? else {
                to_unpack.push(position);
                self.spans.reads.push(nothing());
                continue;
            };
            self.spans.reads.push(span);
            packings.get_mut(position).into_iter().for_each(|own| *own = packing);
        }
        if !to_unpack.is_empty() {
            self.unpack(&to_unpack, &tables.extents[middle..end])?;
        }

        let mut scratch = self.writable(Slot::Arena(SCRATCH))?;
        let Spans { reads, results, .. } = &mut self.spans;
        for (position, span) in results.iter().enumerate() {
            let mut others = reads.iter().chain(results[..position].iter().flatten());
            let clash = span.is_some_and(|span| others.any(|&other| overlap(span, other)));
            ensure!(!clash, Internal, "a result overlaps another value of its step");
        }
        // SAFETY: every span lies in memory that is lent for as long as `self` is borrowed. The
        // written ones are in memory that nothing else shares, and overlap no other span.
        let memory = unsafe {
            StepMemory {
                reads: &*(ptr::from_ref(&reads[..]) as *const [&[u8]]),
                packings: packings.map(|packing| packing.map(|packing| packing.as_ref())),
                results: &mut *(ptr::from_mut(&mut results[..]) as *mut [Option<&mut [u8]>]),
                scratch: scratch.as_mut(),
                stages: &step.stages,
                busy_with: &mut self.busy_with,
            }
        };
        if let Some(indices) = Indices::of_step(tables, step) {
            indices.check(bytemuck::cast_slice(memory.reads[indices.operand]), 0)?;
        }
        Ok(memory)
    }

    /// [`step_memory`](Self::step_memory), for a kernel that takes plain operands and has one result.
    /// Each slice is the [span](crate::backend::Layout::span) of its layout, and indices have
    /// been checked. The target of an op that works in place comes as the result only.
    pub fn with_host<R>(
        &mut self,
        step: &Step,
        kernel: impl FnOnce(&[&[u8]], &mut [u8]) -> R,
    ) -> Result<R> {
        let name = step.op.name();
        ensure!(step.op.targets() < 2, Backend, "{name} has several targets; use memory_mut");
        let mut memory = self.step_memory(step, |_| Preference::Plain)?;
        Ok(kernel(memory.reads, memory.take_result()))
    }

    /// All the bytes of `slot`, which nothing else shares.
    #[inline(always)]
    fn writable(&mut self, slot: Slot) -> Result<NonNull<[u8]>> {
        let Slot::Arena(arena) = slot else { return self.look_up(slot) };
        if let Some(all) = self.spans.arenas[arena] {
            return Ok(all);
        }
        self.look_up(slot).inspect(|&all| self.spans.arenas[arena] = Some(all))
    }

    fn look_up(&mut self, slot: Slot) -> Result<NonNull<[u8]>> {
        self.slot_mut(slot)?.host_mut().ok_or_else(not_host)?.pointer_mut()
    }

    /// The bytes of `extent` and their form, unless that is one which the kernel never `accepts`.
    #[inline(always)]
    fn readable(
        &mut self,
        extent: &Extent,
        accepts: impl Fn(&dyn Packing) -> bool,
    ) -> Result<Option<(NonNull<[u8]>, Form)>> {
        let (slot, range) = match extent {
            Extent::None => return Ok(Some((nothing(), None))),
            Extent::Constant(bits, len) => {
                return Ok(Some((bytemuck::bytes_of(bits)[..*len].into(), None)));
            }
            _ => self.resolve(extent)?,
        };
        let (plain, packed) = match slot {
            _ if range.is_empty() => (Some(nothing()), None),
            Slot::Arena(_) => (Some(part(self.writable(slot)?, range)), None),
            Slot::Constant(value) => {
                let constant = self.constant(value)?;
                (constant.plain(range.clone()).map(NonNull::from), constant.packed(&range))
            }
            Slot::Session(_) => match self.slot(slot)?.host().ok_or_else(not_host)? {
                host if host.is_plain(&range) => (Some(part(host.pointer(), range)), None),
                host => (None, host.packed(&range).map(|(packing, bytes)| (&**packing, bytes))),
            },
        };
        let packed = packed.filter(|(packing, _)| accepts(*packing));
        let packed = packed.map(|(packing, bytes)| (bytes.into(), Some(packing.into())));
        Ok(plain.map(|bytes| (bytes, None)).or(packed))
    }

    /// Points the reads at some `positions` at plain copies of their `extents`.
    #[cold]
    fn unpack(&mut self, positions: &[usize], extents: &[Extent]) -> Result<()> {
        let room = |range: &Range<usize>| range.len().next_multiple_of(64);
        let rooms = positions.iter().map(|&at| Ok(room(&self.resolve(&extents[at])?.1)));
        let size = rooms.sum::<Result<_>>()?;
        let mut copies = match self.arenas[UNPACKED].take().filter(|old| old.size() >= size) {
            Some(memory) => memory,
            None => BufferType::host().cached(size)?,
        };
        let host = Arc::get_mut(&mut copies).and_then(|memory| memory.host_mut());
        let mut rest = host.ok_or_else(not_host)?.bytes_mut()?;
        for &position in positions {
            let (slot, range) = self.resolve(&extents[position])?;
            let own;
            (own, rest) = rest.split_at_mut(room(&range));
            self.slot(slot)?.get(range.start, &mut own[..range.len()])?;
            self.spans.reads[position] = own[..range.len()].into();
        }
        self.arenas[UNPACKED] = Some(copies);
        Ok(())
    }
}

/// How some bytes are packed, unless they are plain.
type Form = Option<NonNull<dyn Packing>>;

#[cold]
fn not_host() -> crate::Error {
    error!(Backend, "this memory is not the host's; use get and set")
}

/// No bytes, aligned for any type.
fn nothing() -> NonNull<[u8]> {
    bytemuck::cast_slice::<u128, u8>(&[]).into()
}

fn part(all: NonNull<[u8]>, range: Range<usize>) -> NonNull<[u8]> {
    assert!(range.start <= range.end && range.end <= all.len());
    // SAFETY: it is within `all`.
    NonNull::slice_from_raw_parts(unsafe { all.cast::<u8>().add(range.start) }, range.len())
}

fn overlap(a: NonNull<[u8]>, b: NonNull<[u8]>) -> bool {
    let (first, second) = (a.addr().get(), b.addr().get());
    first.max(second) < (first + a.len()).min(second + b.len())
}
