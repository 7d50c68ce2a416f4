//! The bytes of a file that has been opened. Whatever is read is a copy, made while the file was as
//! it had been when it was opened.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use super::watched::{Access, WatchedFile, ctime, failed, modified};
use super::{exhausted, truncated};
use crate::backend::memory::Mapping;
use crate::error::{Error, Result, ensure, error};
use crate::fallible;
use crate::process::interrupt;

/// A smaller file is read whole as it is opened.
const WATCH_FROM: usize = 256 << 10;
/// How much is read between two looks at the interrupt. It is whole elements of every plain type.
pub const PIECE: usize = 1 << 20;

pub struct Contents {
    /// As the caller spelled it.
    pub path: PathBuf,
    held: Held,
}

enum Held {
    Whole(Vec<u8>),
    Watched(Box<WatchedFile>),
}

/// Reads the bytes of a file, within [`Contents::read`].
#[derive(Clone, Copy)]
pub enum Reader<'a> {
    Whole(&'a [u8]),
    /// With the file's size.
    Watched(Access<'a>, usize),
}

impl Contents {
    pub fn open(path: &Path) -> Result<Arc<Self>> {
        Self::watch_from(path, WATCH_FROM)
    }

    /// Keeps the file open however small it is, so that it can be [mapped](Self::map).
    pub fn open_mappable(path: &Path) -> Result<Arc<Self>> {
        Self::watch_from(path, 1)
    }

    fn watch_from(path: &Path, least: usize) -> Result<Arc<Self>> {
        let unreadable = |reason| unreadable(path, reason);
        // Ahead of opening, which would wait for ever on a pipe.
        let status = fs::metadata(path).map_err(unreadable)?;
        ensure!(!status.is_dir(), Io, "it is a folder, not a file{}", models_in(path));
        ensure!(status.is_file(), Io, "it is a pipe, a socket or a device; copy it to a file");
        let file = File::open(path).map_err(unreadable)?;
        let held = match read_if_under(&file, least)? {
            Some(bytes) => Held::Whole(bytes),
            None => {
                let absolute = path::absolute(path).map_err(unreadable)?;
                Held::Watched(Box::new(WatchedFile::new(file, absolute)?))
            }
        };
        Ok(Arc::new(Self { path: path.into(), held }))
    }

    /// The size that the file had when it was opened.
    pub fn size(&self) -> usize {
        match &self.held {
            Held::Whole(bytes) => bytes.len(),
            Held::Watched(file) => file.size(),
        }
    }

    /// Gives what `read` makes of the bytes, or fails if the file has been written in place. One
    /// that was replaced or removed lives on as it was.
    pub fn read<T>(&self, read: impl FnOnce(Reader) -> Result<T>) -> Result<T> {
        match &self.held {
            Held::Whole(bytes) => read(Reader::Whole(bytes)),
            Held::Watched(file) => file.read(|access| read(Reader::Watched(access, file.size()))),
        }
    }

    /// Maps the whole file, for a caller who has asked for just that.
    pub fn map(&self) -> Result<Mapping> {
        self.read(|reader| match reader {
            Reader::Watched(access, size) => access.map(size),
            Reader::Whole(_) => Err(error!(Internal, "the file was not opened to be mapped")),
        })
    }
}

impl Reader<'_> {
    pub fn size(self) -> usize {
        match self {
            Self::Whole(bytes) => bytes.len(),
            Self::Watched(_, size) => size,
        }
    }

    /// Fills `out` with the bytes from `offset`, which lie within the file.
    pub fn fill(self, offset: usize, out: &mut [u8]) -> Result<()> {
        out.chunks_mut(PIECE).zip((offset..).step_by(PIECE)).try_for_each(|(piece, offset)| {
            interrupt::check()?;
            match self {
                Self::Whole(bytes) => piece.copy_from_slice(&bytes[offset..][..piece.len()]),
                Self::Watched(access, _) => access.fill(offset, piece)?,
            }
            Ok(())
        })
    }

    /// Where `len` bytes of a header lie from `start`, if the file is that long.
    pub fn header_range(self, start: usize, len: usize) -> Result<Range<usize>> {
        match start.saturating_add(len) {
            end if end > self.size() => Err(truncated(format_args!("at least {end}"), self.size())),
            end => Ok(start..end),
        }
    }

    /// The bytes of a [`header_range`](Self::header_range).
    pub fn header_bytes(self, start: usize, len: usize) -> Result<Vec<u8>> {
        self.header_range(start, len)?;
        let mut bytes = fallible::zeroed(len).map_err(exhausted)?;
        self.fill(start, &mut bytes).map(|()| bytes)
    }
}

/// All of a file that has fewer than `limit` bytes.
fn read_if_under(file: &File, limit: usize) -> Result<Option<Vec<u8>>> {
    let stamp = || file.metadata().map(|now| (now.len() as usize, ctime(&now))).map_err(failed);
    // A save that replaces the file changes its ctime too, so one change proves nothing.
    for _ in 0..3 {
        let before = stamp()?;
        if before.0 >= limit {
            return Ok(None);
        }
        let bytes =
            Reader::Watched(Access::Descriptor(file), before.0).header_bytes(0, before.0)?;
        if stamp()? == before {
            return Ok(Some(bytes));
        }
    }
    Err(modified())
}

fn unreadable(path: &Path, reason: io::Error) -> Error {
    match (reason.kind(), fs::read_link(path)) {
        (io::ErrorKind::NotFound, Ok(target)) => {
            error!(Io, "it is a link to {}, which does not exist", target.display())
        }
        (io::ErrorKind::NotFound, Err(_)) => error!(Io, "no such file; check the path"),
        _ => failed(reason),
    }
}

/// A hint at the file that someone who names a model's folder is likely to want.
fn models_in(folder: &Path) -> String {
    let endings = [".safetensors.index.json", ".safetensors", ".gguf", ".npy"];
    let names =
        fs::read_dir(folder).into_iter().flatten().flatten().take(1000).filter_map(|file| {
            let name = file.file_name().into_string().ok()?;
            Some((endings.iter().position(|ending| name.ends_with(ending))?, name))
        });
    names.min().map_or_else(String::new, |(_, name)| format!("; name one in it, such as {name}"))
}
