//! Arrays that never change, and so need no lock.
//!
//! A model's weights push everything else out of the caches on each run. To lock each of them, and
//! to look up how it is packed, would then take a dozen misses.
#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use super::{Access, Array, BufferType, Memory, Packing};
use crate::error::Result;

/// The memory of a constant array, as a plan keeps it from run to run.
#[derive(Clone)]
pub struct Constant {
    memory: Arc<dyn Memory>,
    /// That of its plain bytes.
    size: usize,
    /// On the host, all of its bytes, and the form that they are in unless they are plain.
    bytes: Option<NonNull<[u8]>>,
    packing: Option<Arc<dyn Packing>>,
}

// SAFETY: the bytes are those of `memory`, which nothing changes while it is shared.
unsafe impl Send for Constant {}
// SAFETY: as above.
unsafe impl Sync for Constant {}

impl Array {
    /// Another array with the present value, which can be neither written nor freed. Plans use it
    /// without taking a lock, which suits the weights of a model that is not being trained.
    ///
    /// If one plan packs it, its plain bytes stay resident too for as long as `self`, or an
    /// earlier plan that reads them, has them.
    pub fn constant(&self) -> Result<Self> {
        let mut array = self.snapshot()?;
        array.buffer.make_constant();
        Ok(array)
    }
}

impl Constant {
    /// That of `array` in `buffer_type`. It is packed first, if that is `wanted` and still can be.
    pub fn new(
        array: &Array,
        buffer_type: &BufferType,
        wanted: Option<&Arc<dyn Packing>>,
    ) -> Result<Self> {
        let (range, mut memory) = (array.range(), array.memory_in(buffer_type)?);
        if let Some(packing) =
            wanted.filter(|_| memory.host().is_some_and(|own| own.can_pack(&range)))
        {
            drop(memory);
            let mut guard = array.buffer.guard(Some(buffer_type), Access::Repack)?;
            memory = guard.pack(range.clone(), packing)?;
        }
        let packed = memory.host().and_then(|host| host.packed(&range));
        let bytes = packed.map(|(_, bytes)| bytes).or(memory.plain(range)).map(NonNull::from);
        // The plan's own is shared by all its layers, and so stays in cache.
        let packing = packed.map(|(own, _)| wanted.filter(|it| it.same_as(&**own)).unwrap_or(own));
        Ok(Self { packing: packing.cloned(), size: array.nbytes(), bytes, memory })
    }

    pub fn memory(&self) -> &(dyn Memory + 'static) {
        &*self.memory
    }

    /// The bytes of `range`, if they are on the host, and plain.
    pub fn plain(&self, range: Range<usize>) -> Option<&[u8]> {
        self.bytes().filter(|_| self.packing.is_none())?.get(range)
    }

    /// Its form and its bytes, if it is packed and `range` is all of it.
    pub fn packed(&self, range: &Range<usize>) -> Option<(&dyn Packing, &[u8])> {
        self.packing.as_deref().zip(self.bytes()).filter(|_| *range == (0..self.size))
    }

    fn bytes(&self) -> Option<&[u8]> {
        // SAFETY: `memory` keeps them alive, and whoever changes memory must first have it alone.
        self.bytes.map(|bytes| unsafe { bytes.as_ref() })
    }
}
