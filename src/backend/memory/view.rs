//! Views of arrays, which move no bytes.
//!
//! A view is a value. Its buffer shares the memory that its base had, so a later write to the base
//! copies that first. An eager op reads a view where it lies; a plan gets a dense copy.

use std::ops::Range;
use std::sync::{Arc, Weak};

use once_cell::race::OnceBox;

use super::buffer::Inner;
use super::lock::note_implicit_copy;
use super::{Access, Array, Buffer, BufferType, Memory, Packing};
use crate::backend::cpu::Cpu;
use crate::error::{Result, ensure};
use crate::process::has_room_for;
use crate::tensor::Layout;

/// Up to this many bytes are copied at once, which is as quick, and keeps no large base alive.
pub(super) const SMALL: usize = 4 << 10;

/// What the buffer of a view knows besides its bytes.
pub(super) struct Origin {
    /// The buffer of which it is a snapshot, and that one's version then.
    base: Weak<Inner>,
    version: u64,
    pub dense: OnceBox<Array>,
}

impl Array {
    /// The type, the shape and the strides.
    #[doc(hidden)] // For the Ruby gem; not part of the stable interface.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The bytes that its first use has to read from a file.
    #[doc(hidden)] // As `layout`.
    pub fn unread_bytes(&self) -> usize {
        if self.buffer.is_unread() { self.buffer.size() } else { 0 }
    }

    /// Its bytes in its buffer, from the first value to the last.
    pub(crate) fn range(&self) -> Range<usize> {
        self.start..self.start + self.layout.span()
    }

    /// The values that lie as `layout` says, from `start` bytes after this array's first.
    pub(crate) fn view(&self, start: usize, layout: Layout) -> Result<Self> {
        ensure!(has_room_for(Buffer::OVERHEAD), Memory, "out of memory for another array");
        let (ty, start, version) = (layout.ty, self.start + start, self.buffer.version());
        let ((host, memory), size) =
            (self.buffer.replica(Some(&BufferType::host()))?, self.buffer.size());
        let is_whole = layout.is_dense() && ty.bytes() == size;
        if !is_whole && ty.bytes() <= SMALL {
            return Self::filled_by(ty, |bytes| memory.gather((start, &layout), 0, bytes));
        }
        self.buffer.note_view();
        if is_whole {
            return Ok(Self::sharing(Layout::dense(ty).into(), host, memory));
        }
        let (base, version) = match self.buffer.origin() {
            Some(origin) => (origin.base.clone(), origin.version),
            None => (Arc::downgrade(&self.buffer.0), version),
        };
        let origin = Origin { base, version, dense: OnceBox::new() };
        // The stride of an axis of length 1 must not tell two dense layouts apart.
        let layout = if layout.is_dense() { Layout::dense(ty) } else { layout };
        Ok(Self { buffer: Buffer::of_view(size, memory, origin), start, layout: Arc::new(layout) })
    }

    /// The array itself, or for a view a dense copy, which is made once.
    pub(crate) fn dense(&self) -> Result<&Self> {
        let Some(origin) = self.buffer.origin() else { return Ok(self) };
        origin.dense.get_or_try_init(|| {
            note_implicit_copy(self.nbytes());
            self.gathered().map(Box::new)
        })
    }

    /// A dense copy of a view.
    pub(super) fn gathered(&self) -> Result<Self> {
        self.gathered_from(&*self.host_memory()?)
    }

    pub(super) fn gathered_from(&self, memory: &(dyn Memory + 'static)) -> Result<Self> {
        let layout = &self.layout;
        Self::filled_by(layout.ty, |to| match layout.is_dense() || layout.dtype().is_quantized() {
            true => memory.gather((self.start, layout), 0, to),
            false => memory
                .with_plain(self.range(), |from| Cpu::from_environment()?.gather(layout, from, to)),
        })
    }

    /// The host's copy of its buffer as that is now, packed or not.
    pub(crate) fn host_memory(&self) -> Result<Arc<dyn Memory>> {
        Ok(self.buffer.replica(Some(&BufferType::host()))?.1)
    }

    /// Packs it the second time that this is asked, since a temporary would not repay that. A view
    /// packs its base, so that the next view finds it so, and the weight is resident once.
    pub(crate) fn prepack(&self, packing: &Arc<dyn Packing>) -> Result<()> {
        if !self.host_memory()?.host().is_some_and(|host| host.can_pack(&self.range())) {
            return Ok(());
        }
        let unchanged = |origin: &Origin| {
            let is_live = |base: &Buffer| base.version() == origin.version && !base.is_freed();
            Some((origin.base.upgrade().map(Buffer).filter(is_live)?, origin.version))
        };
        let base = self.buffer.origin().and_then(unchanged);
        let (owner, version) = base.unwrap_or_else(|| (self.buffer.clone(), self.buffer.version()));
        if self.range() != (0..owner.size()) || !owner.asked_to_pack_before() {
            return Ok(());
        }
        let host = BufferType::host();
        let mut guard = owner.guard(Some(&host), Access::Repack)?;
        if owner.version() != version {
            return Ok(());
        }
        let packed = guard.pack(self.range(), packing)?;
        drop(guard);
        if owner != self.buffer {
            self.buffer.guard(Some(&host), Access::Repack)?.replace(packed);
        }
        Ok(())
    }
}
