//! The first stage of encoding: finding the added tokens, and normalizing the text between them.

use std::sync::{Mutex, PoisonError};

use tokenizers::{
    NormalizedString, Normalizer, NormalizerWrapper, PreTokenizedString, Result, Tokenizer,
};

use super::bounds::MAX_GROWTH;
use super::pipeline::Pipeline;
use super::{BYTES_PER_SPLIT, ENCODING, translate};
use crate::Reservation;
use crate::text::invalid;

/// The memory for each byte that is only split: the text, and a slice with its alignments.
const BYTES_TO_SPLIT: usize = 40;
/// The memory for each byte that a normalizer reads or writes, most of it for alignments.
const BYTES_TO_NORMALIZE: usize = 96;
/// A text that could gain more bytes is measured first, so as not to reserve for the worst case.
const MEASURE_FROM: usize = 256 << 10;

/// The pairs of bytes that an added token can begin with, as a set of bits.
pub struct Prefixes(Box<[u64; 1024]>);

impl Prefixes {
    pub fn new(tokens: impl Iterator<Item = String>) -> Self {
        let mut bits = Box::new([0; 1024]);
        for token in tokens {
            match *token.as_bytes() {
                [] => {}
                [only] => bits[usize::from(only) * 4..][..4].fill(u64::MAX),
                [first, second, ..] => bits[Self::word(first, second)] |= 1 << (second % 64),
            }
        }
        Self(bits)
    }

    fn word(first: u8, second: u8) -> usize {
        usize::from(first) * 4 + usize::from(second / 64)
    }

    /// A bound on the added tokens in a text.
    pub fn count(&self, text: impl Iterator<Item = u8> + Clone) -> usize {
        // A token of one byte may end the text.
        let pairs = text.clone().zip(text.skip(1).chain([0]));
        pairs.filter(|&(a, b)| self.0[Self::word(a, b)] >> (b % 64) & 1 == 1).count()
    }

    /// The most memory that the splits at the added tokens of `text` can take.
    fn bytes_to_split(&self, text: &str) -> usize {
        2 * (self.count(text.bytes()) + 1) * BYTES_PER_SPLIT
    }
}

/// The pipeline's normalizers, each of which runs only once its memory is reserved.
struct Reserving<'a> {
    pipeline: &'a Pipeline,
    /// The crate ignores a normalizer's errors, so the first is kept here.
    progress: Mutex<Result<Progress>>,
}

struct Progress {
    memory: Reservation,
    /// The most that the splits so far can take.
    split_bytes: usize,
}

/// The splits, and the memory for a pass over them.
pub fn split_and_normalize(
    pipeline: &Pipeline,
    text: &str,
) -> Result<(PreTokenizedString, Reservation)> {
    // The list of splits grows all along, so its memory lasts while the rest is renewed.
    let split_bytes = pipeline.prefixes.bytes_to_split(text);
    let list = Reservation::new(split_bytes, ENCODING)?;
    let memory = Reservation::new(text.len() * BYTES_TO_SPLIT, ENCODING)?;
    let normalizer =
        Reserving { pipeline, progress: Mutex::new(Ok(Progress { memory, split_bytes })) };
    let added = pipeline.tokenizer.get_added_vocabulary();
    let splits = added.extract_and_normalize(Some(&normalizer), text);
    drop(list);

    let mut progress = normalizer.progress.into_inner().unwrap_or_else(PoisonError::into_inner)?;
    progress.memory.renew(progress.split_bytes / 4, ENCODING)?;
    Ok((splits, progress.memory))
}

impl Normalizer for Reserving<'_> {
    fn normalize(&self, text: &mut NormalizedString) -> Result<()> {
        let mut state = self.progress.lock().unwrap_or_else(PoisonError::into_inner);
        if let Ok(progress) = &mut *state
            && let Err(error) = progress.normalize(self.pipeline, text)
        {
            *state = Err(error);
        }
        if state.is_err() {
            *text = NormalizedString::default();
        }
        Ok(())
    }
}

impl Progress {
    /// It also reserves for the crate's next step, which splits `text` once more.
    fn normalize(&mut self, pipeline: &Pipeline, text: &mut NormalizedString) -> Result<()> {
        if let Some(normalizer) = pipeline.tokenizer.get_normalizer() {
            apply(normalizer, text, &mut self.memory)?;
        }
        let slices = text.len() * BYTES_TO_SPLIT / 2 + text.len_original();
        let splits = pipeline.prefixes.bytes_to_split(text.get());
        self.split_bytes += splits;
        Ok(self.memory.renew(slices + splits, ENCODING)?)
    }
}

/// What the tokenizer's normalizer makes of a short text.
pub fn normalize(tokenizer: &Tokenizer, text: &str) -> crate::Result<NormalizedString> {
    let mut text = NormalizedString::from(text);
    if let Some(normalizer) = tokenizer.get_normalizer() {
        apply(normalizer, &mut text, &mut Reservation::default()).map_err(translate)?;
    }
    Ok(text)
}

fn apply(
    normalizer: &NormalizerWrapper,
    text: &mut NormalizedString,
    memory: &mut Reservation,
) -> Result<()> {
    let (growth, added) = match normalizer {
        NormalizerWrapper::Sequence(all) => {
            return all.as_ref().iter().try_for_each(|one| apply(one, text, memory));
        }
        NormalizerWrapper::Prepend(prefix) => (1, prefix.prepend.len()),
        // A pattern can match the empty string, before each character and after the last.
        NormalizerWrapper::Replace(rule) => (1 + rule.content.len(), rule.content.len()),
        // Unicode's compatibility forms make 33 bytes of the three of U+FDFA.
        NormalizerWrapper::NFKC(_)
        | NormalizerWrapper::NFKD(_)
        | NormalizerWrapper::Precompiled(_) => (11, 0),
        _ => (3, 0),
    };
    let growing = match normalizer {
        NormalizerWrapper::ByteLevel(_)
        | NormalizerWrapper::Precompiled(_)
        | NormalizerWrapper::Replace(_) => text.len(),
        _ => text.get().bytes().filter(|byte| !byte.is_ascii()).count(),
    };
    let gain = growing * (growth - 1);
    let mut most = text.len() + gain + added;
    if gain > MEASURE_FROM.max(text.len() / 8) {
        most = 0;
        let mut rest = text.get();
        while !rest.is_empty() {
            let window = rest.ceil_char_boundary((MEASURE_FROM / growth / 16).max(1));
            memory.renew((window * growth + added) * BYTES_TO_NORMALIZE, ENCODING)?;
            let mut sample = NormalizedString::from(&rest[..window]);
            normalizer.normalize(&mut sample)?;
            // One match may span two windows.
            (most, rest) = (most + sample.len().max(window) + growth, &rest[window..]);
        }
    }
    let limit = MAX_GROWTH * (text.len_original() + 16);
    if most <= limit + 2 * MEASURE_FROM.max(limit / 8) {
        memory.renew(most * BYTES_TO_NORMALIZE, ENCODING)?;
        normalizer.normalize(text)?;
        if text.len() <= limit {
            return Ok(());
        }
    }
    Err(invalid(format!("its normalizer makes a text over {MAX_GROWTH} times as long")).into())
}
