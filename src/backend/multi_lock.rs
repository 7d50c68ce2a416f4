//! Reading or writing several arrays at one moment, so that no plan runs in between.

use std::collections::BTreeMap;

use super::array::Array;
use super::bytes::Bytes;
use super::storage::{Access, Storage, StorageGuard};
use crate::error::Result;
use crate::process::Reservation;

/// A [snapshot](Array::snapshot) of each.
pub fn snapshots(arrays: &[&Array]) -> Result<Vec<Array>> {
    let _memory = Reservation::for_items(arrays.len(), "to read the arrays")?;
    let guards = lock(arrays.iter().copied(), Access::Read)?;
    let snapshot = |array: &&Array| {
        let (buffer_type, memory) = guards[&array.storage.id()].replica().clone();
        Array::sharing(array.ty(), buffer_type, memory)
    };
    Ok(arrays.iter().map(snapshot).collect())
}

/// Overwrites each array with bytes of its size. All the waiting and allocating comes first.
pub fn assign(values: &[(&Array, Bytes)]) -> Result<()> {
    let _memory = Reservation::for_items(values.len(), "to write the arrays")?;
    let mut guards = lock(values.iter().map(|&(array, _)| array), Access::Write)?;
    values.iter().try_for_each(|(array, bytes)| {
        guards.get_mut(&array.storage.id()).map_or(Ok(()), |guard| guard.memory_mut().set(0, bytes))
    })
}

/// Each storage once, and in the order in which plans lock them.
fn lock<'a>(
    arrays: impl Iterator<Item = &'a Array>,
    access: Access,
) -> Result<BTreeMap<usize, StorageGuard<&'a Storage>>> {
    let all: BTreeMap<_, _> = arrays.map(|array| (array.storage.id(), &*array.storage)).collect();
    all.into_iter()
        .map(|(id, storage)| Ok((id, StorageGuard::new(storage, None, access)?)))
        .collect()
}
