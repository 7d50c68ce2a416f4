//! Reading or writing several arrays at one moment, so that no plan runs in between.

use std::collections::BTreeMap;
use std::ops::Deref;

use super::array::Array;
use super::bytes::Bytes;
use super::storage::{Access, Storage, StorageGuard};
use crate::error::Result;
use crate::process::Reservation;

/// A [snapshot](Array::snapshot) of each.
pub fn snapshots(arrays: &[&Array]) -> Result<Vec<Array>> {
    let _memory = Reservation::for_items(arrays.len(), "to read the arrays")?;
    let guards = lock(arrays.iter().map(|array| &*array.storage), Access::Read)?;
    let snapshot = |array: &&Array| {
        let (buffer_type, memory) = guards[&array.storage.id()].replica().clone();
        Array::sharing(array.ty(), buffer_type, memory)
    };
    Ok(arrays.iter().map(snapshot).collect())
}

/// Overwrites each array with bytes of its size. All the waiting and allocating comes first.
pub fn assign(values: &[(&Array, Bytes)]) -> Result<()> {
    let _memory = Reservation::for_items(values.len(), "to write the arrays")?;
    let mut guards = lock(values.iter().map(|(array, _)| &*array.storage), Access::Write)?;
    values.iter().try_for_each(|(array, bytes)| {
        guards.get_mut(&array.storage.id()).map_or(Ok(()), |guard| guard.memory_mut().set(0, bytes))
    })
}

/// Each storage once, and in the order in which plans lock them.
pub fn lock<S: Deref<Target = Storage>>(
    storages: impl Iterator<Item = S>,
    access: Access,
) -> Result<BTreeMap<usize, StorageGuard<S>>> {
    let all: BTreeMap<_, _> = storages.map(|storage| (storage.id(), storage)).collect();
    all.into_iter()
        .map(|(id, storage)| Ok((id, StorageGuard::new(storage, None, access)?)))
        .collect()
}
