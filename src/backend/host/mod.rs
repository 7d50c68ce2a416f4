//! Host memory, which every back end on the host shares. Parts of it may be packed for a kernel,
//! and still read and write as plain bytes.

mod frame;
mod mapping;
mod pages;

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

pub use frame::StepMemory;
pub use mapping::Mapping;
pub use pages::{MAP_FROM, Pages, read_only};

use super::Memory;
use crate::error::Result;
use crate::fallible;

const PACKED_AT_ONCE: usize = 512 << 10;

/// Copies one slice to another of the same length.
pub type Copier = fn(&[u8], &mut [u8]);

pub const PLAIN_COPY: Copier = |from, to| to.copy_from_slice(from);

/// Another order for all the bytes of one tensor.
pub trait Packing: Any + Send + Sync {
    /// Stores `data` as the plain tensor's bytes from `offset`.
    fn write(&self, packed: &mut [u8], offset: usize, data: &[u8]);

    /// Fetches the plain tensor's bytes from `offset` into `data`.
    fn read(&self, packed: &[u8], offset: usize, data: &mut [u8]);

    /// No byte leaves its run of this many, so each run can be packed where it lies.
    fn band(&self) -> usize;

    fn same_as(&self, other: &dyn Packing) -> bool;
}

/// What a kernel asks of an operand that is the whole of a leaf. It must cope with plain bytes too.
#[derive(Clone)]
pub enum Preference {
    Plain,
    /// It reads through whatever packing it finds.
    Any,
    Packed(Arc<dyn Packing>),
}

impl Preference {
    /// What suits both.
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Any, either) | (either, Self::Any) => either,
            (Self::Packed(a), Self::Packed(b)) if a.same_as(&*b) => Self::Packed(a),
            _ => Self::Plain,
        }
    }
}

pub struct HostMemory {
    pages: Pages,
    /// The parts that are packed or once were, in order and apart. The rest is plain.
    regions: Vec<Region>,
    copy: Copier,
}

struct Region {
    range: Range<usize>,
    /// With none it is plain for good, so that plans which disagree do not convert it by turns.
    packing: Option<Arc<dyn Packing>>,
}

impl Region {
    fn is_plain(&self) -> bool {
        self.packing.is_none()
    }
}

impl HostMemory {
    pub fn new(pages: Pages, copy: Copier) -> Self {
        Self { pages, regions: Vec::new(), copy }
    }

    /// The bytes as they lie, packed or not.
    pub fn bytes_mut(&mut self) -> Result<&mut [u8]> {
        self.pages.bytes_mut()
    }

    pub fn plain(&self, range: Range<usize>) -> Option<&[u8]> {
        let plain = self.regions[self.overlapping(&range)].iter().all(Region::is_plain);
        plain.then(|| &self.pages.bytes()[range])
    }

    pub fn discard(&mut self) {
        self.regions.clear();
    }

    /// The packing of the tensor that fills `range`.
    pub fn packing(&self, range: &Range<usize>) -> Option<&dyn Packing> {
        self.regions[self.overlapping(range)].first()?.packing.as_deref()
    }

    /// Whether [`arrange`](Self::arrange) would have nothing to do.
    pub fn is_arranged(&self, range: &Range<usize>, wanted: &Preference) -> bool {
        // The caller looks at borrowed bytes directly, so they are never packed.
        if range.is_empty() || self.pages.is_borrowed() {
            return true;
        }
        match (&self.regions[self.overlapping(range)], wanted) {
            (met, Preference::Plain | Preference::Any) if met.iter().all(Region::is_plain) => true,
            ([Region { packing: None, range: plain }], _) => {
                plain.start <= range.start && range.end <= plain.end
            }
            ([region], Preference::Any) => region.range == *range,
            ([Region { packing: Some(own), range: packed }], Preference::Packed(wanted)) => {
                packed == range && own.same_as(&**wanted)
            }
            _ => false,
        }
    }

