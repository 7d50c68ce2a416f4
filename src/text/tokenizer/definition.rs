//! What a `tokenizer.json` holds. Every kind of source is read into this, and then built one way.

use std::collections::BTreeMap;

use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use tokenizers::models::{bpe::BPE, unigram::Unigram, wordlevel::WordLevel, wordpiece::WordPiece};
use tokenizers::{AddedToken, ModelWrapper};

use super::LOADING;
use super::stages::Stages;
use crate::text::files::{as_text, bytes_to_parse, damaged, split_at_quotes};
use crate::text::{common_prefix, invalid, push, reserve};
use crate::{Reservation, Result};

/// The memory for a node of a trie, which has a hash table of its own.
pub const BYTES_PER_NODE: usize = 384;
/// The crate drops a Unigram model's trie by recursion, a frame for each byte of a token.
pub const MAX_PIECE: usize = 1024;

#[derive(Clone, Default)]
pub struct Definition {
    /// The model's two long lists stay JSON text, which is parsed once, into the model itself.
    pub vocab: String,
    pub merges: Option<String>,
    /// The rest of the model.
    pub model: Value,
    pub added: Vec<AddedToken>,
    /// The ids that the file gave them. The crate numbers them anew, in the order of the list.
    pub added_ids: Vec<u64>,
    /// The normalizer, the pre-tokenizer and the other stages, under the file's names.
    pub stages: Value,
}

impl Definition {
    pub fn parse(json: &[u8]) -> Result<Self> {
        fn members(json: &str) -> Result<BTreeMap<String, &RawValue>> {
            serde_json::from_str(json).map_err(damaged)
        }
        fn values(members: BTreeMap<String, &RawValue>) -> Result<Value> {
            let parse = |(key, raw): (_, &RawValue)| Ok((key, serde_json::from_str(raw.get())?));
            let all: serde_json::Result<Map<_, _>> = members.into_iter().map(parse).collect();
            all.map(Value::Object).map_err(damaged)
        }

        let json = as_text(json)?;
        let _memory = Reservation::new(bytes_to_parse(json), LOADING)?;
        let mut file = members(json)?;
        let mut model =
            members(file.remove("model").ok_or_else(|| invalid("it has no model"))?.get())?;
        let [vocab, merges] = ["vocab", "merges"].map(|key| Some(model.remove(key)?.get().into()));
        let vocab = vocab.ok_or_else(|| invalid("its model has no vocab"))?;
        let mut this = Self { vocab, merges, ..Self::default() };
        (this.model, this.stages) = (values(model)?, values(file)?);

        let version = &this.stages["version"];
        if !version.is_null() && version != "1.0" {
            return Err(invalid(format!("it is of version {version}, and only 1.0 is known")));
        }
        let added: Option<Vec<Value>> =
            serde_json::from_value(this.stages["added_tokens"].take()).map_err(damaged)?;
        for token in added.unwrap_or_default() {
            this.added_ids.push(
                token["id"].as_u64().ok_or_else(|| invalid("an added token has no integer id"))?,
            );
            this.added.push(serde_json::from_value(token).map_err(damaged)?);
        }
        Ok(this)
    }

    pub fn set_stages(&mut self, stages: Stages) {
        self.model = stages.model;
        self.stages["normalizer"] = stages.normalizer;
        self.stages["pre_tokenizer"] = stages.pre_tokenizer;
        self.stages["decoder"] = stages.decoder;
    }

    /// The bytes of JSON in the vocabulary and the merges.
    pub fn len(&self) -> usize {
        self.vocab.len() + self.merges.as_ref().map_or(0, String::len)
    }

    /// The kind of model. Old files do not name it, and the crate would copy the vocabulary three
    /// times over to find out.
    pub fn kind(&self) -> &str {
        self.model["type"].as_str().unwrap_or(match self.merges {
            Some(_) => "BPE",
            None if self.vocab.starts_with('[') => "Unigram",
            None if self.model.get("continuing_subword_prefix").is_some() => "WordPiece",
            None => "WordLevel",
        })
    }

