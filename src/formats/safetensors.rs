//! safetensors: the length of a JSON header, the header, and the tensors' bytes with no gaps.
//!
//! The crate of that name refuses a whole file for one type that it does not know, and keeps
//! neither the header's order nor the sizes that a truncated file's error needs.

use std::cmp::Reverse;
use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::contents::Contents;
use super::info::Order;
use super::output::Output;
use super::stored::Stored;
use super::{
    Header, Metadata, TensorInfo, check_header_len, check_room, damaged, header_bytes, truncated,
};
use crate::backend::array::Array;
use crate::error::{Result, ensure, error};

/// The format's own limit.
pub const MAX_HEADER: usize = 100_000_000;
const METADATA: &str = "__metadata__";

pub fn read(contents: &Arc<Contents>) -> Result<Header> {
    let len = usize::from_le_bytes(bytemuck::pod_read_unaligned(header_bytes(contents, 0, 8)?));
    let json = header_bytes(contents, 8, len)?;
    check_header_len(len, MAX_HEADER)?;
    check_room_to_parse(json)?;
    let entries: Map<String, Value> = serde_json::from_slice(json)
        .map_err(|reason| damaged(format_args!("its header is not valid JSON ({reason})")))?;

    let mut header = Header { tensors: Vec::new(), metadata: Vec::new() };
    for (name, entry) in entries {
        match name.as_str() {
            METADATA => header.metadata = strings(entry),
            _ => header.tensors.push(tensor(contents, 8 + len, name, &entry)?),
        }
    }
    check_coverage(&header.tensors, 8 + len, contents.len())?;
    Ok(header)
}

/// The parser's allocations cannot fail gracefully, and two bytes of JSON can make a whole value.
pub fn check_room_to_parse(json: &[u8]) -> Result<()> {
    // A list starts with room for four values, and then doubles.
    let values = json.iter().filter(|byte| b",[{".contains(byte)).count();
    check_room(3 * json.len() + values * 4 * size_of::<Value>())
}

/// The entries of a JSON object as metadata. A value that is no string becomes its JSON.
pub fn strings(object: Value) -> Vec<(String, Metadata)> {
    let Value::Object(entries) = object else { return Vec::new() };
    let string = |value| if let Value::String(text) = value { text } else { value.to_string() };
    entries.into_iter().map(|(key, value)| (key, string(value).into())).collect()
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
    let mut in_order: Vec<_> = tensors.iter().collect();
    in_order.sort_by_key(|tensor| (tensor.range.start, tensor.range.end));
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
    let mut header = Map::new();
    if !metadata.is_empty() {
        header.insert(METADATA.into(), metadata.iter().map(string).collect::<Result<_>>()?);
    }
    for &(name, array) in tensors {
        header.insert(name.into(), describe(name, array)?);
    }

    // The widest types go first, so that every tensor is aligned. The header keeps the given order.
    let mut in_order = tensors.to_vec();
    in_order.sort_by_key(|(_, array)| Reverse(Stored::Native(array.dtype()).block()));
    let mut end = 0;
    for &(name, array) in &in_order {
        header[name]["data_offsets"] = json!([end, end + array.nbytes()]);
        end += array.nbytes();
    }

    let json = Value::Object(header).to_string();
    // Readers need a multiple of 8. This puts the first tensor on a cache line too.
    let len = (8 + json.len()).next_multiple_of(64) - 8;
    ensure!(
        len <= MAX_HEADER,
        Argument,
        "the names and the metadata take {len} bytes, and safetensors allows {MAX_HEADER}"
    );
    out.write(&len.to_le_bytes())?;
    out.write(json.as_bytes())?;
    out.pad(64, b' ')?;
    in_order.into_iter().try_for_each(|(name, array)| out.write_array(name, array))
}

fn string((key, value): &(String, Metadata)) -> Result<(&str, &str)> {
    value.as_str().map(|text| (key.as_str(), text)).ok_or_else(|| {
        error!(Argument, "metadata {key:?} must be a UTF-8 string in safetensors; convert it")
    })
}

fn describe(name: &str, array: &Array) -> Result<Value> {
    ensure!(name != METADATA, Argument, "safetensors reserves the name {METADATA}; use another");
    let dtype = array.dtype();
    let spelling = Stored::Native(dtype).in_safetensors().ok_or_else(|| {
        error!(DType, "tensor {name:?} is {dtype}, which safetensors cannot hold; save it as GGUF")
    })?;
    Ok(json!({ "dtype": spelling, "shape": *array.shape() }))
}
