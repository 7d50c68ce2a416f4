//! The memory of one run.

use std::ops::Range;
use std::sync::Arc;

use super::memory::{Array, BufferType, Constant, Memory};
use super::step_memory::Spans;
use crate::error::{Result, error};
use crate::plan::{Extent, Space, Tables, ValueId};

pub type Slots = [Option<Arc<dyn Memory>>];

/// Where a leaf or a pinned value is.
#[derive(Clone)]
pub enum Address {
    /// In one of the session's slots, from this byte.
    Slot {
        slot: usize,
        offset: usize,
    },
    Constant(Constant),
}

#[derive(Clone, Copy)]
pub enum Slot {
    Session(usize),
    /// The memory of this value, which is a constant.
    Constant(ValueId),
    /// One of the [`Arenas`].
    Arena(usize),
}

/// The memory that holds nothing between runs: an arena for each [`Space`], the kernels' scratch,
/// and room for plain copies of the packed operands of one step.
pub type Arenas = [Option<Arc<dyn Memory>>; 4];
const HOST: usize = Space::Host as usize;
pub const SCRATCH: usize = 2;
pub const UNPACKED: usize = 3;

/// An arena holds nothing between runs, so the old one can go before the new one comes.
pub fn grow(arena: &mut Option<Arc<dyn Memory>>, bytes: usize, of: &BufferType) -> Result<()> {
    arena.take_if(|memory| memory.size() < bytes);
    if arena.is_none() {
        *arena = Some(of.unwritten(bytes)?);
    }
    Ok(())
}

pub fn size_of_all(slots: &Slots) -> usize {
    slots.iter().flatten().map(|memory| memory.size()).sum()
}

/// The memory behind every value of a plan, lent to its [`Program`](super::Program) for one run.
pub struct Bindings<'a> {
    pub(crate) tables: &'a Tables,
    /// By value.
    pub(crate) addresses: &'a [Address],
    pub(crate) slots: &'a mut Slots,
    pub(crate) arenas: &'a mut Arenas,
    /// The result of the step at hand, so that an error can name it.
    pub(crate) busy_with: Option<ValueId>,
    pub(super) spans: Spans,
}

impl<'a> Bindings<'a> {
    #[inline(always)]
    pub(crate) fn new(
        tables: &'a Tables,
        addresses: &'a [Address],
        slots: &'a mut Slots,
        arenas: &'a mut Arenas,
    ) -> Self {
        Self { tables, addresses, slots, arenas, busy_with: None, spans: Spans::default() }
    }

    /// The entry of the graph key whose step has failed, if it was a step that did.
    pub(crate) fn culprit(&self) -> Option<ValueId> {
        self.busy_with.map(|value| self.tables.values[value].origin)
    }

    /// Makes the program's error, if it gives one, name the op whose result is `value`.
    pub fn blame(&mut self, value: ValueId) {
        self.busy_with = Some(value);
    }

    /// The memory that holds `value`, and the byte at which its first element lies.
    pub fn memory(&self, value: ValueId) -> Result<(&dyn Memory, usize)> {
        let (slot, range) = self.locate(value)?;
        Ok((self.slot(slot)?, range.start))
    }

    /// As [`memory`](Self::memory), for a step's result, or any of its targets.
    pub fn memory_mut(&mut self, value: ValueId) -> Result<(&mut dyn Memory, usize)> {
        let (slot, range) = self.locate(value)?;
        Ok((self.slot_mut(slot)?, range.start))
    }

    /// A copy of `value` on the host, in row-major order.
    pub fn get(&self, value: ValueId) -> Result<Array> {
        let layout = self.tables.layout(value);
        if let Extent::Constant(bits, len) = self.tables.extent(value) {
            return Array::filled_by(layout.ty, |to| {
                layout.gather(&bits.to_ne_bytes()[..len], to);
                Ok(())
            });
        }
        let (memory, start) = self.memory(value)?;
        Array::filled_by(layout.ty, |bytes| memory.gather((start, &layout), 0, bytes))
    }

    /// Stores `array` as `value`, a step's result.
    pub fn set(&mut self, value: ValueId, array: &Array) -> Result<()> {
        let layout = self.tables.layout(value);
        array.ty().check_is(layout.ty)?;
        let (memory, start) = self.memory_mut(value)?;
        array.with_bytes(|bytes| memory.scatter((start, &layout), 0, bytes))?
    }

    /// Copies the whole of one value to another, where one of them is in the host's arena.
    pub(crate) fn transfer(&mut self, from: ValueId, to: ValueId) -> Result<()> {
        let ((source, read), (target, written)) = (self.locate(from)?, self.locate(to)?);
        if read.is_empty() {
            return Ok(());
        }
        // Taken out for the moment, so that both ends can be borrowed.
        let mut arena = self.arenas[HOST].take();
        let copied = (|| {
            let host = arena.as_mut().and_then(Arc::get_mut).and_then(|arena| arena.host_mut());
            let host = host.ok_or_else(unbound)?.bytes_mut()?;
            match source {
                Slot::Arena(HOST) => self.slot_mut(target)?.set(written.start, &host[read]),
                _ => self.slot(source)?.get(read.start, &mut host[written]),
            }
        })();
        self.arenas[HOST] = arena;
        copied
    }

    /// The slot of `value`, and the bytes from its first element to its last.
    pub(crate) fn locate(&self, value: ValueId) -> Result<(Slot, Range<usize>)> {
        self.tables.values.get(value).ok_or_else(unbound)?;
        self.resolve(&self.tables.extent(value))
    }

    #[inline(always)]
    pub(crate) fn resolve(&self, extent: &Extent) -> Result<(Slot, Range<usize>)> {
        match extent {
            Extent::Stored(base, range) => Ok(match self.addresses[*base] {
                Address::Slot { slot, offset } => {
                    (Slot::Session(slot), offset + range.start..offset + range.end)
                }
                Address::Constant(_) => (Slot::Constant(*base), range.clone()),
            }),
            Extent::Arena(space, range) => Ok((Slot::Arena(*space as usize), range.clone())),
            Extent::Constant(..) | Extent::None => Err(unbound()),
        }
    }

    pub(crate) fn slot(&self, slot: Slot) -> Result<&(dyn Memory + 'static)> {
        let memory = match slot {
            Slot::Session(index) => &self.slots[index],
            Slot::Constant(value) => return Ok(self.constant(value)?.memory()),
            Slot::Arena(index) => &self.arenas[index],
        };
        memory.as_deref().ok_or_else(unbound)
    }

    pub(super) fn constant(&self, value: ValueId) -> Result<&'a Constant> {
        match &self.addresses[value] {
            Address::Constant(constant) => Ok(constant),
            Address::Slot { .. } => Err(unbound()),
        }
    }

    /// It fails for memory that an array, or another session, is reading.
    pub(crate) fn slot_mut(&mut self, slot: Slot) -> Result<&mut (dyn Memory + 'static)> {
        let memory = match slot {
            Slot::Session(index) => &mut self.slots[index],
            Slot::Constant(_) => return Err(unbound()),
            Slot::Arena(index) => &mut self.arenas[index],
        };
        memory.as_mut().and_then(Arc::get_mut).ok_or_else(unbound)
    }
}

#[cold]
fn unbound() -> crate::Error {
    error!(Internal, "a back end asked for memory that is not its step's")
}