    /// A bound on the memory for the model and the added tokens.
    pub fn bytes_to_build(&self) -> Result<usize> {
        // Added tokens go into a trie, and so do those of a Unigram model.
        let mut in_tries = Vec::new();
        if self.kind() == "Unigram" {
            for token in split_at_quotes(&self.vocab).skip(1).step_by(2) {
                if token.len() > MAX_PIECE {
                    return Err(invalid(format!("a token has over {MAX_PIECE} bytes")));
                }
                push(&mut in_tries, token)?;
            }
        }
        self.added.iter().try_for_each(|token| push(&mut in_tries, &token.content))?;
        let lists = bytes_to_parse(&self.vocab) + self.merges.as_deref().map_or(0, bytes_to_parse);
        Ok(lists + (distinct_prefixes(in_tries) + 2 * self.added.len()) * BYTES_PER_NODE)
    }

    pub fn build_model(&self) -> Result<ModelWrapper> {
        let json = self.model_json();
        let model = match self.kind() {
            "BPE" => serde_json::from_str::<BPE>(&json).map(Into::into),
            "Unigram" => serde_json::from_str::<Unigram>(&json).map(Into::into),
            "WordPiece" => serde_json::from_str::<WordPiece>(&json).map(Into::into),
            "WordLevel" => serde_json::from_str::<WordLevel>(&json).map(Into::into),
            other => return Err(invalid(format!("its model is of the unknown type {other:?}"))),
        };
        // The place is one in the text that was put together here.
        model.map_err(|error| damaged(error.to_string().split(" at line ").next().unwrap_or("")))
    }

    fn model_json(&self) -> String {
        let mut settings = self.model.clone();
        settings["type"] = self.kind().into();
        let (key, merges) = self.merges.as_ref().map_or(("", ""), |all| (r#","merges":"#, all));
        [&open(&settings), r#","vocab":"#, &self.vocab, key, merges, "}"].concat()
    }

    /// A `tokenizer.json` with these added tokens, which neither pads nor truncates.
    pub fn to_json(&self, added_tokens: Value) -> String {
        let mut file = json!({ "version": "1.0", "truncation": null, "padding": null });
        file["added_tokens"] = added_tokens;
        for stage in ["normalizer", "pre_tokenizer", "post_processor", "decoder"] {
            file[stage] = self.stages[stage].clone();
        }
        [&open(&file), r#","model":"#, &self.model_json(), "}\n"].concat()
    }
}

/// The text of an object, without its closing brace.
fn open(object: &Value) -> String {
    let mut text = object.to_string();
    text.pop();
    text
}

/// A vocabulary that maps each of `tokens` to its index.
pub fn vocab_json(tokens: impl Iterator<Item = impl AsRef<str>>) -> Result<String> {
    let member = |(id, token): (usize, _)| format!("{}:{id}", quote(token));
    join(*b"{}", tokens.enumerate().map(member).map(Ok))
}

/// A list of items that are JSON already.
pub fn list_json(items: impl Iterator<Item = Result<String>>) -> Result<String> {
    join(*b"[]", items)
}

pub fn quote(token: impl AsRef<str>) -> String {
    Value::from(token.as_ref()).to_string()
}

fn join(brackets: [u8; 2], items: impl Iterator<Item = Result<String>>) -> Result<String> {
    let mut json = vec![brackets[0]];
    for (index, item) in items.enumerate() {
        let item = item?;
        reserve(&mut json, item.len() + 2)?;
        json.extend((index > 0).then_some(b','));
        json.extend(item.as_bytes());
    }
    json.push(brackets[1]);
    String::from_utf8(json).map_err(damaged)
}

fn distinct_prefixes(mut strings: Vec<&str>) -> usize {
    strings.sort_unstable();
    let shared = |pair: &[&str]| common_prefix(pair[0].as_bytes(), pair[1].as_bytes());
    let all: usize = strings.iter().map(|string| string.len()).sum();
    all - strings.windows(2).map(shared).sum::<usize>()
}
