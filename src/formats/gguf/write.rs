//! Writes GGUF, version 3, and refuses the names, shapes and keys that ggml would not open.

use super::{ALIGNMENT, MAGIC, alignment};
use crate::backend::memory::Array;
use crate::error::{Result, ensure, error};
use crate::formats::Metadata;
use crate::formats::metadata::tag;
use crate::formats::output::Output;
use crate::process::interrupt;
use crate::tensor::DType;

/// ggml keeps a tensor's name in 64 bytes, with a NUL.
const MAX_NAME: usize = 63;
const MAX_AXES: usize = 4;
/// The format asks for a multiple of 8. No use is known for more than a huge page.
const ALIGNMENTS: std::ops::RangeInclusive<usize> = 8..=2 << 20;

pub fn write(
    out: &mut Output,
    tensors: &[(&str, &Array)],
    metadata: &[(String, Metadata)],
) -> Result<()> {
    let alignment = check(tensors, metadata)?;
    out.write(MAGIC)?;
    out.write(&3u32.to_le_bytes())?;
    out.write(&tensors.len().to_le_bytes())?;
    out.write(&metadata.len().to_le_bytes())?;
    for (key, entry) in metadata {
        string(out, key.as_bytes())?;
        out.write(&entry.code().to_le_bytes())?;
        value(out, entry)?;
    }

    let mut offset = 0usize;
    for (name, array) in tensors {
        let shape = array.shape();
        string(out, name.as_bytes())?;
        out.write(&(shape.len() as u32).to_le_bytes())?;
        shape.iter().rev().try_for_each(|length| out.write(&length.to_le_bytes()))?;
        out.write(&array.dtype().code().to_le_bytes())?;
        out.write(&offset.to_le_bytes())?;
        offset += array.nbytes().next_multiple_of(alignment);
    }
    for (name, array) in tensors {
        out.pad(alignment, 0)?;
        out.write_array(name, array)?;
    }
    out.pad(alignment, 0)
}

/// Gives the alignment, if the file would open again, here and in ggml.
fn check(tensors: &[(&str, &Array)], metadata: &[(String, Metadata)]) -> Result<usize> {
    // The magic, the version and the two counts.
    let mut size = Size { items: 0, bytes: 24 };
    for &(name, array) in tensors {
        check_tensor(name, array).map_err(|error| error.within(format_args!("tensor {name:?}")))?;
        let axes = array.shape().len();
        size.add(1 + axes, 24 + name.len() + 8 * axes, 0)?;
    }
    for (key, entry) in metadata {
        let checked = check_key(key).and_then(|()| size.add(1, 12 + key.len(), 0));
        checked
            .and_then(|()| size.add_value(entry, 0))
            .map_err(|error| error.within(format_args!("metadata {key:?}")))?;
    }
    let is_valid = |bytes: &usize| bytes.is_power_of_two() && ALIGNMENTS.contains(bytes);
    alignment(metadata).filter(is_valid).ok_or_else(|| {
        let (least, most) = ALIGNMENTS.into_inner();
        error!(
            Argument,
            "{ALIGNMENT} must be a uint32 that is a power of two, from {least} to {most}"
        )
    })
}

fn check_key(key: &str) -> Result<()> {
    ensure!(!key.is_empty(), Argument, "ggml does not read an empty key; name it");
    check_no_nul(key)
}

fn check_no_nul(name: &str) -> Result<()> {
    ensure!(!name.contains('\0'), Argument, "ggml would end the name at its NUL; rename it");
    Ok(())
}

fn check_tensor(name: &str, array: &Array) -> Result<()> {
    let (len, shape) = (name.len(), array.shape());
    ensure!(
        array.dtype() != DType::Bool,
        DType,
        "it is bool, which GGUF cannot hold; convert it to int32, or use safetensors"
    );
    ensure!(
        len <= MAX_NAME,
        Argument,
        "its name has {len} bytes, and ggml reads at most {MAX_NAME}; shorten it, or use safetensors"
    );
    ensure!(
        shape.len() <= MAX_AXES,
        Argument,
        "it has {} axes, and ggml reads at most {MAX_AXES}; reshape it, or use safetensors",
        shape.len()
    );
    check_no_nul(name)
}

/// What a header has so far.
struct Size {
    items: usize,
    bytes: usize,
}

impl Size {
    fn add(&mut self, items: usize, bytes: usize, depth: usize) -> Result<()> {
        (self.items, self.bytes) = (self.items + items, self.bytes + bytes);
        interrupt::check().and_then(|()| Metadata::check_size(self.items, self.bytes, depth))
    }

    /// Arrays are checked on the way. Every number counts as the widest.
    fn add_value(&mut self, entry: &Metadata, depth: usize) -> Result<()> {
        let Some((items, code)) = entry.as_array().zip(entry.item_code()) else {
            return self.add(0, 8 + entry.as_bytes().map_or(0, <[u8]>::len), depth);
        };
        ensure!(code <= tag::F64, Argument, "GGUF has no type {code}; give one from 0 to 12");
        self.add(items.len(), 12, depth + 1)?;
        items.iter().try_for_each(|item| {
            ensure!(
                item.code() == code,
                Argument,
                "it mixes types; the values of an array must all have one"
            );
            self.add_value(item, depth + 1)
        })
    }
}

fn string(out: &mut Output, text: &[u8]) -> Result<()> {
    out.write(&text.len().to_le_bytes()).and_then(|()| out.write(text))
}

fn value(out: &mut Output, entry: &Metadata) -> Result<()> {
    match entry {
        Metadata::U8(number) => out.write(&number.to_le_bytes()),
        Metadata::I8(number) => out.write(&number.to_le_bytes()),
        Metadata::U16(number) => out.write(&number.to_le_bytes()),
        Metadata::I16(number) => out.write(&number.to_le_bytes()),
        Metadata::U32(number) => out.write(&number.to_le_bytes()),
        Metadata::I32(number) => out.write(&number.to_le_bytes()),
        Metadata::U64(number) => out.write(&number.to_le_bytes()),
        Metadata::I64(number) => out.write(&number.to_le_bytes()),
        Metadata::F32(number) => out.write(&number.to_le_bytes()),
        Metadata::F64(number) => out.write(&number.to_le_bytes()),
        Metadata::Bool(truth) => out.write(&[u8::from(*truth)]),
        Metadata::String(text) => string(out, text.as_bytes()),
        Metadata::Bytes(text) => string(out, text),
        Metadata::Array(_) | Metadata::EmptyArray(_) => {
            let items = entry.as_array().unwrap_or_default();
            out.write(&entry.item_code().unwrap_or_default().to_le_bytes())?;
            out.write(&items.len().to_le_bytes())?;
            items.iter().try_for_each(|item| value(out, item))
        }
    }
}
