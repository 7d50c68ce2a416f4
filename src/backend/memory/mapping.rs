//! A file's bytes, mapped for reading. Only a caller who asks for a mapping by name computes on one.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::{Deref, Range};

use memmap2::{Mmap, MmapOptions, UncheckedAdvice};

use crate::process::HUGE_PAGE;

/// One mapping serves all the tensors of a file, and needs no open descriptor.
pub struct Mapping(Mmap);

impl Mapping {
    pub fn new(file: &File, len: usize) -> io::Result<Self> {
        // SAFETY: whoever asks for a mapping promises that the file is not written in place.
        unsafe { MmapOptions::new().len(len).map(file) }.map(Self)
    }

    /// Gives the pages of `range` back to the system, with those round it that a fault may have
    /// brought in. A later read brings them in again.
    pub fn release(&self, range: Range<usize>) {
        let start = range.start / HUGE_PAGE * HUGE_PAGE;
        let end = range.end.next_multiple_of(HUGE_PAGE).min(self.len());
        // SAFETY: the pages are the file's and read-only, so no byte changes.
        let _ =
            unsafe { self.0.unchecked_advise_range(UncheckedAdvice::DontNeed, start, end - start) };
    }
}

impl Deref for Mapping {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}
