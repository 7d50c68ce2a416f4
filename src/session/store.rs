//! The memory of a session: a buffer for each node that owns storage, and the one arena.

use std::sync::Arc;

use super::spares::{Spares, is_free};
use crate::backend::{Backend, Bindings, Buffer};
use crate::error::{Result, error};
use crate::fallible;
use crate::graph::NodeId;

pub struct Store {
    /// By node. A buffer appears when it is first needed.
    buffers: Vec<Option<Arc<dyn Buffer>>>,
    /// By node: whether there is a value to read. A weight has its zeros even without a buffer.
    filled: Vec<bool>,
    spares: Spares,
    arena: Option<Box<dyn Buffer>>,
    backend: Box<dyn Backend>,
}

impl Store {
    pub fn new(backend: Box<dyn Backend>) -> Self {
        Self {
            buffers: Vec::new(),
            filled: Vec::new(),
            spares: Spares::default(),
            arena: None,
            backend,
        }
    }

    pub fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    pub fn arena_bytes(&self) -> usize {
        self.arena.as_ref().map_or(0, |arena| arena.capacity())
    }

    pub fn bytes(&self) -> usize {
        let owned: usize = self.buffers.iter().flatten().map(|b| b.capacity()).sum();
        owned + self.spares.bytes() + self.arena_bytes()
    }

    /// Makes sure that [`push`](Self::push) can follow the graph's next node.
    pub fn make_room(&mut self) -> Result<()> {
        fallible::make_room(&mut self.buffers)?;
        fallible::make_room(&mut self.filled)
    }

    pub fn push(&mut self, filled: bool) {
        self.buffers.push(None);
        self.filled.push(filled);
    }

    /// Follows a reset of the graph, which kept the nodes marked in `remains`.
    pub fn retain(&mut self, remains: &[bool]) {
        for (buffer, &stays) in std::mem::take(&mut self.buffers).into_iter().zip(remains) {
            match buffer {
                _ if stays => self.buffers.push(buffer),
                Some(buffer) => self.spares.keep(buffer),
                None => {}
            }
        }
        self.filled = vec![true; self.buffers.len()];
    }

    pub fn is_filled(&self, node: NodeId) -> bool {
        self.filled[node]
    }

    pub fn set_filled(&mut self, node: NodeId, filled: bool) {
        self.filled[node] = filled;
    }

    /// Drops the value of `node` and any layout that went with its shape, but keeps the memory.
    pub fn forget(&mut self, node: NodeId) {
        self.filled[node] = false;
        if let Some(buffer) = self.buffers[node].as_mut().and_then(Arc::get_mut) {
            buffer.recycle(0);
        }
    }

    /// Gives back the memory of `node`, unless it holds a value.
    pub fn release_if_empty(&mut self, node: NodeId) {
        self.buffers[node].take_if(|_| !self.filled[node]);
    }

    pub fn count_run(&mut self) {
        self.spares.count_run();
    }

    /// The buffer of a filled node, which an array may go on to share.
    pub fn readable(&mut self, node: NodeId, bytes: usize) -> Result<&Arc<dyn Buffer>> {
        Ok(match &mut self.buffers[node] {
            Some(buffer) => buffer,
            unplaced => unplaced.insert(self.backend.allocate(bytes)?.into()),
        })
    }

    /// A buffer of `bytes` for `node` that nothing shares. A filled leaf keeps its own; a result
    /// is marked empty first, since it may get another.
    pub fn writable(&mut self, node: NodeId, bytes: usize) -> Result<&mut dyn Buffer> {
        match &self.buffers[node] {
            Some(buffer) if is_free(buffer) && buffer.capacity() >= bytes => {}
            None if self.filled[node] => _ = self.readable(node, bytes)?,
            _ => {
                let fresh = match self.spares.take(bytes) {
                    Some(spare) => spare,
                    None => self.backend.allocate(bytes)?.into(),
                };
                let old = self.buffers[node].replace(fresh);
                if let Some(lent) = old.filter(|old| !is_free(old)) {
                    self.spares.keep(lent);
                }
            }
        }
        let buffer = self.buffers[node].as_mut().and_then(Arc::get_mut);
        let buffer = buffer.ok_or_else(|| error!(Internal, "a free buffer is shared"))?;
        if buffer.len() != bytes {
            buffer.recycle(bytes);
        }
        Ok(buffer)
    }

    /// Moves `node` to a new buffer that holds `contents`, and keeps the old one as a spare.
    pub fn replace(&mut self, node: NodeId, contents: &[u8]) -> Result<Arc<dyn Buffer>> {
        let mut fresh = self.backend.allocate(contents.len())?;
        fresh.set(0, contents)?;
        let fresh = Arc::from(fresh);
        if let Some(old) = self.buffers[node].replace(Arc::clone(&fresh)) {
            self.spares.keep(old);
        }
        Ok(fresh)
    }

    /// Lends the buffers to a program, with an arena of at least `arena_bytes`.
    pub fn bind<'a>(
        &'a mut self,
        owners: &'a [NodeId],
        arena_bytes: usize,
    ) -> Result<Bindings<'a>> {
        // The arena holds nothing between runs, so the old one can go before the new one comes.
        self.arena.take_if(|arena| arena.len() < arena_bytes);
        let arena = match &mut self.arena {
            Some(arena) => arena,
            none => none.insert(self.backend.allocate(arena_bytes)?),
        };
        Ok(Bindings { owners, buffers: &mut self.buffers, arena: &mut **arena })
    }
}
