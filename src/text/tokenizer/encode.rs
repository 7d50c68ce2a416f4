//! Text to tokens, as the crate's own `encode` gives them, but a word at a time.
//!
//! The crate keeps every word of a text until the end. Here words are dropped once they are ids,
//! and each step reserves its memory and can be interrupted.

use tokenizers::normalizer::Range;
use tokenizers::pre_tokenizers::metaspace::PrependScheme;
use tokenizers::{
    Model, NormalizedString, OffsetReferential, OffsetType, Offsets, PreTokenizedString,
    PreTokenizer, PreTokenizerWrapper as Stage, Result, SplitDelimiterBehavior,
};

use super::ascii::Ascii;
use super::normalize::split_and_normalize;
use super::pipeline::{Pipeline, run_stages};
use super::{BYTES_PER_SPLIT, ENCODING, Tokenizer, translate};
use crate::Reservation;

/// A text is pre-tokenized in chunks of about this many bytes, where its rules allow a cut.
const CHUNK: usize = 16 << 10;
/// The memory for each byte that a pre-tokenizer reads, beside that of its splits.
const BYTES_TO_PRE_TOKENIZE: usize = 128;
/// The memory for each byte of a word, and of the tokens that the model makes of it.
const BYTES_TO_TOKENIZE: usize = 256;
/// The regex engine backtracks over a million characters at most, and then stops in silence.
const MAX_WHITESPACE: usize = 999_000;

/// A token of a text, before the post-processor.
#[derive(Clone, Copy)]
pub struct Token {
    pub id: u32,
    pub word: u32,
    /// The bytes of the text that it came from.
    pub start: u32,
    pub end: u32,
    /// How many spaces it begins and ends with.
    pub spaces: [u32; 2],
}

impl Token {
    /// It has no word yet.
    fn new(token: &tokenizers::Token, (start, end): Offsets) -> Self {
        // A byte-level vocabulary spells a space as this letter.
        let is_space = |symbol: &char| *symbol == 'Ġ' || symbol.is_whitespace();
        let leading = token.value.chars().take_while(is_space).count();
        let trailing = token.value.chars().rev().take_while(is_space).count();
        let spaces = [leading as u32, trailing as u32];
        Self { id: token.id, word: 0, start: start as u32, end: end as u32, spaces }
    }
}

/// Ends the walk over a text's words.
#[derive(Debug, thiserror::Error)]
#[error("there are enough tokens")]
struct Enough;

type Sink<'a> = &'a mut dyn FnMut(Token) -> crate::Result<()>;

struct Encoder<'a> {
    pipeline: &'a Pipeline,
    memory: Reservation,
    sink: Sink<'a>,
    words: u32,
    /// The tokens that are still wanted.
    wanted: usize,
}

/// Gives each token of `text` to `sink`, and tells whether it left words out. It stops after the
/// word that makes `limit` tokens.
pub fn encode(pipeline: &Pipeline, text: &str, limit: usize, sink: Sink) -> crate::Result<bool> {
    encode_without(pipeline, text, None, limit, sink)
}

/// As [`encode`], but each `marker` is dropped once the added tokens have been found.
pub fn encode_without(
    pipeline: &Pipeline,
    text: &str,
    marker: Option<char>,
    limit: usize,
    sink: Sink,
) -> crate::Result<bool> {
    Tokenizer::check_length(text.len(), "bytes")?;
    let memory = Reservation::default();
    let mut encoder = Encoder { pipeline, memory, sink, words: 0, wanted: limit };
    run_stages(|| match encoder.encode(text, marker) {
        Err(stop) if stop.is::<Enough>() => Ok(true),
        outcome => outcome.map(|()| false).map_err(translate),
    })
}

/// For each split, its token if it is an added one.
fn added_tokens(splits: &PreTokenizedString) -> Vec<Option<Token>> {
    let all = splits.get_splits(OffsetReferential::Original, OffsetType::None);
    all.iter().map(|split| Some(Token::new(&split.2.as_ref()?[0], split.1))).collect()
}

