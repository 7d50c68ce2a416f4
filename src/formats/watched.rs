//! A file that is read long after it was opened, and so is checked for changes at each read.
//!
//! A write changes a file's size or its mtime, unless the writer restores those, and always its
//! ctime. But so do a removal, a rename and a chmod, which change no byte. A new ctime alone is
//! therefore accepted only if one of those shows, and samples of the bytes are as they were.

use std::fs::{self, File, Metadata};
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::time::{Duration, SystemTime};
use std::{mem, thread};

use super::system::{descriptor_limit, file_clock};
use crate::backend::memory::Mapping;
use crate::error::{Error, Result, error};
use crate::process::interrupt;

/// The most descriptors that open files keep, and never over a quarter of the process's limit.
const MAX_DESCRIPTORS: u64 = 256;
static DESCRIPTORS: AtomicU64 = AtomicU64::new(0);

const SAMPLES: usize = 64;
/// The bytes of a sample, and what any pipe can hold.
const PAGE: usize = 4096;

pub struct WatchedFile {
    keeper: Keeper,
    /// Absolute, since the process may change its folder.
    path: PathBuf,
    opened: Metadata,
    samples: u64,
    /// The last ctime that was found harmless.
    accepted: AtomicI64,
}

/// What keeps the file in being if it is removed or replaced.
enum Keeper {
    Descriptor(Option<File>),
    /// For when descriptors are scarce. It is never read directly, which could raise SIGBUS.
    Mapping(Mapping),
}

