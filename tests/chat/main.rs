//! Chat templates, schemas and tool calls.
#![cfg(feature = "models")]

#[path = "../common/mod.rs"]
mod common;
mod constraints;
mod peers;
mod templates;
mod tool_calls;

use serde_json::{Map, Value, json};
use tannin::text::Tokenizer;

const CONTROLS: [&str; 6] = ["<s>", "</s>", "<|im_start|>", "<|im_end|>", "<|user|>", "[INST]"];

/// A BPE `tokenizer.json` with the `CONTROLS` first, and a `</think>` that is not special.
fn definition(tokens: Vec<String>, merges: Value, mut stages: Value) -> Value {
    let added: Vec<_> = CONTROLS.into_iter().chain(["</think>"]).collect();
    let entry = |(id, content): (usize, &&str)| {
        json!({
            "id": id, "content": content, "special": id < CONTROLS.len(), "normalized": false,
            "single_word": false, "lstrip": false, "rstrip": false,
        })
    };
    stages["added_tokens"] = added.iter().enumerate().map(entry).collect();
    let all = added.into_iter().map(String::from).chain(tokens);
    let vocab: Map<_, _> = all.zip((0..).map(Value::from)).collect();
    stages["model"] =
        json!({ "type": "BPE", "vocab": vocab, "merges": merges, "byte_fallback": true });
    stages
}

fn byte_level_json() -> Value {
    let bytes = ('!'..='~').chain('¡'..='¬').chain('®'..='\u{143}').map(String::from);
    let words = ["<|", "|>", "Ġ<", "{\"", "\":", "Ã©", "aÃ", "ĠĠ"].map(String::from);
    let merges = json!(["< |", "| >", "Ġ <", "{ \"", "\" :", "Ã ©", "a Ã", "Ġ Ġ"]);
    let stage = json!({ "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true });
    let stages = json!({ "pre_tokenizer": stage, "decoder": stage });
    definition(bytes.chain(words).collect(), merges, stages)
}

fn byte_level() -> Tokenizer {
    Tokenizer::from_json(byte_level_json().to_string()).unwrap()
}

fn sentence_piece() -> Tokenizer {
    let bytes = (0..=255).map(|byte| format!("<0x{byte:02X}>"));
    let words = ["▁", "a", "▁a", "é", "\"", "▁\"", "{", "▁{"].map(String::from);
    let stages = json!({
        "pre_tokenizer":
            { "type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false },
        "decoder": { "type": "Sequence", "decoders": [
            { "type": "Replace", "pattern": { "String": "▁" }, "content": " " },
            { "type": "ByteFallback" }, { "type": "Fuse" },
            { "type": "Strip", "content": " ", "start": 1, "stop": 0 },
        ] },
    });
    let json = definition(bytes.chain(words).collect(), json!(["▁ a", "▁ \"", "▁ {"]), stages);
    Tokenizer::from_json(json.to_string()).unwrap()
}

/// Runs `test` with little stack, as one of Ruby's threads has.
fn on_a_small_stack(test: impl FnOnce() + Send + 'static) {
    let bytes = if cfg!(debug_assertions) { 8 << 20 } else { 512 << 10 };
    std::thread::Builder::new().stack_size(bytes).spawn(test).unwrap().join().unwrap();
}