impl Encoder<'_> {
    fn encode(&mut self, text: &str, marker: Option<char>) -> Result<()> {
        let pipeline = self.pipeline;
        if let Some(ascii) = pipeline.ascii
            && text.len() <= CHUNK
            && ascii.takes(text, &pipeline.prefixes)
        {
            return self.encode_ascii(ascii, text.as_bytes());
        }
        let (mut splits, _memory) = split_and_normalize(pipeline, text)?;
        // The crate lends only the splits that are still text, each with its index among all.
        let added = added_tokens(&splits);
        let mut next = 0;
        splits.split(|index, mut text| {
            self.push_added(&added[next..index])?;
            next = index + 1;
            if let Some(marker) = marker.filter(|&marker| text.get().contains(marker)) {
                self.memory.renew(text.len() * BYTES_TO_PRE_TOKENIZE, ENCODING)?;
                text.filter(|symbol| symbol != marker);
            }
            self.pre_tokenize(&pipeline.pre_tokenizers, text).map(|()| None::<NormalizedString>)
        })?;
        self.push_added(&added[next..])
    }

    fn encode_ascii(&mut self, ascii: Ascii, text: &[u8]) -> Result<()> {
        // Each word is dropped before the next.
        self.memory.renew(BYTES_PER_SPLIT + 2 * text.len() * BYTES_TO_TOKENIZE, ENCODING)?;
        let (mut word, mut from) = (String::new(), 0);
        while let Some((start, end)) = ascii.next_word(text, from) {
            word.clear();
            word.extend(text[start..end].iter().map(|&byte| ascii.spell(byte)));
            let tokens = self.pipeline.tokenizer.get_model().tokenize(&word)?;
            // A word has a character for each byte of the text.
            let before = |offset| start + word[..word.floor_char_boundary(offset)].chars().count();
            let place = |(from, to)| (before(from), before(word.ceil_char_boundary(to)));
            self.push_word(tokens.iter().map(|token| Token::new(token, place(token.offsets))))?;
            from = end;
        }
        Ok(())
    }

    fn push_added(&mut self, tokens: &[Option<Token>]) -> Result<()> {
        tokens.iter().flatten().try_for_each(|&token| self.push_word([token]))
    }

    fn push_word(&mut self, tokens: impl IntoIterator<Item = Token>) -> Result<()> {
        if self.wanted == 0 {
            return Err(Enough.into());
        }
        for token in tokens {
            (self.sink)(Token { word: self.words, ..token })?;
            self.wanted = self.wanted.saturating_sub(1);
        }
        self.words += 1;
        Ok(())
    }

    fn pre_tokenize(&mut self, stages: &[Stage], text: NormalizedString) -> Result<()> {
        let Some((first, later)) = stages.split_first() else { return self.tokenize(&text) };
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

    fn apply(&mut self, stage: &Stage, later: &[Stage], mut text: NormalizedString) -> Result<()> {
        // XLM-RoBERTa has this stage for each word, which it would only give a mark.
        if let Stage::Metaspace(rule) = stage
            && rule.prepend_scheme == PrependScheme::Always
            && !text.get().contains([' ', rule.get_replacement()])
        {
            self.memory.renew(text.len() * BYTES_TO_PRE_TOKENIZE, ENCODING)?;
            text.prepend(rule.get_replacement().encode_utf8(&mut [0; 4]));
            return self.pre_tokenize(later, text);
        }
        let splits = most_splits(stage, text.get()) * BYTES_PER_SPLIT;
        self.memory.renew(splits + text.len() * BYTES_TO_PRE_TOKENIZE, ENCODING)?;
        let mut words = PreTokenizedString::from(text);
        stage.pre_tokenize(&mut words)?;
        words.split(|_, word| self.pre_tokenize(later, word).map(|()| None::<NormalizedString>))
    }

    fn tokenize(&mut self, word: &NormalizedString) -> Result<()> {
        self.memory.renew(BYTES_PER_SPLIT + word.len() * BYTES_TO_TOKENIZE, ENCODING)?;
        let tokens = self.pipeline.tokenizer.get_model().tokenize(word.get())?;
        let shift = word.offsets_original().0;
        self.push_word(tokens.iter().map(|token| {
            let bytes = word.convert_offsets(Range::Normalized(token.offsets.0..token.offsets.1));
            let offsets =
                bytes.map_or(token.offsets, |bytes| (shift + bytes.start, shift + bytes.end));
            Token::new(token, offsets)
        }))
    }
}

/// The whitespace before which a text can be cut, just after a word, with no change to its splits.
pub fn separators(stages: &[Stage]) -> &'static [char] {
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
pub fn next_cut(text: &str, from: usize, separators: &[char]) -> Option<usize> {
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
