//! A target for each parser.

mod files;
mod models;
mod text;

use serde_json::Value;
use tannin::Result;

use crate::seeds;

pub struct Target {
    pub name: &'static str,
    pub input: Input,
    /// Where the parser's source is, whose strings the mutations of JSON use.
    pub sources: &'static [&'static str],
}

/// How a target runs an input, and its seeds.
pub enum Input {
    Bytes(fn(&[u8]) -> Result<()>, fn() -> Vec<Vec<u8>>),
    Json(fn(&Value) -> Result<()>, fn() -> Vec<Value>),
}

impl Target {
    pub fn run(&self, bytes: &[u8]) -> Result<()> {
        match self.input {
            Input::Bytes(run, _) => run(bytes),
            Input::Json(run, _) => serde_json::from_slice(bytes).map_or(Ok(()), |json| run(&json)),
        }
    }
}

const fn bytes(
    name: &'static str,
    run: fn(&[u8]) -> Result<()>,
    seeds: fn() -> Vec<Vec<u8>>,
) -> Target {
    Target { name, input: Input::Bytes(run, seeds), sources: &[] }
}

const fn json(
    name: &'static str,
    run: fn(&Value) -> Result<()>,
    seeds: fn() -> Vec<Value>,
    sources: &'static [&'static str],
) -> Target {
    Target { name, input: Input::Json(run, seeds), sources }
}

const TOKENIZER: &[&str] = &["src/text/tokenizer"];

pub static TARGETS: [Target; 19] = [
    bytes("gguf", files::tensors, || seeds::files(".gguf")),
    bytes("safetensors", files::tensors, || seeds::files(".safetensors")),
    bytes("npy", files::tensors, || seeds::files(".npy")),
    bytes("index", files::tensors, || seeds::files(".json")),
    bytes("toy", files::toy, || seeds::files(".gguf")),
    json("checkpoint", files::checkpoint, seeds::checkpoints, &["src/session/train/checkpoint.rs"]),
    bytes("text_file", text::text_file, text::text_files),
    json("tokenizer_json", text::definition, seeds::definitions, TOKENIZER),
    json("tokenizer_folder", text::pretrained, seeds::tokenizer_folders, TOKENIZER),
    json("tokenizer_gguf", text::pretrained, seeds::vocabularies, TOKENIZER),
    json("template", text::template, seeds::templates, &["src/text/chat"]),
    json(
        "tool_calls",
        text::tool_calls,
        || seeds::written("tool_calls"),
        &["src/text/tool_calls.rs"],
    ),
    json("schema", text::schema, || seeds::written("schemas"), &["src/text/constraint"]),
    json(
        "einsum",
        models::einsum,
        || seeds::written("einsum"),
        &["src/session/ops/composed/einsum.rs"],
    ),
    json("encoder", models::model, seeds::encoders, &["src/models/encoders", "src/models/tasks"]),
    json("decoder", models::decoder, seeds::decoders, &["src/models/decoders"]),
    json("gguf_model", models::model, seeds::gguf_models, &["src/models/gguf"]),
    json("adapter", models::adapter, seeds::adapters, &["src/models/adapter.rs"]),
    json("request", models::request, || seeds::written("requests"), &["src/generate/options.rs"]),
];

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
