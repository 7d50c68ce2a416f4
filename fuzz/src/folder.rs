//! A folder as one JSON object, so that a mutation changes a setting and leaves the syntax whole.
//!
//! Each member is a file. A string is its text. A GGUF or safetensors file is its `metadata`, and
//! the shapes of its `tensors`, after `"int32"` if they hold integers. Any other file is its JSON.

use std::path::{Component, Path, PathBuf};
use std::{env, fs, process};

use serde_json::{Map, Value, json};
use tannin::{Array, DType, Metadata, Result, SaveOptions, TensorFile};

const MAX_ELEMENTS: u64 = 1 << 17;

/// An empty folder.
pub fn scratch() -> PathBuf {
    let folder = env::temp_dir().join(format!("tannin-fuzz-{}", process::id()));
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir(&folder).unwrap();
    folder
}

fn has_tensors(name: &str) -> bool {
    name.ends_with(".gguf") || name.ends_with(".safetensors")
}

/// Gives the folder, or the first GGUF file in it.
pub fn write(files: &Value) -> Result<PathBuf> {
    let (folder, mut gguf) = (scratch(), None);
    let is_inside =
        |name: &str| Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
    for (name, content) in members(files).filter(|(name, _)| is_inside(name)) {
        let path = folder.join(name);
        // A name that the system refuses is a file less.
        let _ = fs::create_dir_all(path.parent().unwrap());
        match content {
            Value::String(text) => drop(fs::write(&path, text)),
            _ if has_tensors(name) => write_tensors(&path, content)?,
            _ => drop(fs::write(&path, content.to_string())),
        }
        gguf = gguf.or(name.ends_with(".gguf").then_some(path));
    }
    Ok(gguf.unwrap_or(folder))
}

fn members(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn write_tensors(path: &Path, file: &Value) -> Result<()> {
    let tensors = members(&file["tensors"]).filter_map(|(name, own)| Some((&**name, array(own)?)));
    let tensors: Vec<_> = tensors.collect();
    let all = members(&file["metadata"]).map(|(key, value)| (key.clone(), metadata(value)));
    let options = SaveOptions::default().with_metadata(all.collect());
    tannin::save(path, &Vec::from_iter(tensors.iter().map(|(name, own)| (*name, own))), &options)
}

fn array(description: &Value) -> Option<Array> {
    let lengths = description.as_array()?.iter().filter_map(Value::as_u64);
    lengths.clone().try_fold(1, u64::checked_mul).filter(|&count| count <= MAX_ELEMENTS)?;
    let shape = Vec::from_iter(lengths.map(|length| length as usize));
    match description[0] == "int32" {
        true => Array::from_fn(&shape, |at| 3 - at as i32).ok(),
        false => Array::from_fn(&shape, |at| (at % 7) as f32 / 8.0 - 0.25).ok(),
    }
}

fn metadata(value: &Value) -> Metadata {
    match value {
        Value::Bool(flag) => Metadata::Bool(*flag),
        Value::String(text) => Metadata::String(text.clone()),
        Value::Array(items) => Metadata::Array(items.iter().map(metadata).collect()),
        _ => match (value.as_i64(), value.as_f64()) {
            (Some(integer), _) => Metadata::I64(integer),
            (_, Some(real)) => Metadata::F32(real as f32),
            _ => Metadata::String(value.to_string()),
        },
    }
}

/// The opposite of [`write`], for one file.
pub fn describe(path: &Path) -> Value {
    if !has_tensors(path.to_str().unwrap()) {
        return describe_text(&fs::read_to_string(path).unwrap());
    }
    let file = TensorFile::open(path).unwrap();
    let metadata = file.metadata().iter().map(|(key, value)| (key.clone(), json_of(value)));
    let tensors = file.tensors().iter().map(|info| {
        let kind = (info.dtype() == Some(DType::I32)).then(|| json!("int32"));
        let lengths = info.shape().iter().map(|&length| length.into());
        (info.name().to_owned(), kind.into_iter().chain(lengths).collect())
    });
    json!({ "metadata": Map::from_iter(metadata), "tensors": Map::from_iter(tensors) })
}

pub fn describe_text(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|_| text.into())
}

fn json_of(value: &Metadata) -> Value {
    match (value, value.as_array(), value.as_bytes()) {
        (Metadata::Bool(flag), ..) => json!(flag),
        (_, Some(items), _) => items.iter().map(json_of).collect(),
        (.., Some(bytes)) => json!(String::from_utf8_lossy(bytes)),
        _ => value.as_i64().map_or(json!(value.as_f64()), Value::from),
    }
}
