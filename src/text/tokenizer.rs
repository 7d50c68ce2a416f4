//! The tokenizer, on Hugging Face's `tokenizers` crate.
//!
//! Only the crate's batch calls and its padding start its thread pool, which would hang a forked
//! child. Neither is used. It aborts if an allocation fails, so memory is reserved for each call.

mod added;
mod ascii;
mod bounds;
mod class;
mod decode;
mod definition;
mod encode;
mod frame;
mod gguf;
mod normalize;
mod pipeline;
mod prefix;
mod pretrained;
mod settings;
mod stages;
mod statics;

use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use serde_json::json;

pub use self::decode::DecodeStream;
use self::definition::Definition;
use self::encode::Token;
use self::pipeline::Pipeline;
use self::settings::Settings;
use super::files::{self, blame};
use super::{ChatTemplate, invalid, push, refusal, reserve};
use crate::{Error, ErrorKind, Reservation, Result};

/// The most bytes of text, and the most ids, in one call.
const MAX_LENGTH: usize = 1 << 26;
/// The memory for one split of a text, beside that for its bytes.
const BYTES_PER_SPLIT: usize = 512;
const ENCODING: &str = "to encode the text";
const LOADING: &str = "to load the tokenizer";

/// Turns text into token ids and back. Threads and forked children may share one, and clones share
/// the vocabulary. An [`Interrupt`](crate::Interrupt) stops a long call.
#[derive(Clone)]
pub struct Tokenizer(Arc<Pipeline>);

/// The settings of [`Tokenizer::tokenize`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EncodeOptions {
    /// Adds what the model expects round a text, such as `[CLS]`. It is true by default.
    pub add_special_tokens: bool,
    /// Truncates to this many tokens, special ones included. A pair loses tokens from its longer
    /// text first. They go from the end, unless the tokenizer's `truncation_side` is left.
    pub max_length: Option<usize>,
}

impl Default for EncodeOptions {
    fn default() -> Self {
        Self { add_special_tokens: true, max_length: None }
    }
}

/// The tokens of a text or of a pair. Each list has an item for each token.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Encoding {
    /// The tokens' ids.
    pub ids: Vec<u32>,
    /// Their token types, by which a model such as BERT tells the texts of a pair apart.
    pub type_ids: Vec<u32>,
    /// The bytes of its own text that each came from, on character boundaries. They are `0..0` for
    /// a token that the tokenizer added.
    pub offsets: Vec<Range<usize>>,
    /// The index of each one's word in its own text.
    pub words: Vec<Option<u32>>,
    /// 0 for a token of the first text, and 1 for one of the second.
    pub sequences: Vec<Option<u8>>,
}

impl Tokenizer {
    /// The tokenizer of a model's folder, as `AutoTokenizer` builds it, or that of a GGUF file.
    pub fn from_pretrained(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let status = path.metadata().map_err(|reason| files::unreadable(path, reason))?;
        let (definition, settings) =
            if status.is_dir() { pretrained::read(path)? } else { gguf::read(path)? };
        let source = format!("the tokenizer of {}", path.display());
        Self::new(definition, settings).map_err(blame(source, "valid"))
    }

