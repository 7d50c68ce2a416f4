//! Views of arrays, which move no bytes.
//!
//! A view is a value. It shares the memory that its base had, so a later write to the base copies
//! that first. An eager op reads a view where it lies; anything else first gets a dense copy.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Weak};

use super::Memory;
use super::array::Array;
use super::buffer_type::BufferType;
use super::cpu::Cpu;
use super::host::{HostMemory, Pages, Preference};
use super::storage::{Access, Fetch, Storage, StorageGuard, note_implicit_copy};
use crate::error::{Result, ensure};
use crate::process::has_room_for;
use crate::tensor::Layout;

/// Up to this many bytes are copied at once, which is as quick, and keeps no large base alive.
const SMALL: usize = 4 << 10;

/// Where an array's values lie: some storage, and a strided layout.
#[derive(Clone)]
pub struct Strided {
    storage: Arc<Storage>,
    /// The byte of the first value.
    start: usize,
    layout: Layout,
    /// For a view: the storage of which `storage` is a snapshot, and its version then.
    origin: Option<(Weak<Storage>, u64)>,
    is_unread: bool,
}

impl Array {
    /// Where the values lie now.
    #[doc(hidden)] // For the Ruby gem; not part of the stable interface.
    pub fn strided(&self) -> Result<Strided> {
        let source = self.storage.source()?;
        Ok(source.as_ref().and_then(|source| source.view()).cloned().unwrap_or_else(|| Strided {
            storage: Arc::clone(&self.storage),
            start: 0,
            layout: Layout::dense(self.ty()),
            origin: None,
            is_unread: source.is_some(),
        }))
    }
}

impl Strided {
    /// The type, the shape and the strides.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The bytes that its first use has to read from a file.
    pub fn unread_bytes(&self) -> usize {
        if self.is_unread { self.storage.size } else { 0 }
    }

    /// An array of the values that lie as `layout` says, from `start` bytes after this one's first.
    pub(crate) fn view(&self, start: usize, layout: Layout) -> Result<Array> {
        ensure!(has_room_for(size_of::<Storage>()), Memory, "out of memory for another array");
        let (ty, start, version) = (layout.ty, self.start + start, self.storage.version());
        let (host, memory) = self.storage.snapshot(Some(&BufferType::host()))?;
        let is_whole = layout.is_dense() && ty.bytes() == self.storage.size;
        if !is_whole && ty.bytes() <= SMALL {
            return Array::filled_by(ty, |bytes| memory.gather((start, &layout), 0, bytes));
        }
        self.storage.note_view();
        if is_whole {
            return Ok(Array::sharing(ty, host, memory));
        }
        let (storage, origin) = match self.origin.clone() {
            Some(origin) => (Arc::clone(&self.storage), origin),
            None => {
                let snapshot = Storage::new(self.storage.size, host, memory);
                (Arc::new(snapshot), (Arc::downgrade(&self.storage), version))
            }
        };
        // The stride of an axis of length 1 must not tell two dense layouts apart.
        let layout = if layout.is_dense() { Layout::dense(ty) } else { layout };
        let view = Self { storage, start, layout, origin: Some(origin), is_unread: false };
        Ok(Array::deferred(ty, Arc::new(view)))
    }

    /// How many times its storage has been written.
    pub(crate) fn version(&self) -> u64 {
        self.storage.version()
    }

    /// Its bytes in its memory, from the first value to the last.
    pub(crate) fn range(&self) -> Range<usize> {
        self.start..self.start + self.layout.span()
    }

    /// The host's memory as it is now, packed or not.
    pub(crate) fn memory(&self) -> Result<Arc<dyn Memory>> {
        Ok(self.storage.snapshot(Some(&BufferType::host()))?.1)
    }

    /// Packs it the second time that this is asked, since a temporary would not repay that. A view
    /// packs its origin, so that the next view finds it so, and the weight is resident once.
    pub(crate) fn prepack(&self, wanted: &Preference) -> Result<()> {
        let unchanged = |(origin, version): &(Weak<Storage>, u64)| {
            let is_live =
                |origin: &Arc<Storage>| origin.version() == *version && !origin.is_freed();
            Some((origin.upgrade().filter(is_live)?, *version))
        };
        let origin = self.origin.as_ref().and_then(unchanged);
        let (owner, version) = origin.unwrap_or_else(|| (self.storage.clone(), self.version()));
        if self.range() != (0..owner.size) || !owner.asked_to_pack_before() {
            return Ok(());
        }
        let packed = pack(&owner, version, wanted)?;
        if let Some(packed) = packed.filter(|_| !Arc::ptr_eq(&owner, &self.storage)) {
            StorageGuard::new(&*self.storage, Some(&BufferType::host()), Access::Arrange)?
                .replace(packed);
        }
        Ok(())
    }
}

/// Packs plain storage that no plan needs plain, and gives its memory, if it is still at `version`.
fn pack(storage: &Storage, version: u64, wanted: &Preference) -> Result<Option<Arc<dyn Memory>>> {
    let (host, all) = (BufferType::host(), 0..storage.size);
    let mut guard = StorageGuard::new(storage, Some(&host), Access::Arrange)?;
    if storage.version() != version {
        return Ok(None);
    }
    let is_open = |memory: &&HostMemory| !memory.is_arranged(&all, wanted);
    if guard.memory().host().filter(is_open).is_some_and(|own| own.plain(all.clone()).is_some()) {
        // Snapshots and views must keep their bytes as they are.
        if Arc::strong_count(guard.memory()) > 1 {
            note_implicit_copy(storage.size);
            guard.replace(guard.memory().duplicate(all.clone(), &host)?);
        }
        guard.memory_mut().host_mut().map_or(Ok(()), |own| own.arrange(all, wanted))?;
    }
    Ok(Some(Arc::clone(guard.memory())))
}

impl Fetch for Strided {
    fn all(&self) -> Result<Pages> {
        let (memory, layout) = (self.memory()?, &self.layout);
        let mut pages = Pages::zeroed(layout.ty.bytes())?;
        let to = pages.bytes_mut()?;
        note_implicit_copy(to.len());
        match layout.is_dense() || layout.dtype().is_quantized() {
            true => memory.gather((self.start, layout), 0, to)?,
            false => memory.with_plain(self.range(), |from| {
                Cpu::from_environment()?.gather(layout, from, to)
            })?,
        }
        Ok(pages)
    }

    fn part(&self, offset: usize, data: &mut [u8]) -> Result<bool> {
        let is_quick = self.layout.is_dense() || data.len() <= SMALL;
        if is_quick {
            self.memory()?.gather((self.start, &self.layout), offset, data)?;
        }
        Ok(is_quick)
    }

    fn view(&self) -> Option<&Strided> {
        Some(self)
    }
}

impl fmt::Debug for Strided {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Strided({})", self.layout)
    }
}
