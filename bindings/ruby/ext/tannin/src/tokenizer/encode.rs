//! Text to ids, as the crate's own `encode` gives them, but a word at a time.
//!
//! The crate keeps every word of a text until the end. Here words are dropped once they are ids,
//! and each step reserves its memory and can be interrupted.

use tannin::Reservation;
use tokenizers::normalizer::Range;
use tokenizers::{
    Encoding, Model, NormalizedString, OffsetReferential, OffsetType, PreTokenizedString,
    PreTokenizer, PreTokenizerWrapper as Stage, Result, SplitDelimiterBehavior, Token,
};

use super::normalize::split_and_normalize;
use super::{BYTES_PER_SPLIT, ENCODING, Pipeline, reserve};

/// A text is pre-tokenized in chunks of about this many bytes, where its rules allow a cut.
const CHUNK: usize = 16 << 10;
/// The memory for each byte that a pre-tokenizer reads, beside that of its splits.
const BYTES_TO_PRE_TOKENIZE: usize = 128;
/// The memory for each byte of a word, and of the tokens that the model makes of it.
const BYTES_TO_TOKENIZE: usize = 256;
/// The regex engine backtracks over a million characters at most, and then stops in silence.
const MAX_WHITESPACE: usize = 999_000;

struct Encoder<'a> {
    pipeline: &'a Pipeline,
    memory: Reservation,
    ids: Vec<u32>,
}

pub fn encode(pipeline: &Pipeline, text: &str, add_special_tokens: bool) -> Result<Vec<u32>> {
    let (mut splits, _memory) = split_and_normalize(pipeline, text)?;
    let mut encoder = Encoder { pipeline, memory: Reservation::default(), ids: Vec::new() };

    // The crate lends only the splits that are still text, each with its index among all.
    let added = added_ids(&splits);
    let mut next = 0;
    splits.split(|index, text| {
        encoder.push(&added[next..index])?;
        next = index + 1;
        encoder.pre_tokenize(&pipeline.pre_tokenizers, text).map(|()| None::<NormalizedString>)
    })?;
    encoder.push(&added[next..])?;
    encoder.post_process(add_special_tokens)
}

/// For each split, its id if it is an added token.
fn added_ids(splits: &PreTokenizedString) -> Vec<u32> {
    let all = splits.get_splits(OffsetReferential::Normalized, OffsetType::None);
    all.iter().map(|split| split.2.as_ref().map_or(0, |tokens| tokens[0].id)).collect()
}

impl Encoder<'_> {
    fn push(&mut self, ids: &[u32]) -> Result<()> {
        reserve(&mut self.ids, ids.len())?;
        self.ids.extend(ids);
        Ok(())
    }

    fn pre_tokenize(&mut self, stages: &[Stage], text: NormalizedString) -> Result<()> {
        let Some((first, later)) = stages.split_first() else { return self.tokenize(text.get()) };
        if text.len() <= CHUNK {
            return self.apply(first, later, text);
        }
        check_whitespace(first, text.get())?;
        let separators = separators(stages);
        if let Stage::Split(rule) = first
            && rule.behavior == SplitDelimiterBehavior::Isolated
        {
            let ends = rule.regex.find_iter(text.get()).flat_map(|(start, end)| [start, end]);
            return self.for_each_slice(&text, ends, |this, word| this.pre_tokenize(later, word));
        } else if separators.is_empty() {
            return self.apply(first, later, text);
        }
        let ends =
            std::iter::successors(Some(0), |&end| next_cut(text.get(), end + CHUNK, separators));
        self.for_each_slice(&text, ends, |this, chunk| this.apply(first, later, chunk))
    }

    /// Visits the slices between the `ends`, and after the last, that are not empty.
    fn for_each_slice(
        &mut self,
        text: &NormalizedString,
        ends: impl Iterator<Item = usize>,
        mut visit: impl FnMut(&mut Self, NormalizedString) -> Result<()>,
    ) -> Result<()> {
        let mut start = 0;
        for end in ends.chain([text.len()]) {
            if start < end {
                self.memory
                    .renew(BYTES_PER_SPLIT + (end - start) * BYTES_TO_PRE_TOKENIZE, ENCODING)?;
                visit(self, text.slice(Range::Normalized(start..end)).ok_or("a bad split")?)?;
            }
            start = end;
        }
        Ok(())
    }

    fn apply(&mut self, stage: &Stage, later: &[Stage], text: NormalizedString) -> Result<()> {
        let splits = most_splits(stage, text.get()) * BYTES_PER_SPLIT;
        self.memory.renew(splits + text.len() * BYTES_TO_PRE_TOKENIZE, ENCODING)?;
        let mut words = PreTokenizedString::from(text);
        stage.pre_tokenize(&mut words)?;
        words.split(|_, word| self.pre_tokenize(later, word).map(|()| None::<NormalizedString>))
    }

    fn tokenize(&mut self, word: &str) -> Result<()> {
        self.memory.renew(BYTES_PER_SPLIT + word.len() * BYTES_TO_TOKENIZE, ENCODING)?;
        let tokens = self.pipeline.tokenizer.get_model().tokenize(word)?;
        reserve(&mut self.ids, tokens.len())?;
        self.ids.extend(tokens.iter().map(|token| token.id));
        Ok(())
    }

    /// A post-processor only puts tokens round the text's, so one token stands in for those.
    fn post_process(mut self, add_special_tokens: bool) -> Result<Vec<u32>> {
        const TEXT: u32 = u32::MAX;
        let text = std::mem::take(&mut self.ids);
        let stand_in = Encoding::from_tokens(vec![Token::new(TEXT, String::new(), (0, 0))], 0);
        let framed = self.pipeline.tokenizer.post_process(stand_in, None, add_special_tokens)?;
        for id in framed.get_ids() {
            self.push(if *id == TEXT { &text } else { std::slice::from_ref(id) })?;
        }
        Ok(self.ids)
    }
}

