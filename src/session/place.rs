//! Weights in buffers that sessions can share.

use super::{Session, Tensor};
use crate::backend::buffer::Buffer;
use crate::backend::buffer_type::BufferType;
use crate::backend::host::Pages;
use crate::error::{Result, ensure};
use crate::graph::{NodeId, Source};

/// A cache line.
const ALIGNMENT: usize = 64;

impl Session {
    /// The kind of memory that this session's back end computes in.
    pub fn buffer_type(&self) -> &BufferType {
        &self.store.buffer_type
    }

    /// Allocates one buffer, of `buffer_type` or else the back end's own, and moves into it every
    /// weight that is not yet [placed](Self::place). They keep their values, and lie in the order
    /// of their declaration, each on a multiple of 64 bytes.
    pub fn allocate_weights<'a>(
        &mut self,
        buffer_type: impl Into<Option<&'a BufferType>>,
    ) -> Result<Buffer> {
        let buffer_type = buffer_type.into().unwrap_or(self.buffer_type());
        self.check_reach(buffer_type)?;
        let (mut weights, mut size) = (Vec::new(), 0usize);
        for id in (0..self.graph.len()).filter(|&id| self.is_unplaced_weight(id)) {
            let bytes = self.graph[id].ty()?.bytes();
            weights.push((id, size, bytes));
            size = size.saturating_add(bytes.next_multiple_of(ALIGNMENT));
        }

        let buffer = buffer_type.allocate(size)?;
        for &(id, offset, bytes) in &weights {
            // One that has no memory yet is zeros, as the buffer is.
            let Some(own) = self.store.own(id) else { continue };
            if let Some(plain) = own.plain(0..bytes) {
                buffer.set(offset, plain)?;
            } else {
                let mut staged = Pages::zeroed(bytes)?;
                own.get(0, staged.bytes_mut()?)?;
                buffer.set(offset, staged.bytes())?;
            }
        }
        weights
            .into_iter()
            .for_each(|(id, offset, bytes)| self.settle_in(id, &buffer, offset, bytes));
        Ok(buffer)
    }

    /// Makes the bytes of `buffer` from `offset` the storage of `weight`, and so its value. Any
    /// value that it had is dropped. Weights of one session may not overlap.
    pub fn place(&mut self, weight: Tensor, buffer: &Buffer, offset: usize) -> Result<()> {
        let id = self.node(weight)?;
        let (ty, label) = (*self.graph[id].ty()?, self.graph[id].label());
        ensure!(
            self.is_unplaced_weight(id),
            Argument,
            "place: {label} is not a weight, or is placed already; declare a new weight"
        );
        let (bytes, size) = (ty.bytes(), ty.dtype.size());
        (self.check_reach(buffer.buffer_type()).and(buffer.check_range(offset, bytes)))
            .map_err(|error| error.within(&label).within("place"))?;
        ensure!(
            buffer.address().wrapping_add(offset).is_multiple_of(size),
            Argument,
            "place: {label} would not be aligned at offset {offset}; \
             put {} on an address that is a multiple of {size}",
            ty.dtype
        );
        let before_end = self.placed.range((buffer.id(), 0)..(buffer.id(), offset + bytes));
        ensure!(
            bytes == 0 || before_end.into_iter().next_back().is_none_or(|(_, &end)| end <= offset),
            Argument,
            "place: {label} would overlap another weight of this session; use a view of that one"
        );
        self.settle_in(id, buffer, offset, bytes);
        Ok(())
    }

    /// The buffer that `weight` is placed in, and its offset. Another session can
    /// [`place`](Self::place) a weight there too, and so share it.
    pub fn placement(&self, weight: Tensor) -> Result<Option<(Buffer, usize)>> {
        Ok(self.store.placement(self.node(weight)?).cloned())
    }

    fn is_unplaced_weight(&self, id: NodeId) -> bool {
        self.graph[id].source == Source::Weight && self.store.placement(id).is_none()
    }

    fn check_reach(&self, buffer_type: &BufferType) -> Result<()> {
        ensure!(
            self.buffer_type().reaches(buffer_type),
            Backend,
            "the {} back end cannot compute in this {} memory; use its own buffer type",
            self.backend_name(),
            buffer_type.name()
        );
        Ok(())
    }

    fn settle_in(&mut self, id: NodeId, buffer: &Buffer, offset: usize, bytes: usize) {
        self.store.place(id, (buffer.clone(), offset), bytes);
        self.graph.mark_moved(id);
        if bytes > 0 {
            self.placed.insert((buffer.id(), offset), offset + bytes);
        }
    }
}
