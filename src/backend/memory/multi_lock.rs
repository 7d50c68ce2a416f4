//! Reading or writing several arrays at one moment, so that no plan runs in between.

use std::collections::BTreeMap;

use super::{Access, Array, Buffer, BufferGuard, Bytes};
use crate::error::Result;
use crate::process::Reservation;

/// Locked buffers, by their ids.
pub type Locks = BTreeMap<usize, BufferGuard>;

/// A [snapshot](Array::snapshot) of each.
pub fn snapshots(arrays: &[&Array]) -> Result<Vec<Array>> {
    let _memory = Reservation::for_items(arrays.len(), "to read the arrays")?;
    let locks = lock(arrays.iter().map(|array| &array.buffer), Access::Read)?;
    arrays.iter().map(|array| array.snapshot_in(&locks)).collect()
}

/// Overwrites each array with bytes of its size. All the waiting and allocating comes first.
pub fn assign(values: &[(&Array, Bytes)]) -> Result<()> {
    let _memory = Reservation::for_items(values.len(), "to write the arrays")?;
    values.iter().try_for_each(|(array, _)| array.check_writable())?;
    let mut locks = lock(values.iter().map(|(array, _)| &array.buffer), Access::Write)?;
    values.iter().try_for_each(|(array, bytes)| array.assign_in(&mut locks, bytes))
}

/// Each buffer once, and in the order in which plans lock them.
pub fn lock<'a>(buffers: impl Iterator<Item = &'a Buffer>, access: Access) -> Result<Locks> {
    let all: BTreeMap<_, _> = buffers.map(|buffer| (buffer.id(), buffer)).collect();
    all.into_iter().map(|(id, buffer)| Ok((id, buffer.guard(None, access)?))).collect()
}

impl Array {
    /// The value of an array whose buffer is among the `locks`.
    pub(crate) fn snapshot_in(&self, locks: &Locks) -> Result<Self> {
        let (buffer_type, memory) = locks[&self.buffer.id()].replica().clone();
        match self.buffer.origin() {
            Some(_) => self.gathered_from(&*memory),
            None => Ok(Self::sharing(self.layout.clone(), buffer_type, memory)),
        }
    }

    /// Overwrites a dense array whose buffer is among the `locks`.
    pub(crate) fn assign_in(&self, locks: &mut Locks, bytes: &[u8]) -> Result<()> {
        self.buffer.note_write(self.range())?;
        let guard = locks.get_mut(&self.buffer.id()).expect("it is locked");
        guard.memory_mut().set(self.start, bytes)
    }
}
