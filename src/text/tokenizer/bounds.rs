//! Limits on a tokenizer's stages, without which a short file could fill the memory or the stack.

use serde_json::Value;
use tokenizers::{DecoderWrapper, PreTokenizerWrapper};

use crate::Result;
use crate::text::{children, invalid};

/// How many times as long a normalizer or a decoder may make a text. Each step of a chain
/// multiplies it.
pub const MAX_GROWTH: usize = 1024;
/// Encoding recurses for each pre-tokenizer, and a post-processor's lists multiply each other.
const MAX_STEPS: usize = 64;
/// The bytes of one replacement in SentencePiece's table. Unicode's longest has 33.
const MAX_REPLACEMENT: usize = 256;

/// Checks what the crate would act on as it parses the JSON of the `stages`.
pub fn check_definition(stages: &Value) -> Result<()> {
    fn longest_list(value: &Value) -> usize {
        children(value).map(longest_list).fold(value.as_array().map_or(0, Vec::len), usize::max)
    }
    fn check_charsmaps(value: &Value) -> Result<()> {
        match value["precompiled_charsmap"].as_str() {
            Some(text) => check_charsmap(&base64::decode(text).map_err(|why| {
                invalid(format!("its precompiled_charsmap is not base64: {why}"))
            })?),
            None => Ok(()),
        }?;
        children(value).try_for_each(check_charsmaps)
    }
    if longest_list(&stages["post_processor"]) > MAX_STEPS {
        return Err(invalid(format!("its post_processor has a list of over {MAX_STEPS} items")));
    }
    check_charsmaps(&stages["normalizer"])
}

/// SentencePiece's table is the size of a trie, the trie, and then replacements that end in NUL.
/// The crate allocates that size before it reads on.
pub fn check_charsmap(bytes: &[u8]) -> Result<()> {
    let parts = bytes.split_first_chunk();
    let replacements =
        parts.and_then(|(size, rest)| rest.get(u32::from_le_bytes(*size) as usize..));
    let replacements =
        replacements.ok_or_else(|| invalid("its precompiled_charsmap is cut short"))?;
    if replacements.split(|&byte| byte == 0).any(|one| one.len() > MAX_REPLACEMENT) {
        let limit = format!("a replacement of over {MAX_REPLACEMENT} bytes");
        return Err(invalid(format!("its precompiled_charsmap has {limit}")));
    }
    Ok(())
}

pub fn check_pre_tokenizers(all: &[PreTokenizerWrapper]) -> Result<()> {
    // Each of these can double a text.
    let byte_levels = all.iter().filter(|one| matches!(one, PreTokenizerWrapper::ByteLevel(_)));
    if all.len() > MAX_STEPS || byte_levels.count() > 2 {
        let limit = format!("over {MAX_STEPS} steps, or over 2 that are ByteLevel");
        return Err(invalid(format!("its pre_tokenizer has {limit}")));
    }
    Ok(())
}

pub fn check_decoder(decoder: &DecoderWrapper) -> Result<()> {
    match decoder_growth(decoder) {
        ..=MAX_GROWTH => Ok(()),
        _ => Err(invalid(format!("its decoder can make a text over {MAX_GROWTH} times as long"))),
    }
}

/// How many times as much memory a text can take in `decoder`.
pub fn decoder_growth(decoder: &DecoderWrapper) -> usize {
    match decoder {
        DecoderWrapper::Sequence(all) => {
            all.get_decoders().iter().map(decoder_growth).fold(1, usize::saturating_mul)
        }
        DecoderWrapper::Replace(rule) => 1 + rule.content.len(),
        // These put a space for each match, and the empty string matches everywhere.
        DecoderWrapper::BPE(rule) if rule.suffix.is_empty() => 3,
        DecoderWrapper::CTC(rule) if rule.word_delimiter_token.is_empty() => 3,
        _ => 1,
    }
}
