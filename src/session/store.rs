//! The memory of a session: a buffer for each node that owns storage, and the one arena.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::backend::{Backend, Bindings, Buffer};
use crate::error::{Result, error};
use crate::graph::NodeId;

/// Bounds on the buffers kept for reuse. They cover what a garbage collector lets pile up between
/// two collections.
const MAX_SPARES: usize = 64;
const MAX_SPARE_BYTES: usize = 64 << 20;

pub struct Store {
    /// By node. A buffer appears when it is first needed.
    buffers: Vec<Option<Arc<dyn Buffer>>>,
    /// By node: whether there is a value to read. A weight has its zeros even without a buffer.
    filled: Vec<bool>,
    /// Former buffers, oldest first. One that an array still shares is free once the array is gone.
    spares: VecDeque<Arc<dyn Buffer>>,
    spare_bytes: usize,
    arena: Option<Box<dyn Buffer>>,
    backend: Box<dyn Backend>,
}

impl Store {
    pub fn new(backend: Box<dyn Backend>) -> Self {
        Self {
            buffers: Vec::new(),
            filled: Vec::new(),
            spares: VecDeque::new(),
            spare_bytes: 0,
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
        owned + self.spare_bytes + self.arena_bytes()
    }

    /// Makes room for the graph's newest node.
    pub fn push(&mut self, filled: bool) {
        self.buffers.push(None);
        self.filled.push(filled);
    }

    /// Follows a reset of the graph, which kept the nodes marked in `remains`.
    pub fn retain(&mut self, remains: &[bool]) {
        for (buffer, &stays) in std::mem::take(&mut self.buffers).into_iter().zip(remains) {
            match buffer {
                _ if stays => self.buffers.push(buffer),
                Some(buffer) => self.keep_spare(buffer),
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

    /// The buffer of a filled node, which an array may go on to share.
    pub fn readable(&mut self, node: NodeId, bytes: usize) -> Result<&Arc<dyn Buffer>> {
        Ok(match &mut self.buffers[node] {
            Some(buffer) => buffer,
            unplaced => unplaced.insert(self.backend.allocate(bytes)?.into()),
        })
    }

    /// A buffer of `bytes` for `node` that nothing shares. If the present one is not that, its
    /// value is lost to the node, though not to an array that shares it.
    pub fn writable(&mut self, node: NodeId, bytes: usize) -> Result<&mut dyn Buffer> {
        match &self.buffers[node] {
            Some(buffer) if is_free(buffer) && buffer.capacity() >= bytes => {}
            None if self.filled[node] => _ = self.readable(node, bytes)?,
            _ => {
                let fresh = self.spare_or_new(bytes)?;
                let old = self.buffers[node].replace(fresh);
                self.filled[node] = false;
                if let Some(lent) = old.filter(|old| !is_free(old)) {
                    self.keep_spare(lent);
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

    fn spare_or_new(&mut self, bytes: usize) -> Result<Arc<dyn Buffer>> {
        let suits = |spare: &Arc<dyn Buffer>| {
            is_free(spare) && (bytes..=2 * bytes).contains(&spare.capacity())
        };
        // The newest is the likeliest to be in cache.
        let found = self.spares.iter().rposition(suits);
        let Some(mut spare) = found.and_then(|index| self.spares.remove(index)) else {
            return Ok(self.backend.allocate(bytes)?.into());
        };
        self.spare_bytes -= spare.capacity();
        if let Some(buffer) = Arc::get_mut(&mut spare) {
            buffer.recycle(bytes);
        }
        Ok(spare)
    }

    fn keep_spare(&mut self, buffer: Arc<dyn Buffer>) {
        self.spare_bytes += buffer.capacity();
        self.spares.push_back(buffer);
        while (self.spares.len() > MAX_SPARES || self.spare_bytes > MAX_SPARE_BYTES)
            && let Some(oldest) = self.spares.pop_front()
        {
            self.spare_bytes -= oldest.capacity();
        }
    }
}

fn is_free(buffer: &Arc<dyn Buffer>) -> bool {
    Arc::strong_count(buffer) == 1
}
