//! Reading or writing several arrays at one moment, so that no plan runs in between.

use std::collections::BTreeMap;

use super::{Access, Array, BufferGuard, Bytes};
use crate::error::Result;
use crate::process::Reservation;

/// A [snapshot](Array::snapshot) of each.
pub fn snapshots(arrays: &[&Array]) -> Result<Vec<Array>> {
    let _memory = Reservation::for_items(arrays.len(), "to read the arrays")?;
    let locks = lock(arrays.iter().copied(), Access::Read)?;
    let snapshot = |array: &Array| {
        let (buffer_type, memory) = locks[&array.buffer.id()].replica().clone();
        match array.buffer.origin().is_some() || array.buffer.has_weights() {
            true => array.gathered_from(&*memory),
            false => Ok(Array::sharing(array.layout.clone(), buffer_type, memory)),
        }
    };
    arrays.iter().copied().map(snapshot).collect()
}

/// Overwrites each array with bytes of its size. All the waiting and allocating comes first.
pub fn assign(values: &[(&Array, Bytes)]) -> Result<()> {
    let _memory = Reservation::for_items(values.len(), "to write the arrays")?;
    values.iter().try_for_each(|(array, _)| array.check_writable())?;
    let mut locks = lock(values.iter().map(|&(array, _)| array), Access::Write)?;
    values.iter().try_for_each(|(array, bytes)| {
        array.buffer.note_write(array.range())?;
        let guard = locks.get_mut(&array.buffer.id()).expect("it is locked");
        guard.memory_mut().set(array.start, bytes)
    })
}

/// Each of their buffers once, by its id, which is also the order in which plans lock them.
fn lock<'a>(
    arrays: impl Iterator<Item = &'a Array>,
    access: Access,
) -> Result<BTreeMap<u64, BufferGuard>> {
    let all: BTreeMap<_, _> = arrays.map(|array| (array.buffer.id(), &array.buffer)).collect();
    all.into_iter().map(|(id, buffer)| Ok((id, buffer.guard(None, access)?))).collect()
}
