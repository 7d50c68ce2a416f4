//! Memory that holds no value between runs, and so can pass from one session to another.

use std::sync::Arc;

use super::buffer_cache::BufferCache;
use crate::backend::Memory;
use crate::backend::bindings::Arenas;
use crate::backend::buffer_type::BufferType;
use crate::backend::executable::Executable;
use crate::error::Result;

#[derive(Default)]
pub struct Reserve {
    pub arenas: Arenas,
    pub buffers: BufferCache,
}

impl Reserve {
    pub fn bytes(&self) -> usize {
        size_of_all(&self.arenas) + self.buffers.bytes()
    }

    /// Makes room for a plan's temporaries and scratch, on a back end that computes in `device`.
    pub fn grow_arenas(&mut self, executable: &Executable, device: &BufferType) -> Result<()> {
        let ([own, on_host], host) =
            (executable.plan.tables().footprint.arenas, BufferType::host());
        let needs = [(own, device), (on_host, &host), (executable.scratch_bytes, &host)];
        let mut pairs = self.arenas.iter_mut().zip(needs);
        pairs.try_for_each(|(arena, (bytes, buffer_type))| grow(arena, bytes, buffer_type))
    }
}

/// An arena holds nothing between runs, so the old one can go before the new one comes.
pub fn grow(arena: &mut Option<Arc<dyn Memory>>, bytes: usize, of: &BufferType) -> Result<()> {
    arena.take_if(|memory| memory.size() < bytes);
    if arena.is_none() {
        *arena = Some(of.memory(bytes)?);
    }
    Ok(())
}

pub fn size_of_all(slots: &[Option<Arc<dyn Memory>>]) -> usize {
    slots.iter().flatten().map(|memory| memory.size()).sum()
}
