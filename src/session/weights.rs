//! Weights as arrays and in buffers, which sessions can share.

use super::{Session, Tensor};
use crate::backend::memory::{Array, Buffer, BufferType};
use crate::error::{Result, ensure};
use crate::fallible;
use crate::graph::{NodeId, Source};
use crate::tensor::TensorType;

/// A cache line.
const ALIGNMENT: usize = 64;

impl Session {
    /// The kind of memory that this session's back end computes in.
    pub fn buffer_type(&self) -> &BufferType {
        &self.store.buffer_type
    }

    /// Allocates one buffer, of `buffer_type` or else the back end's own, and moves into it every
    /// weight that is not yet [placed](Self::place) or shared as an [array](Self::array). They keep
    /// their values, and lie in the order of their declaration, each on a multiple of 64 bytes.
    pub fn allocate_weights<'a>(
        &mut self,
        buffer_type: impl Into<Option<&'a BufferType>>,
    ) -> Result<Buffer> {
        let buffer_type = buffer_type.into().unwrap_or(self.buffer_type());
        self.check_reach(buffer_type)?;
        let (mut weights, mut size) = (Vec::new(), 0usize);
        for id in (0..self.graph.len()).filter(|&id| self.is_unplaced_weight(id)) {
            let ty = *self.graph[id].ty()?;
            weights.push((id, size, ty));
            size = size.saturating_add(ty.bytes().next_multiple_of(ALIGNMENT));
        }

        let buffer = buffer_type.allocate(size)?;
        for &(id, offset, ty) in &weights {
            let bytes = ty.bytes();
            buffer.track(offset..offset + bytes)?;
            // One that has no memory yet is zeros, as the buffer is.
            if self.store.slots[id].is_some() || self.store.shared(id).is_some() {
                let copy = |plain: &[u8]| buffer.set_bytes(offset, plain);
                self.store.read(id, bytes, |own, _| own.with_plain(0..bytes, copy))?;
            }
        }
        weights.into_iter().for_each(|(id, offset, ty)| self.place_at(id, &buffer, offset, ty));
        Ok(buffer)
    }

    /// Makes the bytes of `buffer` from `offset` the storage of `weight`, and so its value. Any
    /// value that it had is dropped. Weights of one session may not overlap.
    pub fn place(&mut self, weight: Tensor, buffer: &Buffer, offset: usize) -> Result<()> {
        let id = self.node(weight)?;
        let label = self.graph[id].label();
        ensure!(
            self.is_unplaced_weight(id),
            Argument,
            "place: {label} is not a weight, or is placed already or shared as an array; \
             declare a new weight"
        );
        let ty = *self.graph[id].ty()?;
        let (bytes, size) = (ty.bytes(), ty.dtype.alignment());
        (self.check_reach(buffer.buffer_type()).and(buffer.check_range(offset, bytes)))
            .map_err(|error| error.within(label).within("place"))?;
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
        buffer.track(offset..offset + bytes)?;
        self.place_at(id, buffer, offset, ty);
        self.store.stamp(id);
        Ok(())
    }

    /// The buffer that `weight` is placed in, and its offset. Another session can
    /// [`place`](Self::place) a weight there too, and so share it.
    pub fn placement(&self, weight: Tensor) -> Result<Option<(Buffer, usize)>> {
        let placed =
            self.store.shared(self.node(weight)?).filter(|array| array.buffer.has_weights());
        Ok(placed.map(|array| (array.buffer.clone(), array.start)))
    }

    /// A weight whose storage is `array` itself, which any number of sessions can share. It sees
    /// every write to the array, and if `writable`, a write to it is a write to the array. The value
    /// moves to this session's device when a plan first needs it there.
    ///
    /// Binding the same array again gives the same weight, and only the first `writable` counts.
    pub fn bind(&mut self, array: &Array, writable: bool) -> Result<Tensor> {
        if let Some(&weight) = self.bound.get(&array.buffer.id()) {
            return Ok(weight);
        }
        let (dense, writable) = (array.dense()?.clone(), writable && array.buffer.is_writable());
        let weight = self.weight(array.dtype(), &array.shape())?;
        self.bound.insert(array.buffer.id(), weight);
        self.store.share(self.node(weight)?, dense, writable, false);
        Ok(weight)
    }

    /// The array that `weight` is, and not a copy: each sees every write to the other. Another session
    /// can [`bind`](Self::bind) it, and a [`Checkpoint`](crate::Checkpoint) can save and load it.
    pub fn array(&mut self, weight: Tensor) -> Result<Array> {
        let id = self.node(weight)?;
        ensure!(
            self.graph[id].source == Source::Weight && self.placement(weight)?.is_none(),
            Argument,
            "array: {} is not a weight, or lies in a buffer; take its value, or its placement",
            self.graph[id].label()
        );
        let array = self.store.array(id, *self.graph[id].ty()?)?;
        // Until now only the session could reach its memory, which had no lock.
        if self.store.shared(id).is_none() {
            self.bound.insert(array.buffer.id(), weight);
            self.store.share(id, array.clone(), true, true);
            self.graph.mark_moved(id);
        }
        Ok(array)
    }

    /// A vector of constants. Every graph that needs the same values shares it.
    pub(crate) fn constants(&mut self, len: usize, value: impl Fn(usize) -> f64) -> Result<Tensor> {
        let array = Array::from_fn(&[len], |index| value(index) as f32)?.constant()?;
        let bits = fallible::collect(array.to_vec::<f32>()?.into_iter().map(f32::to_bits))?;
        let array = self.constants.entry(bits).or_insert(array).clone();
        self.bind(&array, false)
    }

    fn is_unplaced_weight(&self, id: NodeId) -> bool {
        self.graph[id].source == Source::Weight && self.store.is_private(id)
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

    fn place_at(&mut self, id: NodeId, buffer: &Buffer, offset: usize, ty: TensorType) {
        let (bytes, array) = (ty.bytes(), Array::within(buffer.clone(), offset, ty));
        self.store.share(id, array, buffer.is_writable(), true);
        self.graph.mark_moved(id);
        if bytes > 0 {
            self.placed.insert((buffer.id(), offset), offset + bytes);
        }
    }
}
