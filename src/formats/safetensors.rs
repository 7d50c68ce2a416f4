//! safetensors: the length of a JSON header, the header, and the tensors' bytes with no gaps.
//!
//! The crate of that name refuses a whole file for one type that it does not know, and keeps
//! neither the header's order nor the sizes that a truncated file's error needs.

use std::cmp::Reverse;
use std::io::{self, Write};
use std::sync::Arc;

use serde_json::Value;

use super::contents::{Contents, Reader};
use super::info::Order;
use super::json::Json;
use super::output::{Output, saved_size};
use super::stored::Stored;
use super::{
    Header, Metadata, PER_TENSOR, TensorInfo, check_header_len, check_room, check_tensor_count,
    damaged, exhausted, push, truncated,
};
use crate::backend::memory::Array;
use crate::error::{Error, Result, ensure, error};
use crate::fallible;
use crate::process::interrupt;

/// The format's own limit.
pub const MAX_HEADER: usize = 100_000_000;
const METADATA: &str = "__metadata__";

pub fn read(file: Reader, contents: &Arc<Contents>) -> Result<Header> {
    let len = usize::from_le_bytes(bytemuck::pod_read_unaligned(&file.header_bytes(0, 8)?));
    file.header_range(8, len).and_then(|_| check_header_len(len, MAX_HEADER))?;
    let invalid = |_: &str, at| damaged(format_args!("its header is not valid JSON at byte {at}"));
    let mut header = Header::default();
    Json::walk(&file.header_bytes(8, len)?, invalid, |json, name| {
        if name == METADATA {
            return strings(json, &mut header.metadata);
        }
        check_tensor_count(header.tensors.len() + 1).and_then(|()| check_room(PER_TENSOR))?;
        push(&mut header.tensors, tensor(contents, 8 + len, name, &json.value()?)?)
    })?;
    check_coverage(&header.tensors, 8 + len, file.size())?;
    Ok(header)
}

/// Adds the entries of a JSON object to `metadata`.
pub fn strings(json: &mut Json, metadata: &mut Vec<(String, Metadata)>) -> Result<()> {
    json.object(|json, key| push(metadata, (key, json.string()?.into()))).map(drop)
}

fn tensor(
    contents: &Arc<Contents>,
    data: usize,
    name: String,
    entry: &Value,
) -> Result<TensorInfo> {
    let invalid = |field| damaged(format_args!("tensor {name:?} has no valid {field}"));
    let numbers = |field| {
        let number = |value: &Value| value.as_u64().map(|number| number as usize);
        let list = entry[field].as_array().and_then(|list| list.iter().map(number).collect());
        list.ok_or_else(|| invalid(field))
    };
    let dtype = entry["dtype"].as_str().ok_or_else(|| invalid("dtype"))?;
    let stored = Stored::from_safetensors(dtype).unwrap_or(Stored::Other(dtype.into(), None));
    let shape: Vec<usize> = numbers("shape")?;
    let range = match numbers("data_offsets")?[..] {
        [start, end] if start <= end && end <= usize::MAX - data => data + start..data + end,
        _ => return Err(invalid("data_offsets")),
    };
    if let Some(bytes) = stored.bytes(&name, &shape)?.filter(|&bytes| bytes != range.len()) {
        return Err(damaged(format_args!(
            "tensor {name:?} is {} {shape:?}, which takes {bytes} bytes, but it has {}",
            stored.name(),
            range.len()
        )));
    }
    Ok(TensorInfo {
        name,
        shape,
        stored,
        order: Order::default(),
        contents: contents.clone(),
        range,
    })
}

/// Checks that the tensors fill the file from `end` on, each byte once.
fn check_coverage(tensors: &[TensorInfo], mut end: usize, size: usize) -> Result<()> {
    let mut in_order = fallible::collect(tensors.iter()).map_err(exhausted)?;
    in_order.sort_unstable_by_key(|tensor| (tensor.range.start, tensor.range.end));
    for TensorInfo { name, range, .. } in in_order {
        if range.start != end {
            let fault = if range.start < end { "overlaps another" } else { "comes after a gap" };
            return Err(damaged(format_args!("tensor {name:?} {fault}")));
        }
        end = range.end;
    }
    match size {
        _ if size < end => Err(truncated(end, size)),
        _ if size > end => Err(damaged(format_args!("it should have {end} bytes, but has {size}"))),
        _ => Ok(()),
    }
}

