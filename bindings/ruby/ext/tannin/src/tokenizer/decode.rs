//! Ids to text.

use tannin::Reservation;
use tokenizers::{DecoderWrapper, Result};

use super::Pipeline;

const DECODING: &str = "to decode the ids";
/// The memory for each token in the lists that the decoders pass along, beside its text.
const BYTES_PER_TOKEN: usize = 160;
/// The copies of the text that are alive at once, in lists that double as they grow.
const COPIES: usize = 6;

pub fn decode(pipeline: &Pipeline, ids: &[u32], skip_special_tokens: bool) -> Result<String> {
    let (tokenizer, mut memory, mut len) = (&pipeline.tokenizer, Reservation::default(), 0);
    for &id in ids {
        memory.renew(0, DECODING)?;
        // The crate would leave out an id that it does not know, and say nothing.
        len += 1 + tokenizer.id_to_token(id).ok_or_else(|| unknown(id.into()))?.len();
    }
    let text = len.saturating_mul(COPIES).saturating_mul(tokenizer.get_decoder().map_or(1, growth));
    memory.renew(text.saturating_add(ids.len() * BYTES_PER_TOKEN), DECODING)?;
    tokenizer.decode(ids, skip_special_tokens)
}

pub fn unknown(id: u64) -> String {
    format!("no token has the id {id}; check that this is the model's own tokenizer")
}

/// How many times as much memory a text can take in `decoder`.
fn growth(decoder: &DecoderWrapper) -> usize {
    match decoder {
        DecoderWrapper::Sequence(all) => {
            all.get_decoders().iter().map(growth).fold(1, usize::saturating_mul)
        }
        DecoderWrapper::Replace(rule) => 1 + rule.content.len(),
        _ => 1,
    }
}
