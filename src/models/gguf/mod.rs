//! A GGUF file, in the terms of the folder that llama.cpp's converter made it from.

mod decoders;
mod encoders;

use std::path::Path;

use serde_json::{Map, Value, json};

use super::pretrained::Tensors;
use crate::text::config::{Config, refusal};
use crate::{Metadata, Result, TensorFile};

/// Pairs of a name in GGUF and one in transformers. In a tensor's name, `#` is a layer's number.
type Names = &'static [(&'static str, &'static str)];

const SETTINGS: Names = &[
    ("block_count", "num_hidden_layers"),
    ("context_length", "max_position_embeddings"),
    ("embedding_length", "hidden_size"),
    ("feed_forward_length", "intermediate_size"),
    ("attention.head_count", "num_attention_heads"),
    ("attention.layer_norm_epsilon", "layer_norm_eps"),
    ("pooling_type", "pooling_type"),
];

struct Architecture {
    model_type: &'static str,
    /// Its own come first, and then those that it shares with others.
    tensor_names: [Names; 2],
    setting_names: Names,
    /// Those that are more than another name.
    settings: Map<String, Value>,
}

/// The settings and the tensors of the model whose file, or first part, is `first`.
pub(super) fn open(path: &Path, first: TensorFile) -> Result<(Config, Tensors)> {
    let name = first.metadata_value("general.architecture").and_then(Metadata::as_str);
    let name = name.unwrap_or_default().to_owned();
    let own = first.metadata().iter().filter_map(|(key, value)| {
        let general =
            (key.starts_with("general.") || key.ends_with("_token_id")).then_some(key.as_str());
        let key = key.strip_prefix(&name).and_then(|key| key.strip_prefix('.')).or(general)?;
        Some((key.to_owned(), json_of(value)))
    });
    let own = Config::new(path, own.collect());
    let mut tensors = Tensors::new(path, parts(path, first)?)?;

    let found = match encoders::architecture(&name, &own, &tensors)? {
        None => decoders::architecture(&name, &own, &mut tensors)?,
        found => found,
    };
    let Architecture { model_type, tensor_names, setting_names, mut settings } =
        found.ok_or_else(|| {
            let all =
                "bert, modern-bert, llama, qwen2, qwen3, qwen3moe, gemma3, smollm3, phi3 and gpt2";
            refusal(path, format_args!("its architecture is {name:?}; Tannin has {all}"))
        })?;
    settings.extend(renamed(&own, SETTINGS).chain(renamed(&own, setting_names)));
    settings.insert("model_type".into(), model_type.into());
    settings.extend(
        rows(&tensors, "token_embd.weight").map(|count| ("vocab_size".into(), count.into())),
    );
    tensors.rename(|name| {
        tensor_names.iter().find_map(|names| translate(name, names)).unwrap_or_else(|| name.into())
    })?;
    Ok((Config::new(path, settings), tensors))
}

fn renamed(own: &Config, names: Names) -> impl Iterator<Item = (String, Value)> {
    names.iter().filter_map(|&(from, to)| Some((to.into(), own.values.get(from)?.clone())))
}

fn rows(tensors: &Tensors, name: &str) -> Option<usize> {
    tensors.info(name).map(|info| info.shape().iter().rev().nth(1).copied().unwrap_or(1))
}

/// The files of a model that is split into `name-00001-of-00003.gguf` and so on.
fn parts(path: &Path, first: TensorFile) -> Result<Vec<TensorFile>> {
    let count = first.metadata_value("split.count").and_then(Metadata::as_i64).unwrap_or(1);
    let mut files = vec![first];
    let suffix = |part| format!("-{part:05}-of-{count:05}.gguf");
    for part in 2..=count {
        let stem = path.file_name().and_then(|name| name.to_str()?.strip_suffix(&suffix(1)));
        let stem = stem.ok_or_else(|| {
            refusal(
                path,
                format_args!("it is one of {count} parts; give the one that ends in {}", suffix(1)),
            )
        })?;
        files.push(TensorFile::open(path.with_file_name(format!("{stem}{}", suffix(part))))?);
    }
    Ok(files)
}

fn translate(name: &str, names: Names) -> Option<String> {
    let (layer, kind) = name.rsplit_once('.')?;
    let number = layer.split('.').nth(1).filter(|_| layer.starts_with("blk.")).unwrap_or("#");
    let pattern = layer.replacen(number, "#", 1);
    let (_, theirs) = names.iter().find(|(own, _)| *own == pattern)?;
    Some(format!("{}.{kind}", theirs.replace('#', number)))
}

fn json_of(value: &Metadata) -> Value {
    match value {
        Metadata::Bool(flag) => json!(flag),
        Metadata::String(text) => json!(text),
        Metadata::Array(all) => all.iter().map(json_of).collect(),
        number => number.as_i64().map_or_else(|| json!(number.as_f64()), Value::from),
    }
}