pub fn write(
    out: &mut Output,
    tensors: &[(&str, &Array)],
    metadata: &[(String, Metadata)],
) -> Result<()> {
    // The widest types go first, so that every tensor is aligned. The header keeps the given order.
    let mut in_order = fallible::collect(0..tensors.len()).map_err(exhausted)?;
    let width = |index: usize| Stored::of(tensors[index].1.dtype()).block();
    in_order.sort_unstable_by_key(|&index| (Reverse(width(index)), index));
    let (mut starts, mut end) = (fallible::zeroed(tensors.len()).map_err(exhausted)?, 0);
    for &index in &in_order {
        starts[index] = end;
        end += saved_size(tensors[index].1);
    }

    let mut json = Text::default();
    json.put("{")?;
    if !metadata.is_empty() {
        json.key(METADATA).and_then(|()| json.put("{"))?;
        for (key, value) in metadata {
            let text = value.as_str().ok_or_else(|| {
                error!(
                    Argument,
                    "metadata {key:?} must be a UTF-8 string in safetensors; convert it"
                )
            })?;
            json.key(key).and_then(|()| json.string(text))?;
        }
        json.put("}")?;
    }
    for (&(name, array), start) in tensors.iter().zip(starts) {
        json.key(name).and_then(|()| json.put(&describe(name, array, start)?))?;
    }
    json.put("}")?;

    out.write(&padded(json.bytes.len()).to_le_bytes())?;
    out.write(&json.bytes)?;
    out.pad(64, b' ')?;
    in_order.into_iter().try_for_each(|index| out.write_array(tensors[index].0, tensors[index].1))
}

/// Readers need a header's length to be a multiple of 8. This one also puts the first tensor on a
/// cache line.
fn padded(len: usize) -> usize {
    (8 + len).next_multiple_of(64) - 8
}

fn describe(name: &str, array: &Array, start: usize) -> Result<String> {
    ensure!(name != METADATA, Argument, "safetensors reserves the name {METADATA}; use another");
    let (dtype, end) = (array.dtype(), start + saved_size(array));
    let spelling = Stored::of(dtype).in_safetensors().ok_or_else(|| {
        error!(DType, "tensor {name:?} is {dtype}, which safetensors cannot hold; save it as GGUF")
    })?;
    let shape = Value::from(&*array.shape());
    Ok(format!(r#"{{"dtype":"{spelling}","shape":{shape},"data_offsets":[{start},{end}]}}"#))
}

/// A header's JSON, which stops growing at the limit, or when memory runs out.
#[derive(Default)]
struct Text {
    bytes: Vec<u8>,
}

impl Text {
    fn put(&mut self, text: &str) -> Result<()> {
        self.extend(text.as_bytes())
    }

    fn key(&mut self, key: &str) -> Result<()> {
        self.put(if self.bytes.ends_with(b"{") { "" } else { "," })?;
        self.string(key).and_then(|()| self.put(":"))
    }

    fn string(&mut self, text: &str) -> Result<()> {
        serde_json::to_writer(self, text)
            .map_err(|reason| io::Error::from(reason).downcast::<Error>().unwrap_or_else(exhausted))
    }

    fn extend(&mut self, more: &[u8]) -> Result<()> {
        let len = self.bytes.len() + more.len();
        ensure!(
            padded(len) <= MAX_HEADER,
            Argument,
            "the names and the metadata take over {MAX_HEADER} bytes, which is all that safetensors \
             allows; save long values as tensors"
        );
        if len > self.bytes.capacity() {
            interrupt::check().and_then(|()| check_room(2 * len))?;
            self.bytes.try_reserve(more.len()).map_err(exhausted)?;
        }
        self.bytes.extend_from_slice(more);
        Ok(())
    }
}

impl Write for Text {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.extend(bytes).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