    /// Reads a `tokenizer.json` as it is, and no file beside it.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let absent = || files::unreadable(path, "no such file; give the path of a tokenizer.json");
        Self::parse(&files::read(path)?.ok_or_else(absent)?, path.display())
    }

    /// Takes the content of a `tokenizer.json` as it is.
    pub fn from_json(json: impl AsRef<[u8]>) -> Result<Self> {
        Self::parse(json.as_ref(), "the text given")
    }

    fn parse(json: &[u8], source: impl fmt::Display) -> Result<Self> {
        files::check_size(json.len(), &source)?;
        let load = |definition| {
            let settings = Settings::of_file(&definition);
            Self::new(definition, settings)
        };
        Definition::parse(json).and_then(load).map_err(blame(source, "a valid tokenizer.json"))
    }

    /// One that lowercases text first, as sentence-transformers' `do_lower_case` has it.
    pub(crate) fn lowercasing(&self) -> Result<Self> {
        let mut definition = self.0.definition.clone();
        let own = Some(definition.stages["normalizer"].take()).filter(|own| !own.is_null());
        let all = Vec::from_iter([json!({ "type": "Lowercase" })].into_iter().chain(own));
        definition.stages["normalizer"] = json!({ "type": "Sequence", "normalizers": all });
        Self::new(definition, self.0.settings.clone())
    }

    fn new(definition: Definition, settings: Settings) -> Result<Self> {
        Pipeline::new(definition, settings).map(|pipeline| Self(Arc::new(pipeline)))
    }

    /// Writes `tokenizer.json` and `tokenizer_config.json` into `folder`, which it makes if need
    /// be. [`from_pretrained`](Self::from_pretrained) and `AutoTokenizer` both load them.
    pub fn save_pretrained(&self, folder: impl AsRef<Path>) -> Result<()> {
        pretrained::write(self, folder.as_ref())
    }

    /// All of a text's ids. It never pads or truncates, whatever the tokenizer's files ask for.
    pub fn encode(&self, text: &str, add_special_tokens: bool) -> Result<Vec<u32>> {
        let mut ids = Vec::new();
        encode::encode(&self.0, text, usize::MAX, &mut |token| push(&mut ids, token.id))?;
        self.0.frame(false, add_special_tokens)?.ids(&ids)
    }

    /// The tokens of a text, or of a pair such as a query and a document.
    pub fn tokenize(
        &self,
        text: &str,
        pair: Option<&str>,
        options: &EncodeOptions,
    ) -> Result<Encoding> {
        let frame = self.0.frame(pair.is_some(), options.add_special_tokens)?;
        let room = frame.room(options.max_length.unwrap_or(usize::MAX))?;
        let texts = [text, pair.unwrap_or_default()];
        let mut limit = if self.0.settings.truncates_left { usize::MAX } else { room.max(1) };
        let (first, second) = loop {
            let first = self.tokens(text, limit)?;
            let second = pair.map_or(Ok(Vec::new()), |pair| self.tokens(pair, limit))?;
            // An odd token goes to the longer text, so the shorter must then be read to its end.
            if room.is_multiple_of(2) || first.len().min(second.len()) < limit {
                break (first, second);
            }
            limit *= 4;
        };
        let lengths = frame::longest_first([first.len(), second.len()], room);
        let kept = [(&first, lengths[0]), (&second, lengths[1])].map(|(tokens, len)| {
            let start = if self.0.settings.truncates_left { tokens.len() - len } else { 0 };
            &tokens[start..][..len]
        });
        frame.apply(texts, kept)
    }

    /// Slides a window of `max_length` tokens over all of `text`, with `stride` tokens shared by
    /// neighbours. Each has its special tokens, and `first`, such as a question, as its first text.
    pub fn windows(
        &self,
        first: Option<&str>,
        text: &str,
        max_length: usize,
        stride: usize,
    ) -> Result<Vec<Encoding>> {
        let frame = self.0.frame(first.is_some(), true)?;
        let head = first.map_or(Ok(Vec::new()), |first| self.tokens(first, usize::MAX))?;
        let tokens = self.tokens(text, usize::MAX)?;
        let room = frame.room(max_length)?;
        let fits = |width: &usize| *width > stride || *width >= tokens.len();
        let width = room.checked_sub(head.len()).filter(fits).ok_or_else(|| {
            let taken = max_length - room + head.len();
            refusal(format!(
                "a window of {max_length} tokens cannot advance, since the special tokens and the \
                 first text take {taken} and the stride {stride}; shorten those"
            ))
        })?;

        let (mut windows, mut rest) = (Vec::new(), &tokens[..]);
        loop {
            let window = &rest[..width.min(rest.len())];
            let encoding = match first {
                Some(first) => frame.apply([first, text], [&head, window]),
                None => frame.apply([text, ""], [window, &[]]),
            };
            push(&mut windows, encoding?)?;
            if window.len() == rest.len() {
                return Ok(windows);
            }
            rest = &rest[width - stride..];
        }
    }

    /// Pads `encoding` to `length` tokens if it is shorter, on the tokenizer's `padding_side`. It
    /// gives the indices of the tokens that are not padding, at which an attention mask is 1.
    pub fn pad(&self, encoding: &mut Encoding, length: usize) -> Result<Range<usize>> {
        fn fill<T: Clone>(list: &mut Vec<T>, item: T, count: usize, left: bool) -> Result<()> {
            reserve(list, count)?;
            list.resize(list.len() + count, item);
            list.rotate_right(if left { count } else { 0 });
            Ok(())
        }

        let cure = "name a pad_token in its tokenizer_config.json, or leave the texts unpadded";
        let absent = || refusal(format!("this tokenizer has no padding token; {cure}"));
        let id = self.pad_id().ok_or_else(absent)?;
        Self::check_length(length, "ids")?;
        let (len, left) = (encoding.ids.len(), self.0.settings.pads_left);
        let count = length.saturating_sub(len);
        let _memory = Reservation::new(length * frame::BYTES_PER_TOKEN, ENCODING)?;
        fill(&mut encoding.ids, id, count, left)?;
        fill(&mut encoding.type_ids, 0, count, left)?;
        fill(&mut encoding.offsets, 0..0, count, left)?;
        fill(&mut encoding.words, None, count, left)?;
        fill(&mut encoding.sequences, None, count, left)?;
        Ok(if left { count..count + len } else { 0..len })
    }

    /// At least the first `limit` tokens of `text`, if it has as many.
    fn tokens(&self, text: &str, limit: usize) -> Result<Vec<Token>> {
        prefix::first_tokens(&self.0, text, limit)
    }

    /// The text of `ids`. It skips an id that has no token, as those of a padded vocabulary.
    pub fn decode(&self, ids: &[u32], skip_special_tokens: bool) -> Result<String> {
        decode::decode(&self.0, ids, skip_special_tokens)
    }

    /// A decoder for ids that come one at a time.
    pub fn decode_stream(&self, skip_special_tokens: bool) -> DecodeStream {
        DecodeStream::new(self.clone(), skip_special_tokens)
    }

    /// The id of a token, as the vocabulary spells it.
    pub fn token_to_id(&self, token: &str) -> Option<u32> {
        self.0.tokenizer.token_to_id(token)
    }

    /// A token as the vocabulary spells it.
    pub fn id_to_token(&self, id: u32) -> Option<String> {
        self.0.tokenizer.id_to_token(id)
    }

    /// The number of tokens, special ones included.
    pub fn vocab_size(&self) -> usize {
        self.0.tokenizer.get_vocab_size(true)
    }

    /// The most tokens that the model takes (`model_max_length`), if its files say.
    pub fn max_length(&self) -> Option<usize> {
        self.0.settings.max_length
    }

    /// Whether `AutoTokenizer` would give the model `token_type_ids`.
    pub fn uses_type_ids(&self) -> bool {
        let has_types = || self.0.frame(true, true).is_ok_and(|frame| frame.has_types());
        self.0.settings.uses_type_ids.unwrap_or_else(has_types)
    }

    /// The id of the padding token, if there is one.
    pub fn pad_id(&self) -> Option<u32> {
        self.token_to_id(self.0.settings.token("pad_token")?)
    }

    /// The model's chat template, if its files have one.
    pub fn chat_template(&self) -> Option<ChatTemplate> {
        let source = self.0.settings.others.get("chat_template").filter(|source| *source != "")?;
        Some(ChatTemplate::from_config(source.clone(), self))
    }

    /// The special tokens that have a role, each after its key, such as `bos_token`.
    pub(super) fn roles(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.settings.tokens.iter().map(|(role, token)| (&**role, &**token))
    }

    /// The id and the spelling of each special token.
    pub(super) fn control_tokens(&self) -> impl Iterator<Item = (u32, &str)> {
        let added = self.0.tokenizer.get_added_vocabulary().get_added_tokens_decoder();
        added.iter().filter(|(_, token)| token.special).map(|(&id, token)| (id, &*token.content))
    }

    /// The id that stands for text which the vocabulary lacks.
    pub(super) fn unknown_id(&self) -> Option<u32> {
        let model = &self.0.definition.model;
        let named = || self.token_to_id(model["unk_token"].as_str()?);
        model["unk_id"].as_u64().map(|id| id as u32).or_else(named)
    }

    /// The ids of `text` without `marker`. An added token with that inside it is ordinary text.
    pub(super) fn encode_without(&self, text: &str, marker: char) -> Result<Vec<u32>> {
        let mut ids = Vec::new();
        let keep = &mut |token: Token| push(&mut ids, token.id);
        encode::encode_without(&self.0, text, Some(marker), usize::MAX, keep).map(|_| ids)
    }

    /// About how much memory it takes, for a garbage collector.
    #[doc(hidden)]
    pub fn footprint(&self) -> usize {
        7 * self.0.definition.len()
    }

    /// Refuses more bytes or ids than one call takes, so that a binding need not copy them first.
    #[doc(hidden)]
    pub fn check_length(length: usize, unit: &str) -> Result<()> {
        if length <= MAX_LENGTH {
            return Ok(());
        }
        Err(refusal(format!(
            "the tokenizer takes at most {MAX_LENGTH} {unit} at a time, not {length}; \
             give it the text in parts"
        )))
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "Tokenizer of {} tokens", self.vocab_size())
    }
}

/// Names the model in an error about what its files hold.
fn cannot_load(path: &Path, error: Error) -> Error {
    match error.kind() {
        ErrorKind::Format => {
            invalid(format!("cannot load the tokenizer of {}: {error}", path.display()))
        }
        _ => error,
    }
}

/// Tannin's own error, if the crate only passed it on.
fn translate(error: tokenizers::Error) -> Error {
    error.downcast().map_or_else(|other| refusal(other.to_string()), |own| *own)
}
