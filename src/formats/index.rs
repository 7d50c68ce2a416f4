//! The index of a sharded safetensors model: JSON whose `weight_map` gives each tensor's file.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Component, Path};

use serde_json::Value;

use super::contents::Contents;
use super::safetensors::{self, MAX_HEADER};
use super::sniff::{self, Kind};
use super::{Header, damaged};
use crate::error::{Result, ensure, error};
use crate::process::interrupt;

/// The tensors come shard by shard. The metadata is the index's, and then the shards'.
pub fn read(contents: &Contents) -> Result<Header> {
    let mut index = parse(contents)?;
    let metadata = safetensors::strings(index["metadata"].take());
    let mut header = Header { tensors: Vec::new(), metadata };
    let folder = contents.path.parent().unwrap_or(Path::new(""));

    for (file, names) in shards(&index)? {
        interrupt::check()?;
        let path = folder.join(file);
        let shard = read_shard(&path, names)
            .map_err(|error| error.within(format_args!("shard {}", path.display())))?;
        header.tensors.extend(shard.tensors);
        header.metadata.extend(shard.metadata);
    }
    let mut keys = HashSet::new();
    header.metadata.retain(|(key, _)| keys.insert(key.clone()));
    Ok(header)
}

fn parse(file: &[u8]) -> Result<Value> {
    ensure!(
        file.len() <= MAX_HEADER,
        Format,
        "the file is JSON, and too large to be an index, whose limit is {MAX_HEADER} bytes"
    );
    safetensors::check_room_to_parse(file)?;
    serde_json::from_slice(sniff::without_mark(file)).map_err(|reason| {
        let fault = if reason.is_eof() { "truncated" } else { "not valid" };
        error!(Format, "the file begins as JSON, but is {fault} ({reason}); download it again")
    })
}

/// The names of the tensors in each file.
fn shards(index: &Value) -> Result<BTreeMap<&str, BTreeSet<&str>>> {
    let map = index["weight_map"].as_object().ok_or_else(|| {
        error!(
            Format,
            "the file is JSON with no \"weight_map\", so it is not the index of a sharded model; \
             open model.safetensors or model.safetensors.index.json"
        )
    })?;
    let mut shards = BTreeMap::<_, BTreeSet<_>>::new();
    for (name, file) in map {
        let file = file.as_str().filter(|file| !file.is_empty());
        let file = file.ok_or_else(|| damaged(format_args!("tensor {name:?} has no file name")))?;
        // A shard may be a link to elsewhere, as it is in Hugging Face's cache.
        let stays = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        ensure!(
            Path::new(file).components().all(stays),
            Format,
            "the index puts tensor {name:?} in {file:?}; a shard must be named from the index's \
             folder, and lie within it"
        );
        shards.entry(file).or_default().insert(name.as_str());
    }
    Ok(shards)
}

fn read_shard(path: &Path, mut names: BTreeSet<&str>) -> Result<Header> {
    let contents = Contents::open(path)?;
    ensure!(sniff::kind(&contents)? == Kind::Safetensors, Format, "it is not a safetensors file");
    let mut shard = safetensors::read(&contents)?;
    contents.release();
    shard.tensors.retain(|tensor| names.remove(tensor.name()));
    match names.first() {
        Some(name) => Err(error!(
            Format,
            "it lacks tensor {name:?}, which the index puts there; download both again"
        )),
        None => Ok(shard),
    }
}
