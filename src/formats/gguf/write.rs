//! Writes GGUF, version 3.

use super::{ALIGNMENT, MAGIC, MAX_ITEMS, alignment};
use crate::backend::array::Array;
use crate::error::{Result, ensure, error};
use crate::formats::Metadata;
use crate::formats::metadata::tag;
use crate::formats::output::Output;

pub fn write(
    out: &mut Output,
    tensors: &[(&str, &Array)],
    metadata: &[(String, Metadata)],
) -> Result<()> {
    // Other readers insist on a power of two.
    let alignment = alignment(metadata).filter(|bytes| bytes.is_power_of_two());
    let alignment = alignment
        .ok_or_else(|| error!(Argument, "{ALIGNMENT} must be a uint32 that is a power of two"))?;
    // What is saved must open again.
    let mut items: usize = tensors.iter().map(|(_, array)| 1 + array.shape().len()).sum();
    for (key, entry) in metadata {
        items += count_items(key, entry, 0)?;
    }
    ensure!(
        items <= MAX_ITEMS,
        Argument,
        "the header has {items} items, and the limit is {MAX_ITEMS}; save long arrays as tensors"
    );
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

/// A value and all those within it. Arrays are checked on the way.
fn count_items(key: &str, entry: &Metadata, depth: usize) -> Result<usize> {
    let Metadata::Array(items) = entry else { return Ok(1) };
    let most = Metadata::MAX_DEPTH;
    ensure!(depth < most, Argument, "metadata {key:?} is nested over {most} deep");
    ensure!(
        items.iter().all(|item| item.code() == items[0].code()),
        Argument,
        "metadata {key:?} mixes types; the values of an array must all have one"
    );
    items.iter().try_fold(1, |count, item| Ok(count + count_items(key, item, depth + 1)?))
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
        Metadata::Array(items) => {
            let tag = items.first().map_or(tag::STRING, Metadata::code);
            out.write(&tag.to_le_bytes())?;
            out.write(&items.len().to_le_bytes())?;
            items.iter().try_for_each(|item| value(out, item))
        }
    }
}