/// The whitespace before which a text can be cut, just after a word, with no change to its splits.
fn separators(stages: &[Stage]) -> &'static [char] {
    match stages {
        [Stage::Digits(_) | Stage::Punctuation(_), later @ ..] => separators(later),
        [Stage::BertPreTokenizer(_) | Stage::Whitespace(_) | Stage::WhitespaceSplit(_), ..] => {
            &[' ', '\r', '\n']
        }
        [Stage::ByteLevel(rule), ..] if rule.use_regex && !rule.add_prefix_space => {
            &[' ', '\r', '\n']
        }
        // These would put a space before a chunk that began with anything else.
        [Stage::ByteLevel(rule), ..] if rule.use_regex => &[' '],
        [Stage::Metaspace(rule), ..] if rule.split => &[' '],
        _ => &[],
    }
}

/// The first of the `separators`, from byte `from` on, that does not follow whitespace.
fn next_cut(text: &str, from: usize, separators: &[char]) -> Option<usize> {
    let from = text.ceil_char_boundary(from);
    let mut found = text[from..].match_indices(separators).map(|(at, _)| from + at);
    found.find(|&at| !text[..at].ends_with(char::is_whitespace))
}

/// A bound on the splits that `stage` makes.
fn most_splits(stage: &Stage, text: &str) -> usize {
    let isolating = |cut: fn(&char) -> bool| 2 + 2 * text.chars().filter(cut).count();
    let most = match stage {
        Stage::ByteLevel(rule) if !rule.use_regex => 1,
        Stage::Metaspace(rule) if !rule.split => 1,
        Stage::Digits(_) => isolating(|symbol| symbol.is_numeric()),
        Stage::ByteLevel(_) | Stage::BertPreTokenizer(_) | Stage::Whitespace(_) => {
            isolating(|symbol| !symbol.is_ascii_alphabetic())
        }
        _ => usize::MAX,
    };
    most.min(text.chars().count() + 1)
}

/// Refuses a text in which the regex of `stage` would miss the words after a run of whitespace.
fn check_whitespace(stage: &Stage, text: &str) -> Result<()> {
    let has_regex = matches!(stage, Stage::Split(_))
        || matches!(stage, Stage::ByteLevel(rule) if rule.use_regex);
    let mut runs = text.trim_end().split(|symbol: char| !symbol.is_whitespace());
    if has_regex && runs.any(|run| run.len() > MAX_WHITESPACE) {
        let message = format!("the text has over {MAX_WHITESPACE} bytes of whitespace in a row");
        return Err(format!("{message}; squeeze them").into());
    }
    Ok(())
}
