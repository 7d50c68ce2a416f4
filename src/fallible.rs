//! Growing the lists that are as long as a graph, without aborting when memory runs out.

use crate::error::{Error, Result, error};

pub fn exhausted<E>(_: E) -> Error {
    error!(Memory, "out of memory for a graph of this size")
}

/// Makes room for one more item, so that a push cannot fail.
pub fn make_room<T>(list: &mut Vec<T>) -> Result<()> {
    list.try_reserve(1).map_err(exhausted)
}

pub fn push<T>(list: &mut Vec<T>, item: T) -> Result<()> {
    make_room(list).map(|()| list.push(item))
}

/// Pages of it that are never touched cost nothing.
pub fn zeroed<T: bytemuck::Zeroable>(len: usize) -> Result<Vec<T>> {
    bytemuck::allocation::try_zeroed_vec(len).map_err(exhausted)
}

pub fn collect<T>(items: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>> {
    let mut list = Vec::new();
    list.try_reserve_exact(items.len()).map_err(exhausted)?;
    list.extend(items);
    Ok(list)
}
