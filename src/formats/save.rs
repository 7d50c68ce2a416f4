//! Saving tensors, in any format.

use std::collections::HashSet;
use std::path::Path;

use super::{
    Format, MAX_TENSORS, Metadata, PER_TENSOR, check_room, exhausted, gguf, npy, output, push,
    safetensors,
};
use crate::backend::memory::{Array, BufferType, multi_lock};
use crate::error::{Result, ensure, error};
use crate::fallible;
use crate::process::interrupt;

/// The settings of [`save`].
#[derive(Debug, Clone, Default)]
pub struct SaveOptions {
    format: Option<Format>,
    metadata: Vec<(String, Metadata)>,
}

impl SaveOptions {
    /// Sets the format; by default, the one that the path's extension names.
    pub fn format(self, format: impl Into<Option<Format>>) -> Self {
        Self { format: format.into(), ..self }
    }

    /// Adds a key to the metadata. safetensors takes strings, GGUF any type, and npy nothing.
    pub fn metadata(mut self, key: impl Into<String>, value: impl Into<Metadata>) -> Self {
        self.metadata.push((key.into(), value.into()));
        self
    }

    /// Sets all of the metadata at once.
    pub fn with_metadata(self, metadata: Vec<(String, Metadata)>) -> Self {
        Self { metadata, ..self }
    }

    /// Checks that a file may have `count` tensors. Bindings ask before they gather that many.
    #[doc(hidden)] // For the Ruby gem; not part of the stable interface.
    pub fn check_count(count: usize) -> Result<()> {
        ensure!(
            count <= MAX_TENSORS,
            Argument,
            "there are {count} tensors, and the limit is {MAX_TENSORS}; stack them, or use more files"
        );
        check_room(count * PER_TENSOR)
    }
}

/// Writes named tensors to a file. If that fails or is interrupted, a file that was at `path` is
/// as it was; otherwise it is replaced in one step, and arrays that came from it keep their values.
///
/// The values are those of one moment, even while another thread updates them. The new file keeps
/// the old one's owner, group and permissions, or else the save is refused.
pub fn save(
    path: impl AsRef<Path>,
    tensors: &[(&str, &Array)],
    options: &SaveOptions,
) -> Result<()> {
    let path = path.as_ref();
    write(path, tensors, options)
        .map_err(|error| error.within(format_args!("cannot save {}", path.display())))
}

fn write(path: &Path, tensors: &[(&str, &Array)], options: &SaveOptions) -> Result<()> {
    let format = options.format.or_else(|| path.extension()?.to_str()?.parse().ok());
    let format = format.ok_or_else(|| {
        error!(Argument, "end the path with .safetensors, .gguf or .npy, or name the format")
    })?;
    SaveOptions::check_count(tensors.len())?;
    check_distinct("tensor name", tensors.iter().map(|(name, _)| *name))?;
    check_distinct("metadata key", options.metadata.iter().map(|(key, _)| key.as_str()))?;
    let write = match format {
        Format::Safetensors => safetensors::write,
        Format::Gguf => gguf::write,
        Format::Npy => npy::write,
    };
    let values = snapshots(tensors)?;
    let tensors = fallible::collect(tensors.iter().map(|&(name, _)| name).zip(&values));
    let tensors = tensors.map_err(exhausted)?;
    output::replace(path, |out| write(out, &tensors, &options.metadata))
}

/// The values at one moment. An array that is still in its file stays there, to be streamed.
fn snapshots(tensors: &[(&str, &Array)]) -> Result<Vec<Array>> {
    loop {
        let (mut unread, mut others) = (Vec::new(), Vec::new());
        for &(name, array) in tensors {
            let named = |error: crate::Error| error.within(format_args!("tensor {name:?}"));
            let source = array.buffer.source()?;
            if source.is_none() {
                array
                    .is_in(&BufferType::host())
                    .map_err(named)
                    .and_then(|_| push(&mut others, array))?;
            }
            push(&mut unread, source.map(|source| Array::deferred(array.ty(), source)))?;
        }
        let mut values = multi_lock::snapshots(&others)?.into_iter();
        // One that has been read meanwhile may have been written too.
        let was_read = |array: &Array| !matches!(array.buffer.source(), Ok(Some(_)));
        if !tensors.iter().zip(&unread).any(|((_, array), own)| own.is_some() && was_read(array)) {
            let value = |own: Option<Array>| own.or_else(|| values.next()).expect("each has one");
            return fallible::collect(unread.into_iter().map(value)).map_err(exhausted);
        }
    }
}

fn check_distinct<'a>(what: &str, names: impl ExactSizeIterator<Item = &'a str>) -> Result<()> {
    let mut seen = HashSet::new();
    check_room(3 * names.len() * size_of::<&str>())?;
    seen.try_reserve(names.len()).map_err(exhausted)?;
    for name in names {
        interrupt::check()?;
        ensure!(seen.insert(name), Argument, "the {what} {name:?} is given twice; rename one");
    }
    Ok(())
}
