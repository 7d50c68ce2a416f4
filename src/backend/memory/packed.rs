//! Tensors in host memory that are packed for a kernel. They still read and write as plain bytes.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::{HostMemory, Memory, Packing};
use crate::backend::cpu::Cpu;
use crate::error::Result;
use crate::fallible;
use crate::process::HUGE_PAGE;

/// The runs in a row that must read a tensor, which a plan has written, before it is packed again.
/// Training then packs nothing between its steps, and a model that has been trained is fast again.
const READS_TO_REPACK: u32 = 32;

/// A tensor that is packed, or once was.
pub(super) struct Region {
    range: Range<usize>,
    packed: Option<(Arc<dyn Packing>, HostMemory)>,
    /// The runs that have wanted it packed since one wrote it.
    reads: AtomicU32,
}

impl HostMemory {
    pub fn is_plain(&self, range: &Range<usize>) -> bool {
        self.regions[self.overlapping(range)].iter().all(|region| region.packed.is_none())
    }

    /// Whether any of it is or has been packed, which ties it to its tensors' shapes.
    pub fn has_regions(&self) -> bool {
        !self.regions.is_empty()
    }

    /// The form and the bytes of the packed tensor that is exactly `range`.
    pub fn packed(&self, range: &Range<usize>) -> Option<(&Arc<dyn Packing>, &[u8])> {
        let region = self.regions[self.overlapping(range)].first()?;
        let (packing, memory) = region.packed.as_ref().filter(|_| region.range == *range)?;
        Some((packing, memory.bytes()))
    }

    /// The first kernel to ask has its way. The owner of borrowed bytes looks at them directly.
    pub fn can_pack(&self, range: &Range<usize>) -> bool {
        let is_due = |region: &Region| {
            let is_plain = region.range == *range && region.packed.is_none();
            is_plain && region.reads.load(Relaxed) >= READS_TO_REPACK
        };
        let regions = &self.regions[self.overlapping(range)];
        !range.is_empty() && !self.is_borrowed() && regions.iter().all(is_due)
    }

    /// Notes a run that would like `range` packed, or one that `writes` it.
    pub fn note_run(&self, range: &Range<usize>, writes: bool) {
        for Region { reads, .. } in &self.regions[self.overlapping(range)] {
            // Readers may lose each other's counts, which only delays the packing.
            reads.store(if writes { 0 } else { reads.load(Relaxed).saturating_add(1) }, Relaxed);
        }
    }

    /// Packs the tensor that fills `range`, if it [can](Self::can_pack). No value changes.
    pub fn pack(&mut self, range: Range<usize>, packing: &Arc<dyn Packing>) -> Result<()> {
        if !self.can_pack(&range) {
            return Ok(());
        }
        fallible::make_room(&mut self.regions)?;
        self.regions.retain(|region| region.range != range);
        // Kernels take plain bytes too, so a want of memory only costs speed.
        let mut packed = Self::zeroed(packing.size()).ok();
        if let Some(packed) = &mut packed {
            let (to, step) =
                (packed.bytes_mut()?, HUGE_PAGE.next_multiple_of(packing.band().max(1)));
            for start in range.clone().step_by(step) {
                let piece = start..range.end.min(start + step);
                packing.write(to, start - range.start, &self.bytes()[piece.clone()]);
                self.release(range.start..piece.end, piece.len());
            }
            if range.len() == self.size {
                self.replace_plain(Self::empty());
            }
        }
        let at = self.regions.partition_point(|region| region.range.end <= range.start);
        let packed = packed.map(|memory| (Arc::clone(packing), memory));
        self.regions.insert(at, Region { range, packed, reads: 0.into() });
        Ok(())
    }

    /// Makes the tensors that meet `range` plain, for a kernel that writes them.
    pub fn unpack(&mut self, range: &Range<usize>) -> Result<()> {
        for index in self.overlapping(range) {
            self.regions[index].reads = 0.into();
            let Region { range, packed: Some(_), .. } = &self.regions[index] else { continue };
            let range = range.clone();
            if self.pointer().is_empty() {
                self.replace_plain(Self::zeroed(self.size)?);
            }
            // A refusal must come before the packed bytes are taken.
            self.pointer_mut()?;
            let (packing, packed) = self.regions[index].packed.take().expect("it is packed");
            packing.read(packed.bytes(), 0, &mut self.bytes_mut()?[range]);
        }
        Ok(())
    }

    /// The positions of the regions that share a byte with `range`.
    fn overlapping(&self, range: &Range<usize>) -> Range<usize> {
        let first = self.regions.partition_point(|region| region.range.end <= range.start);
        let within = |region: &Region| region.range.start < range.end && !range.is_empty();
        first..first + self.regions[first..].partition_point(within)
    }

    /// The first piece of `range` that is all plain, or else all within the packed region whose
    /// position comes with it.
    fn first_piece(&self, range: Range<usize>) -> (Range<usize>, Option<usize>) {
        let packed = self.overlapping(&range).find(|&at| self.regions[at].packed.is_some());
        match packed.map(|at| &self.regions[at].range) {
            None => (range, None),
            Some(region) if region.start > range.start => (range.start..region.start, None),
            Some(region) => (range.start..range.end.min(region.end), packed),
        }
    }
}

impl Memory for HostMemory {
    fn size(&self) -> usize {
        self.size
    }

    fn set(&mut self, mut offset: usize, mut data: &[u8]) -> Result<()> {
        let end = offset + data.len();
        while offset < end {
            let (piece, region) = self.first_piece(offset..end);
            let from;
            ((from, data), offset) = (data.split_at(piece.len()), piece.end);
            match region.map(|at| &mut self.regions[at]) {
                Some(Region { range, packed: Some((packing, packed)), .. }) => {
                    packing.write(packed.bytes_mut()?, piece.start - range.start, from);
                }
                _ => Cpu::copy(from, &mut self.bytes_mut()?[piece]),
            }
        }
        Ok(())
    }

    fn get(&self, mut offset: usize, mut data: &mut [u8]) -> Result<()> {
        let end = offset + data.len();
        while offset < end {
            let (piece, region) = self.first_piece(offset..end);
            let to;
            ((to, data), offset) = (data.split_at_mut(piece.len()), piece.end);
            match region.map(|at| &self.regions[at]) {
                Some(Region { range, packed: Some((packing, packed)), .. }) => {
                    packing.read(packed.bytes(), piece.start - range.start, to);
                }
                _ => Cpu::copy(&self.bytes()[piece], to),
            }
        }
        Ok(())
    }
}