/// The way to the bytes, for the length of one read.
#[derive(Clone, Copy)]
pub enum Access<'a> {
    Descriptor(&'a File),
    Mapping(&'a Mapping),
}

impl WatchedFile {
    pub fn new(file: File, path: PathBuf) -> Result<Self> {
        let opened = file.metadata().map_err(failed)?;
        outwait_tick(&opened)?;
        let samples = Access::Descriptor(&file).samples(opened.len() as usize)?;
        let is_scarce = DESCRIPTORS.load(Relaxed) >= MAX_DESCRIPTORS.min(descriptor_limit() / 4);
        let keeper = match is_scarce.then(|| Mapping::new(&file, opened.len() as usize)) {
            Some(Ok(mapping)) => Keeper::Mapping(mapping),
            _ => {
                DESCRIPTORS.fetch_add(1, Relaxed);
                Keeper::Descriptor(Some(file))
            }
        };
        Ok(Self { keeper, path, accepted: ctime(&opened).into(), opened, samples })
    }

    /// The size that it had when it was opened.
    pub fn size(&self) -> usize {
        self.opened.len() as usize
    }

    /// Gives what `read` makes of the bytes, if those are still the ones that were opened.
    pub fn read<T>(&self, read: impl FnOnce(Access) -> Result<T>) -> Result<T> {
        let reopened;
        let access = match &self.keeper {
            Keeper::Descriptor(file) => Access::Descriptor(file.as_ref().expect("it is open")),
            Keeper::Mapping(mapping) => {
                // Asked first, since opening a pipe of that name would wait for ever.
                let file = self.has_its_name().then(|| File::open(&self.path).ok()).flatten();
                reopened = file.filter(|file| self.is(file.metadata()));
                reopened.as_ref().map_or(Access::Mapping(mapping), Access::Descriptor)
            }
        };
        // A change comes first, since it would explain any other failure.
        let outcome = read(access);
        if self.is_unchanged(access)? { outcome } else { Err(modified()) }
    }

    fn is_unchanged(&self, access: Access) -> Result<bool> {
        let has_same_samples = || Ok(access.samples(self.size())? == self.samples);
        let Access::Descriptor(file) = access else { return has_same_samples() };
        let status = || file.metadata().map_err(failed);
        let (then, now) = (&self.opened, status()?);
        let stamp = |of: &Metadata| (of.dev(), of.ino(), of.len(), of.mtime(), of.mtime_nsec());
        if stamp(&now) != stamp(then) {
            return Ok(false);
        } else if ctime(&now) == self.accepted.load(Relaxed) {
            return Ok(true);
        }
        // The status is asked again, since the first may have met a rename half done.
        let entry = |of: &Metadata| (of.nlink(), of.mode(), of.uid(), of.gid());
        let is_explained = !self.has_its_name() || entry(&status()?) != entry(then);
        let is_harmless = is_explained && has_same_samples()?;
        if is_harmless {
            self.accepted.store(ctime(&now), Relaxed);
        }
        Ok(is_harmless)
    }

    fn has_its_name(&self) -> bool {
        self.is(fs::metadata(&self.path))
    }

    fn is(&self, other: io::Result<Metadata>) -> bool {
        other.is_ok_and(|it| (it.dev(), it.ino()) == (self.opened.dev(), self.opened.ino()))
    }
}

impl Drop for WatchedFile {
    fn drop(&mut self) {
        let Keeper::Descriptor(file) = &mut self.keeper else { return };
        DESCRIPTORS.fetch_sub(1, Relaxed);
        // A daemon closes every descriptor, and the number may by now be another file's.
        mem::forget(file.take().filter(|file| !self.is(file.metadata())));
    }
}

impl Access<'_> {
    /// Fills `out` with the bytes from `offset`.
    pub fn fill(self, offset: usize, out: &mut [u8]) -> Result<()> {
        match self {
            Self::Descriptor(file) => file.read_exact_at(out, offset as u64).map_err(failed),
            // The kernel reads the mapping, and gives an error for a page that is gone.
            Self::Mapping(mapping) => {
                let (mut exit, mut entrance) = io::pipe().map_err(failed)?;
                let range = offset..offset + out.len();
                let mut pages = mapping[range.clone()].chunks(PAGE).zip(out.chunks_mut(PAGE));
                let copied = pages.try_for_each(|(from, to)| {
                    entrance.write_all(from).and_then(|()| exit.read_exact(to))
                });
                mapping.release(range);
                copied.map_err(failed)
            }
        }
    }

    /// The whole file, which has `size` bytes.
    pub fn map(self, size: usize) -> Result<Mapping> {
        let Self::Descriptor(file) = self else {
            return Err(error!(Io, "the file was removed or replaced; open it again"));
        };
        Mapping::new(file, size).map_err(failed)
    }

    /// A hash of pages from all over a file of `size` bytes.
    fn samples(self, size: usize) -> Result<u64> {
        let (mut hasher, page) = (DefaultHasher::new(), &mut [0; PAGE][..PAGE.min(size)]);
        for number in 0..SAMPLES {
            self.fill((size - page.len()) * number / (SAMPLES - 1), page)?;
            hasher.write(page);
        }
        Ok(hasher.finish())
    }
}

/// In nanoseconds.
pub fn ctime(status: &Metadata) -> i64 {
    status.ctime().wrapping_mul(1_000_000_000).wrapping_add(status.ctime_nsec())
}

/// A write in the same tick of the clock as the one before it would leave the times as they are.
fn outwait_tick(status: &Metadata) -> Result<()> {
    // Some file systems count in whole seconds, or in pairs of them.
    let tick = Duration::from_secs(if status.ctime_nsec() == 0 { 2 } else { 0 });
    let due = SystemTime::UNIX_EPOCH + Duration::from_nanos(ctime(status) as u64) + tick;
    // A time that is further ahead comes from another machine's clock.
    let longest = tick + Duration::from_millis(20);
    while due.duration_since(file_clock()).is_ok_and(|left| left <= longest) {
        interrupt::check()?;
        thread::sleep(interrupt::POLL);
    }
    Ok(())
}

pub fn modified() -> Error {
    error!(Io, "the file was modified after it was opened; open it again")
}

pub fn failed(reason: io::Error) -> Error {
    match reason.raw_os_error() {
        _ if reason.kind() == io::ErrorKind::UnexpectedEof => modified(),
        Some(libc::EFAULT) => modified(),
        _ => error!(Io, "cannot read the file: {reason}"),
    }
}
