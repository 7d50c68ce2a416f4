//! Lends a session's memory to a plan, with shared storage locked and leaves laid out to suit it.

use std::ops::Range;
use std::sync::Arc;

use super::route::Route;
use super::store::{State, Store};
use crate::backend::Bindings;
use crate::backend::bindings::Slot;
use crate::backend::buffer_type::BufferType;
use crate::backend::executable::Executable;
use crate::backend::host::Preference;
use crate::backend::storage::{Access, duplicate};
use crate::error::Result;
use crate::process::StandardFloats;

impl Store {
    /// The plan must have been [provided](Self::provide) for.
    pub fn lend<R>(
        &mut self,
        route: &Route,
        executable: &mut Executable,
        run: impl FnOnce(&mut Executable, &mut Bindings) -> Result<R>,
    ) -> Result<R> {
        let (plan, _floats) = (executable.plan.clone(), StandardFloats::enter());
        let bindings = Bindings {
            tables: plan.tables(),
            addresses: &route.addresses,
            slots: &mut self.slots,
            arenas: &mut self.reserve.arenas,
            busy_with: None,
        };
        let mut lent =
            Lent { route, buffer_type: &self.buffer_type, states: &self.states, bindings };

        lent.lock(Access::Read)?;
        if executable.layouts.iter().any(|(value, wanted)| lent.misfit(*value, wanted).is_some()) {
            lent.unlock();
            lent.lock(Access::Arrange)?;
            executable
                .layouts
                .iter()
                .try_for_each(|(value, wanted)| lent.arrange(*value, wanted))?;
        }
        run(executable, &mut lent.bindings)
    }
}

/// Gives the storage back even if a back end panics.
struct Lent<'a> {
    route: &'a Route,
    buffer_type: &'a BufferType,
    states: &'a [State],
    bindings: Bindings<'a>,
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

    /// Where a leaf is, if it is not laid out as `wanted`.
    fn misfit(&self, value: usize, wanted: &Preference) -> Option<(usize, Range<usize>)> {
        let Ok((Slot::Session(slot), range)) = self.bindings.locate(value) else { return None };
        let host = self.bindings.slots[slot].as_deref()?.host()?;
        let fits = matches!(self.states[slot], State::Borrowed) || host.is_arranged(&range, wanted);
        (!fits).then_some((slot, range))
    }

    fn arrange(&mut self, value: usize, wanted: &Preference) -> Result<()> {
        let Some((slot, range)) = self.misfit(value, wanted) else { return Ok(()) };
        // A snapshot of an array must keep its bytes as they are.
        if let Some(shared) =
            self.bindings.slots[slot].as_mut().filter(|m| Arc::strong_count(m) > 1)
        {
            *shared = duplicate(&**shared, 0..range.end, self.buffer_type)?;
        }
        let host = self.bindings.slot_mut(Slot::Session(slot))?.host_mut();
        host.map_or(Ok(()), |host| host.arrange(range, wanted))
    }
}

impl Drop for Lent<'_> {
    fn drop(&mut self) {
        self.unlock();
    }
}
