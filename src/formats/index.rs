//! The index of a sharded safetensors model: JSON whose `weight_map` gives each tensor's file.

use std::collections::HashSet;
use std::path::{Component, Path};

use serde_json::Value;

use super::contents::{Contents, Reader};
use super::json::Json;
use super::safetensors::{self, MAX_HEADER};
use super::sniff::{self, Kind};
use super::{Header, check_room, check_tensor_count, damaged, exhausted, push};
use crate::error::{Result, ensure, error};
use crate::fallible;
use crate::process::interrupt;

/// The largest models have some hundreds.
const MAX_SHARDS: usize = 1 << 14;

/// A tensor's file, and its name.
type Entry = (String, String);

/// The tensors come shard by shard. The metadata is the index's, and then the shards'.
pub fn read(file: Reader, path: &Path) -> Result<Header> {
    let mut header = Header::default();
    let mut entries = parse(file, &mut header)?;
    entries.sort_unstable();
    let shards = entries.chunk_by(|a, b| a.0 == b.0);
    ensure!(
        shards.clone().count() <= MAX_SHARDS,
        Format,
        "the index lists over {MAX_SHARDS} shards, which is the limit"
    );

    let (mut metadata, mut keys, mut bytes) = (Vec::new(), HashSet::new(), 0);
    let mut keep_new_keys = |header: &mut Header| {
        for (key, value) in header.metadata.drain(..) {
            interrupt::check().and_then(|()| check_room(key.len()))?;
            keys.try_reserve(1).map_err(exhausted)?;
            if keys.insert(key.clone()) {
                bytes += key.len() + value.as_bytes().map_or(0, <[u8]>::len);
                push(&mut metadata, (key, value))?;
            }
        }
        ensure!(
            bytes <= MAX_HEADER,
            Format,
            "the metadata is over the limit of {MAX_HEADER} bytes"
        );
        Ok(())
    };
    keep_new_keys(&mut header)?;
    for entries in shards {
        let path = path.parent().unwrap_or(Path::new("")).join(&entries[0].0);
        let mut shard = read_shard(&path, entries)
            .map_err(|error| error.within(format_args!("shard {}", path.display())))?;
        keep_new_keys(&mut shard)?;
        shard.tensors.into_iter().try_for_each(|tensor| push(&mut header.tensors, tensor))?;
    }
    Ok(Header { metadata, ..header })
}

/// Gives the entries of the weight map, and adds the index's metadata to `header`.
fn parse(file: Reader, header: &mut Header) -> Result<Vec<Entry>> {
    ensure!(
        file.size() <= MAX_HEADER,
        Format,
        "the file is JSON, and too large to be an index, whose limit is {MAX_HEADER} bytes"
    );
    let invalid = |fault: &str, at| {
        error!(Format, "the file begins as JSON, but is {fault} at byte {at}; download it again")
    };
    let (text, mut entries, mut has_map) = (file.header_bytes(0, file.size())?, Vec::new(), false);
    Json::walk(sniff::without_mark(&text), invalid, |json, key| match &*key {
        "metadata" => safetensors::strings(json, &mut header.metadata),
        "weight_map" => {
            has_map = json.object(|json, name| {
                check_tensor_count(entries.len() + 1)?;
                push(&mut entries, (shard_name(&name, json.value()?)?, name))
            })?;
            Ok(())
        }
        _ => json.value().map(drop),
    })?;
    ensure!(
        has_map,
        Format,
        "the file is JSON with no \"weight_map\", so it is not the index of a sharded model; \
         open model.safetensors or model.safetensors.index.json"
    );
    Ok(entries)
}

/// The file that the weight map gives for the tensor `name`.
fn shard_name(name: &str, value: Value) -> Result<String> {
    let file = match value {
        Value::String(file) if !file.is_empty() => file,
        _ => return Err(damaged(format_args!("tensor {name:?} has no file name"))),
    };
    // A shard may be a link to elsewhere, as it is in Hugging Face's cache.
    let stays = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    ensure!(
        Path::new(&file).components().all(stays),
        Format,
        "the index puts tensor {name:?} in {file:?}; a shard must be named from the index's \
         folder, and lie within it"
    );
    Ok(file)
}

/// A shard's header, with only the tensors of `entries`, which are sorted.
fn read_shard(path: &Path, entries: &[Entry]) -> Result<Header> {
    let contents = Contents::open(path)?;
    let mut shard = contents.read(|file| {
        ensure!(sniff::kind(file)? == Kind::Safetensors, Format, "it is not a safetensors file");
        safetensors::read(file, &contents)
    })?;
    let position = |name: &str| entries.binary_search_by(|entry| entry.1.as_str().cmp(name));
    let mut found = fallible::zeroed::<bool>(entries.len()).map_err(exhausted)?;
    shard.tensors.retain(|tensor| position(tensor.name()).map(|at| found[at] = true).is_ok());
    match entries.iter().zip(found).find(|(_, is_found)| !is_found) {
        Some(((_, name), _)) => Err(error!(
            Format,
            "it lacks tensor {name:?}, which the index puts there; download both again"
        )),
        None => Ok(shard),
    }
}
