//! Models from their settings, adapters, requests and einsum's equations.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use serde_json::Value;
use tannin::generate::{GenerateOptions, Llm, LlmOptions, messages_from_json};
use tannin::models::{LoadOptions, Pipeline};
use tannin::{Array, DType, Result, Session};

use super::{items, text};
use crate::{folder, seeds};

const TEXT: &str = "The cat sat on the mat, and then on another.";

/// The folder or the GGUF file of an encoder for its `task`, or of a decoder.
pub fn model(input: &Value) -> Result<()> {
    let (path, task) = (folder::write(&input["files"])?, text(&input["task"]));
    if task == "generation" {
        return generate(&path, &LlmOptions::default());
    }
    match Pipeline::from_pretrained(task, path, &LoadOptions::default())? {
        Pipeline::Embedding(own) => own.embed(&[TEXT, ""], None).map(drop),
        Pipeline::Reranking(own) => own.rank("cat", &[TEXT, ""]).map(drop),
        Pipeline::Classification(own) => own.classify([(TEXT, Some("cat"))], 1).map(drop),
        Pipeline::Entities(own) => own.recognize(TEXT).map(drop),
        other => other.answerer()?.answer("cat", TEXT).map(drop),
    }
}

/// Its folder gets a tokenizer that is quick to load.
pub fn decoder(files: &Value) -> Result<()> {
    let (path, tokenizer) = (folder::write(files)?, r#"{"model": {"vocab": {}, "merges": []}}"#);
    let _ = fs::write(path.join("tokenizer.json"), tokenizer);
    let _ = fs::write(path.join("tokenizer_config.json"), r#"{"tokenizer_class": "PreTrained"}"#);
    generate(&path, &LlmOptions::default())
}

pub fn adapter(files: &Value) -> Result<()> {
    let options = LlmOptions { adapter: Some(folder::write(files)?), ..LlmOptions::default() };
    generate(&seeds::fixture("models/llama"), &options)
}

fn generate(path: &Path, options: &LlmOptions) -> Result<()> {
    let llm = Llm::from_pretrained(path, options)?;
    let options = GenerateOptions { max_tokens: Some(2), ..GenerateOptions::default() };
    llm.generate_ids(&[1, 2, 3], &options)?.reply().map(drop)
}

pub fn request(input: &Value) -> Result<()> {
    static LLM: LazyLock<Llm> = LazyLock::new(|| {
        let options = LlmOptions { context: Some(256), ..LlmOptions::default() };
        Llm::from_pretrained(seeds::fixture("models/llama"), &options).unwrap()
    });
    let mut options = GenerateOptions::from_json(&input["options"].to_string())?;
    options.max_tokens = Some(options.max_tokens.unwrap_or(6).min(6));
    let messages = messages_from_json(&input["messages"].to_string())?;
    LLM.chat(&messages, &options)?.reply().map(drop)
}

pub fn einsum(input: &Value) -> Result<()> {
    let mut session = Session::open("REF")?;
    let operand = |shape: &Value| {
        let lengths = items(shape).iter().map(|length| length.as_u64().unwrap_or(1) as usize % 4);
        let dtype = if shape[0] == "int32" { DType::I32 } else { DType::F32 };
        session.bind(&Array::zeros(dtype, &Vec::from_iter(lengths))?, false)
    };
    let operands = items(&input["shapes"]).iter().map(operand).collect::<Result<Vec<_>>>()?;
    let result = session.einsum(text(&input["equation"]), &operands)?;
    session.realize(result).and_then(|()| session.compute())
}
