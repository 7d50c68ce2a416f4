//! Ids to text.

use std::mem;

use super::bounds::decoder_growth;
use super::pipeline::{Pipeline, run_stages};
use super::{Tokenizer, translate};
use crate::text::push;
use crate::{Reservation, Result};

const DECODING: &str = "to decode the ids";
/// The memory for each token in the lists that the decoders pass along, beside its text.
const BYTES_PER_TOKEN: usize = 160;
/// The copies of the text that are alive at once, in lists that double as they grow.
const COPIES: usize = 6;
/// The most tokens that a character spans.
const MAX_SPAN: usize = 4;
/// What the bytes of an unfinished character decode to.
const UNFINISHED: char = char::REPLACEMENT_CHARACTER;

pub fn decode(pipeline: &Pipeline, ids: &[u32], skip_special_tokens: bool) -> Result<String> {
    Tokenizer::check_length(ids.len(), "ids")?;
    let (tokenizer, mut memory, mut len) = (&pipeline.tokenizer, Reservation::default(), 0);
    for &id in ids {
        memory.renew(0, DECODING)?;
        len += 1 + tokenizer.id_to_token(id).map_or(0, |token| token.len());
    }
    let text = len
        .saturating_mul(COPIES)
        .saturating_mul(tokenizer.get_decoder().map_or(1, decoder_growth));
    memory.renew(text.saturating_add(ids.len() * BYTES_PER_TOKEN), DECODING)?;
    run_stages(|| tokenizer.decode(ids, skip_special_tokens).map_err(translate))
}

/// Decodes ids as they come, and holds a token back until the character that it ends in is whole.
#[derive(Debug, Clone)]
pub struct DecodeStream {
    tokenizer: Tokenizer,
    skip_special_tokens: bool,
    /// The ids of the last piece of text, and then those that are held back. A token's text can
    /// depend on the one before it, as a space between words does.
    ids: Vec<u32>,
    shown: usize,
}

impl DecodeStream {
    pub(super) fn new(tokenizer: Tokenizer, skip_special_tokens: bool) -> Self {
        Self { tokenizer, skip_special_tokens, ids: Vec::new(), shown: 0 }
    }

    /// Makes the text continue that of `prompt`, so that a first word keeps the space before it.
    pub fn after(mut self, prompt: &[u32]) -> Result<Self> {
        self.ids = self.whole_ending(prompt)?.unwrap_or_default().to_vec();
        self.shown = self.ids.len();
        Ok(self)
    }

    /// What `id` adds to the text so far. That is empty while a character is unfinished.
    pub fn push(&mut self, id: u32) -> Result<String> {
        if self.hold(id)? {
            self.flush().inspect_err(|_| _ = self.ids.pop())
        } else {
            Ok(String::new())
        }
    }

    /// The quick half of [`push`](Self::push), which tells whether it is time for the other,
    /// [`flush`](Self::flush). That takes as long as there are ids held back.
    #[doc(hidden)]
    pub fn hold(&mut self, id: u32) -> Result<bool> {
        Tokenizer::check_length(self.held() + 1, "ids with no whole character")?;
        push(&mut self.ids, id)?;
        let is_whole = self.whole_ending(&self.ids[self.shown..]).map(|ids| ids.is_some());
        is_whole.inspect_err(|_| _ = self.ids.pop())
    }

    /// The text of the ids that are held back, for when no more will come.
    pub fn flush(&mut self) -> Result<String> {
        let (mut text, before) = (self.decode(&self.ids)?, self.decode(&self.ids[..self.shown])?);
        if text.starts_with(&before) {
            text.drain(..before.len());
        } else {
            // A run of bytes that is not UTF-8 spoils those before it, which are out already.
            text = self.decode(&self.ids[self.shown..])?;
        }
        if self.held() > 0 {
            self.ids.drain(..mem::take(&mut self.shown));
            self.shown = self.ids.len();
        }
        Ok(text)
    }

    /// How many ids are held back.
    #[doc(hidden)]
    pub fn held(&self) -> usize {
        self.ids.len() - self.shown
    }

    /// The fewest of the last `ids` that end in a whole character. The cost does not grow with
    /// their number.
    fn whole_ending<'a>(&self, ids: &'a [u32]) -> Result<Option<&'a [u32]>> {
        for start in (0..ids.len()).rev().take(MAX_SPAN) {
            let text = self.decode(&ids[start..])?;
            if !text.is_empty() && !text.ends_with(UNFINISHED) {
                return Ok(Some(&ids[start..]));
            }
        }
        Ok(None)
    }

    fn decode(&self, ids: &[u32]) -> Result<String> {
        self.tokenizer.decode(ids, self.skip_special_tokens)
    }
}
