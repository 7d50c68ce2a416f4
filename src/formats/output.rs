//! The one way in which a file is written: under a temporary name, which then replaces the real one.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{self, Path, PathBuf};
use std::process;
use std::sync::atomic::{AtomicU64, Ordering};

use super::contents::PIECE;
use super::{check_room, system};
use crate::backend::memory::{Array, HostMemory};
use crate::error::{Error, Result, ensure, error};
use crate::process::{file_size_limit, interrupt};
use crate::tensor::{Bool, DType};

/// Makes what `fill` writes the content of `path`, or else changes nothing.
pub fn replace(path: &Path, fill: impl FnOnce(&mut Output) -> Result<()>) -> Result<()> {
    // Paths and buffers are allocated in ways that cannot fail gracefully.
    check_room(PIECE)?;
    let target = follow_links(path).map_err(failed)?;
    let old = open_old(&target)?;
    let folder = target.parent().unwrap_or(&target);
    let (temporary, file) = Temporary::create(folder, if old.is_some() { 0o600 } else { 0o666 })?;
    old.map_or(Ok(()), |old| inherit_access(&old, &file))?;

    let mut out = Output { file: BufWriter::new(file), written: 0, limit: file_size_limit() };
    fill(&mut out)?;
    let file = out.file.into_inner().map_err(|reason| failed(reason.into_error()))?;
    file.sync_all().map_err(failed)?;
    interrupt::check()?;
    fs::rename(&temporary.0, &target).map_err(failed)?;
    // The save has happened, so a folder that cannot be synced is no reason to say otherwise.
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
    Ok(())
}

/// Makes `bytes` the content of `path`, or else changes nothing.
pub fn replace_file(path: &Path, bytes: &[u8]) -> Result<()> {
    replace(path, |out| out.write(bytes)).map_err(|error| error.within(path.display()))
}

pub struct Output {
    file: BufWriter<File>,
    written: usize,
    limit: u64,
}

impl Output {
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.written += bytes.len();
        // The system's own answer is a signal that ends the process.
        ensure!(
            self.written as u64 <= self.limit,
            Io,
            "this process may not write a file of over {} bytes; raise the limit (ulimit -f)",
            self.limit
        );
        bytes.chunks(PIECE).try_for_each(|piece| {
            interrupt::check().and_then(|()| self.file.write_all(piece).map_err(failed))
        })
    }

    /// Writes `byte` up to the next multiple of `alignment`.
    pub fn pad(&mut self, alignment: usize, byte: u8) -> Result<()> {
        (self.written..self.written.next_multiple_of(alignment))
            .try_for_each(|_| self.write(&[byte]))
    }

    /// Writes the present value, without making a whole copy of one that is packed.
    pub fn write_array(&mut self, name: &str, array: &Array) -> Result<()> {
        let named = |error: Error| error.within(format_args!("tensor {name:?}"));
        let (value, size) = (array.snapshot().map_err(named)?, array.nbytes());
        let mut buffer = HostMemory::zeroed(size.min(PIECE))?;
        for offset in (0..size).step_by(PIECE) {
            let piece = &mut buffer.bytes_mut()?[..PIECE.min(size - offset)];
            value.get_bytes(offset, piece).map_err(named)?;
            self.write(if array.dtype() == DType::Bool { narrow(piece) } else { piece })?;
        }
        Ok(())
    }
}

/// The bytes that [`Output::write_array`] writes.
pub fn saved_size(array: &Array) -> usize {
    array.nbytes() / if array.dtype() == DType::Bool { size_of::<Bool>() } else { 1 }
}

/// A bool takes a word in memory, and a byte in a file.
fn narrow(bools: &mut [u8]) -> &[u8] {
    const WORD: usize = size_of::<Bool>();
    let count = bools.len() / WORD;
    for index in 0..count {
        bools[index] = u8::from(bools[index * WORD..][..WORD] != [0; WORD]);
    }
    &bools[..count]
}

/// The name of a file that is removed when this is dropped, if it has not been renamed.
struct Temporary(PathBuf);

impl Temporary {
    fn create(folder: &Path, mode: u32) -> Result<(Self, File)> {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let mut options = File::options();
        options.write(true).create_new(true).mode(mode);
        loop {
            let number = MADE.fetch_add(1, Ordering::Relaxed);
            let path = folder.join(format!(".tannin-{}-{number}.tmp", process::id()));
            match options.open(&path) {
                Ok(file) => return Ok((Self(path), file)),
                Err(reason) if reason.kind() == io::ErrorKind::AlreadyExists => {}
                Err(reason) if reason.kind() == io::ErrorKind::NotFound => {
                    return Err(error!(Io, "there is no folder {}; make it", folder.display()));
                }
                Err(reason) => return Err(failed(reason).within(folder.display())),
            }
        }
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// Where a write to `path` would land, even if nothing is there yet.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = path::absolute(path)?;
    // If links remain after so many, the system refuses the path.
    for _ in 0..40 {
        let Ok(target) = fs::read_link(&path) else { break };
        path.pop();
        path.push(target);
    }
    Ok(path)
}

/// The file to be replaced, if there is one. A rename asks only for the right to write the folder,
/// so the file is opened for writing to learn whether this user may write it.
fn open_old(target: &Path) -> Result<Option<File>> {
    let status = match fs::metadata(target) {
        Err(reason) if reason.kind() == io::ErrorKind::NotFound => return Ok(None),
        status => status.map_err(failed)?,
    };
    ensure!(!status.is_dir(), Io, "it is a folder; name a file in it");
    ensure!(status.is_file(), Io, "it is a pipe, a socket or a device; name a file");
    ensure!(!status.permissions().readonly(), Io, "the file is read-only; use another name");
    let old = File::options().write(true).open(target).map_err(|reason| {
        error!(Io, "the file cannot be written: {reason}; use another name, or ask its owner")
    });
    old.map(Some)
}

/// Gives `new` the owner, the group and the permissions of `old`.
fn inherit_access(old: &File, new: &File) -> Result<()> {
    let (wanted, given) = (old.metadata().map_err(failed)?, new.metadata().map_err(failed)?);
    let (user, group) = (wanted.uid(), wanted.gid());
    if (user, group) != (given.uid(), given.gid()) {
        fchown(new, Some(user), Some(group)).map_err(|reason| {
            error!(
                Io,
                "the file belongs to user {user} and group {group}, and this user cannot give them \
                 the new one: {reason}; save it as that user, remove it first, or use another name"
            )
        })?;
    }
    system::copy_acl(old, new).map_err(failed)?;
    // Some file systems have no permissions. The file was made private.
    let _ = new.set_permissions(wanted.permissions());
    Ok(())
}

fn failed(reason: io::Error) -> Error {
    error!(Io, "{reason}")
}