    /// Suits the tensor that fills `range` to a plan. No value changes, even if it fails.
    pub fn arrange(&mut self, mut range: Range<usize>, wanted: &Preference) -> Result<()> {
        if self.is_arranged(&range, wanted) {
            return Ok(());
        }
        fallible::make_room(&mut self.regions)?;
        let (met, mut packing) = (self.overlapping(&range), None);
        // Kernels take plain bytes too, so a failure to pack only costs speed.
        if let (true, Preference::Packed(wanted)) = (met.is_empty(), wanted)
            && self.pack(range.clone(), &**wanted).is_ok()
        {
            packing = Some(Arc::clone(wanted));
        }
        for index in met.clone() {
            let own = self.regions[index].range.clone();
            range = range.start.min(own.start)..range.end.max(own.end);
            if self.regions[index].packing.is_some() {
                let copy = self.copy_of(own.clone())?;
                self.pages.bytes_mut()?[own].copy_from_slice(copy.bytes());
                self.regions[index].packing = None;
            }
        }
        self.regions.splice(met, [Region { range, packing }]);
        Ok(())
    }

    /// Keeps `range`, which is plain, from ever being packed.
    pub fn keep_plain(&mut self, range: Range<usize>) -> Result<()> {
        let met = self.overlapping(&range);
        if met.is_empty() && !range.is_empty() {
            fallible::make_room(&mut self.regions)?;
            self.regions.insert(met.start, Region { range, packing: None });
        }
        Ok(())
    }

    /// Packs a range that is plain, or else changes nothing.
    fn pack(&mut self, range: Range<usize>, packing: &dyn Packing) -> Result<()> {
        if self.pages.is_in_file() && range == (0..self.size()) {
            return self.pages.relocate(|packed, at, piece| packing.write(packed, at, piece));
        }
        // A piece at a time, so that a weight is not resident twice.
        let piece = PACKED_AT_ONCE.next_multiple_of(packing.band().max(1)).min(range.len());
        let mut copy = Pages::zeroed(piece)?;
        let (copy, bytes) = (copy.bytes_mut()?, &mut self.pages.bytes_mut()?[range]);
        for start in (0..bytes.len()).step_by(piece) {
            let plain = &mut copy[..piece.min(bytes.len() - start)];
            plain.copy_from_slice(&bytes[start..][..plain.len()]);
            packing.write(bytes, start, plain);
        }
        Ok(())
    }

    fn copy_of(&self, range: Range<usize>) -> Result<Pages> {
        let mut copy = Pages::zeroed(range.len())?;
        self.get(range.start, copy.bytes_mut()?).map(|()| copy)
    }

    /// The positions of the regions that share a byte with `range`.
    fn overlapping(&self, range: &Range<usize>) -> Range<usize> {
        let first = self.regions.partition_point(|region| region.range.end <= range.start);
        let within = |region: &Region| region.range.start < range.end && !range.is_empty();
        first..first + self.regions[first..].partition_point(within)
    }
}

/// Cuts `range` into pieces that are plain, or else within one packed region.
fn pieces(
    regions: &[Region],
    mut range: Range<usize>,
    mut visit: impl FnMut(Range<usize>, Option<(&dyn Packing, Range<usize>)>),
) {
    for region in regions {
        let Some(packing) = &region.packing else { continue };
        let (start, end) = (range.start.max(region.range.start), range.end.min(region.range.end));
        visit(range.start..start, None);
        visit(start..end, Some((&**packing, region.range.clone())));
        range.start = end;
    }
    visit(range, None);
}

impl Memory for HostMemory {
    fn size(&self) -> usize {
        self.pages.pointer().len()
    }

    fn set(&mut self, offset: usize, data: &[u8]) -> Result<()> {
        let range = offset..offset + data.len();
        let (met, bytes) = (self.overlapping(&range), self.pages.bytes_mut()?);
        pieces(&self.regions[met], range, |piece, packed| {
            let data = &data[piece.start - offset..piece.end - offset];
            match packed {
                Some((packing, all)) => {
                    packing.write(&mut bytes[all.clone()], piece.start - all.start, data);
                }
                None => (self.copy)(data, &mut bytes[piece]),
            }
        });
        Ok(())
    }

    fn zero(&mut self, size: usize) -> Result<()> {
        // Zeros are zeros in any packing.
        self.bytes_mut().map(|bytes| bytes[..size].fill(0))
    }

    fn get(&self, offset: usize, data: &mut [u8]) -> Result<()> {
        let (range, bytes) = (offset..offset + data.len(), self.pages.bytes());
        pieces(&self.regions[self.overlapping(&range)], range, |piece, packed| {
            let data = &mut data[piece.start - offset..piece.end - offset];
            match packed {
                Some((packing, all)) => {
                    packing.read(&bytes[all.clone()], piece.start - all.start, data);
                }
                None => (self.copy)(&bytes[piece], data),
            }
        });
        Ok(())
    }
}
