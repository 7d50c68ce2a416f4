//! Files of tensors: safetensors, GGUF and npy.

#[cfg(target_endian = "big")]
compile_error!("Tannin reads and writes files on little-endian processors only");

mod contents;
mod convert;
mod deferred;
mod file;
mod gguf;
mod index;
mod info;
mod json;
mod metadata;
mod npy;
mod output;
mod packed;
mod safetensors;
mod save;
mod sniff;
mod stored;
mod system;
mod watched;

use std::fmt;
use std::str::FromStr;

pub(crate) use convert::single;
pub use file::TensorFile;
pub use info::TensorInfo;
pub use metadata::Metadata;
#[cfg(feature = "toy")]
pub(crate) use output::replace;
pub use output::replace_file;
pub use packed::{NumberFormat, NumberKind};
pub use save::{SaveOptions, save};

use crate::error::{Error, Result, ensure, error};
use crate::fallible;
use crate::process::has_room_for;

/// The most tensors in one file, or in all the shards of a model.
const MAX_TENSORS: usize = 1 << 21;

/// What the few small allocations for one tensor may take. Near a cap on memory, `malloc` gives
/// each of them a page.
const PER_TENSOR: usize = 4 << 10;

/// A kind of file that holds tensors.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// Named tensors with strings for metadata, in one file or in shards.
    Safetensors,
    /// Named tensors, which may be quantized, with typed metadata.
    Gguf,
    /// NumPy's file of one tensor.
    Npy,
}

impl Format {
    const ALL: [Self; 3] = [Self::Safetensors, Self::Gguf, Self::Npy];

    /// `"safetensors"`, `"gguf"` or `"npy"`, which is also the usual extension.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Safetensors => "safetensors",
            Self::Gguf => "gguf",
            Self::Npy => "npy",
        }
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|format| format.name().eq_ignore_ascii_case(name));
        found.ok_or_else(|| {
            error!(Argument, "format {name:?} is not supported; use safetensors, gguf or npy")
        })
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// What a file says of itself.
#[derive(Default)]
struct Header {
    tensors: Vec<TensorInfo>,
    metadata: Vec<(String, Metadata)>,
}

/// The error for a header that cannot be right.
fn damaged(fault: impl fmt::Display) -> Error {
    error!(Format, "the file is damaged: {fault}; download it or save it again")
}

fn exhausted<E>(_: E) -> Error {
    error!(Memory, "out of memory for the file's header")
}

/// Comes before allocations that would abort if they failed.
fn check_room(bytes: usize) -> Result<()> {
    if has_room_for(bytes) { Ok(()) } else { Err(exhausted(())) }
}

fn push<T>(list: &mut Vec<T>, item: T) -> Result<()> {
    fallible::push(list, item).map_err(exhausted)
}

fn check_tensor_count(count: usize) -> Result<()> {
    ensure!(
        count <= MAX_TENSORS,
        Format,
        "it lists over {MAX_TENSORS} tensors, which is the limit"
    );
    Ok(())
}

fn check_header_len(len: usize, most: usize) -> Result<()> {
    if len > most {
        return Err(damaged(format_args!(
            "its header claims {len} bytes, and the limit is {most}"
        )));
    }
    Ok(())
}

/// The error for a file of `actual` bytes, whose header calls for `expected`.
fn truncated(expected: impl fmt::Display, actual: usize) -> Error {
    error!(
        Format,
        "the file is truncated: it should have {expected} bytes, but has {actual}; \
         download it or save it again"
    )
}
