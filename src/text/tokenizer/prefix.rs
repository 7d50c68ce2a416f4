//! Encoding no more of a text than truncation can keep.

use serde_json::Value;
use tokenizers::PreTokenizerWrapper;

use super::Tokenizer;
use super::encode::{self, Token, next_cut};
use super::normalize::normalize;
use super::pipeline::{Pipeline, run_stages};
use crate::Result;
use crate::text::push;

/// A little more than a token of prose takes.
const BYTES_PER_TOKEN: usize = 6;

/// The first words of `text`, up to the one that makes `limit` tokens. It encodes a prefix, and a
/// longer one if that has no word beyond them, since the last word of a prefix may be cut short.
pub fn first_tokens(pipeline: &Pipeline, text: &str, limit: usize) -> Result<Vec<Token>> {
    Tokenizer::check_length(text.len(), "bytes")?;
    let (mut tokens, mut from) = (Vec::new(), limit.max(1).saturating_mul(BYTES_PER_TOKEN));
    loop {
        let end = cut(pipeline, text, from).unwrap_or(text.len());
        let keep = &mut |token| push(&mut tokens, token);
        if encode::encode(pipeline, &text[..end], limit, keep)? || end == text.len() {
            return Ok(tokens);
        }
        tokens.clear();
        from = 4 * end;
    }
}

/// The end of a word, from byte `from` on, whose last character outlasts the normalizer.
fn cut(pipeline: &Pipeline, text: &str, from: usize) -> Option<usize> {
    if pipeline.separators.is_empty() || from >= text.len() {
        return None;
    }
    let next = |from| next_cut(text, from, pipeline.separators);
    let lasts = |&end: &usize| {
        let last = &text[text.floor_char_boundary(end - 1)..end];
        run_stages(|| normalize(&pipeline.tokenizer, last))
            .is_ok_and(|last| !last.get().trim().is_empty())
    };
    // A few tries are enough for real text, and take no time that an interrupt would have to wait.
    std::iter::successors(next(from), |end| next(end + 1)).take(64).find(lasts)
}

/// The whitespace at which every stage lets a text be cut, just after a word.
pub fn separators(
    normalizer: &Value,
    pre_tokenizers: &[PreTokenizerWrapper],
    added_tokens: &[String],
) -> &'static [char] {
    let spans_words = |token: &String| token.trim_start().contains(char::is_whitespace);
    if is_local(normalizer) && !added_tokens.iter().any(spans_words) {
        encode::separators(pre_tokenizers)
    } else {
        &[]
    }
}

/// Whether a normalizer keeps whitespace as such, and changes no word for what comes after it.
fn is_local(normalizer: &Value) -> bool {
    match normalizer["type"].as_str() {
        Some("Sequence") => {
            normalizer["normalizers"].as_array().is_some_and(|all| all.iter().all(is_local))
        }
        Some("Replace") => {
            normalizer["pattern"]["Regex"] == " {2,}" && normalizer["content"] == " "
        }
        Some("BertNormalizer" | "Precompiled" | "Lowercase" | "StripAccents" | "Strip") => true,
        Some("NFC" | "NFD" | "NFKC" | "NFKD") => true,
        _ => normalizer.is_null(),
    }
}
