//! Lends a session's memory to a plan, with shared storage locked and leaves laid out to suit it.

use std::ops::Range;
use std::sync::Arc;

use super::reserve::grow;
use super::route::Route;
use super::store::{State, Store};
use crate::backend::Bindings;
use crate::backend::bindings::{SCRATCH, Slot};
use crate::backend::buffer_type::BufferType;
use crate::backend::executable::{Executable, Wish};
use crate::backend::storage::Access;
use crate::error::{Result, error};
use crate::process::StandardFloats;

impl Store {
    /// The plan must have been [provided](Self::provide) for.
    pub fn lend<R>(
        &mut self,
        route: &Route,
        executable: &mut Executable,
        run: impl FnOnce(&mut Executable, &mut Bindings) -> Result<R>,
    ) -> Result<R> {
        let _floats = StandardFloats::enter();
        let bindings = Bindings {
            tables: route.plan.tables(),
            addresses: &route.addresses,
            slots: &mut self.slots,
            arenas: &mut self.reserve.arenas,
            busy_with: None,
        };
        let (buffer_type, states) = (&self.buffer_type, &self.states);
        let mut lent =
            Lent { route, buffer_type, states, slot_bytes: &mut self.slot_bytes, bindings };

        lent.lock(Access::Read)?;
        let scratch_bytes = match lent.scratch_if_arranged(&executable.wishes) {
            Some(bytes) => bytes,
            None => {
                lent.unlock();
                lent.lock(Access::Arrange)?;
                executable.wishes.iter().try_for_each(|wish| lent.arrange(wish))?;
                let bytes = lent.scratch_if_arranged(&executable.wishes);
                bytes.ok_or_else(|| error!(Internal, "a leaf could not be laid out"))?
            }
        };
        grow(&mut lent.bindings.arenas[SCRATCH], scratch_bytes, &BufferType::host())?;
        run(executable, &mut lent.bindings)
    }
}

/// Gives the storage back even if a back end panics.
struct Lent<'a> {
    route: &'a Route,
    buffer_type: &'a BufferType,
    states: &'a [State],
    slot_bytes: &'a mut usize,
    bindings: Bindings<'a>,
}

/// How a leaf stands to the plan's wish.
enum Found {
    Packed,
    Plain,
    /// It has to be laid out anew, at these bytes of this slot.
    Misfit(usize, Range<usize>),
}

impl Lent<'_> {
    /// Locks what the plan writes for writing, and the rest for `access`.
    fn lock(&mut self, access: Access) -> Result<()> {
        for loan in &self.route.loans {
            let access = if loan.written { Access::Write } else { access };
            self.bindings.slots[loan.slot] =
                Some(loan.storage.lend(Some(self.buffer_type), access)?.1);
        }
        Ok(())
    }

    fn unlock(&mut self) {
        for loan in &self.route.loans {
            if let Some(memory) = self.bindings.slots[loan.slot].take() {
                loan.storage.take_back((self.buffer_type.clone(), memory));
            }
        }
    }

    /// The scratch that unpacked leaves need, unless some leaf has yet to be laid out.
    fn scratch_if_arranged(&self, wishes: &[Wish]) -> Option<usize> {
        wishes.iter().try_fold(0, |bytes, wish| match self.examine(wish) {
            Found::Packed => Some(bytes),
            Found::Plain => Some(bytes.max(wish.scratch_if_plain)),
            Found::Misfit(..) => None,
        })
    }

    fn examine(&self, wish: &Wish) -> Found {
        let Ok((Slot::Session(slot), range)) = self.bindings.locate(wish.value) else {
            return Found::Plain;
        };
        match self.bindings.slots[slot].as_deref().and_then(|memory| memory.host()) {
            _ if matches!(self.states[slot], State::Borrowed) => Found::Plain,
            Some(host) if !host.is_arranged(&range, &wish.layout) => Found::Misfit(slot, range),
            Some(host) if host.packing(&range).is_some() => Found::Packed,
            _ => Found::Plain,
        }
    }

    fn arrange(&mut self, wish: &Wish) -> Result<()> {
        let Found::Misfit(slot, range) = self.examine(wish) else { return Ok(()) };
        // A snapshot of an array must keep its bytes as they are.
        if let Some(shared) =
            self.bindings.slots[slot].as_mut().filter(|m| Arc::strong_count(m) > 1)
        {
            let own = shared.duplicate(0..range.end, self.buffer_type)?;
            if !matches!(self.states[slot], State::Placed(_)) {
                *self.slot_bytes = *self.slot_bytes - shared.size() + own.size();
            }
            *shared = own;
        }
        let host = self.bindings.slot_mut(Slot::Session(slot))?.host_mut();
        host.map_or(Ok(()), |host| host.arrange(range, &wish.layout))
    }
}

impl Drop for Lent<'_> {
    fn drop(&mut self) {
        self.unlock();
    }
}
