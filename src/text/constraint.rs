//! Constrained decoding: which tokens may come next, if a reply is to be valid under a JSON Schema.

mod schema;

use std::fmt;
use std::sync::Arc;

use llguidance::api::TopLevelGrammar;
use llguidance::earley::SlicedBiasComputer;
use llguidance::toktrie::{ApproximateTokEnv, InferenceCapabilities, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory, panic_utils};
use serde_json::Value;

use super::{Tokenizer, refusal};
use crate::{Error, ErrorKind, Reservation, Result, catch_panic, without_forks};

/// The memory for each token, in the table's several tries.
const BYTES_PER_TOKEN: usize = 2048;
const MAX_LOGITS: usize = 1 << 20;
/// llguidance's trie holds no longer token.
const MAX_TOKEN: usize = 1000;
const BUILDING: &str = "to index the vocabulary";

/// A vocabulary, indexed by its tokens' bytes. It is costly to build, so make one for each model.
pub struct TokenTable {
    factory: ParserFactory,
    logits: usize,
    stop_ids: Arc<[u32]>,
}

impl TokenTable {
    /// `logits` is the size of the model's vocabulary, which may be padded beyond the tokenizer's.
    /// `stop_ids` are the tokens that end a reply.
    pub fn new(tokenizer: &Tokenizer, logits: usize, stop_ids: &[u32]) -> Result<Self> {
        if logits > MAX_LOGITS {
            return Err(refusal(format!("a schema works with at most {MAX_LOGITS} tokens")));
        } else if let Some(id) = stop_ids.iter().find(|&&id| id as usize >= logits) {
            return Err(refusal(format!("the stop id {id} is not among the {logits} logits")));
        }
        let _memory = Reservation::new(logits * BYTES_PER_TOKEN, BUILDING)?;
        let mut words = token_bytes(tokenizer, logits as u32)?;
        stop_ids.iter().for_each(|&id| words[id as usize].clear());
        if let Some(byte) = (b' '..=b'~').find(|&byte| !words.iter().any(|word| *word == [byte])) {
            return Err(refusal(format!(
                "this tokenizer has no token for {:?} alone, and so cannot follow a schema",
                char::from(byte)
            )));
        }
        // The parser gets an end token of its own, which stands for all of the stop ids.
        words.push(b"\xff<end>".into());

        // Its first call installs a panic hook under a lock, which a fork must not copy.
        without_forks(|| drop(panic_utils::catch_unwind(|| Ok(()))));
        let mut factory = catch_panic(|| {
            let trie = TokTrie::from(&TokRxInfo::new(words.len() as u32, logits as u32), &words);
            let tokens: TokEnv = Arc::new(ApproximateTokEnv::new(trie));
            let slices = SlicedBiasComputer::json_slices();
            ParserFactory::new(&tokens, InferenceCapabilities::default(), &slices).map_err(stuck)
        })?;
        factory.quiet().limits_mut().verbose_errors = false;
        Ok(Self { factory, logits, stop_ids: stop_ids.into() })
    }
}

/// The bytes that each token adds to a decoded text. A control token, or an id that has no token,
/// adds none.
fn token_bytes(tokenizer: &Tokenizer, count: u32) -> Result<Vec<Vec<u8>>> {
    // A decoder may drop the space that a text begins with, so each token follows this one.
    let lead = tokenizer.token_to_id("a").or(tokenizer.token_to_id("<0x61>"));
    let lead = lead.ok_or_else(|| refusal("this tokenizer cannot follow a schema".into()))?;
    let bytes = |id| {
        let text = tokenizer.decode(&[lead, id], true)?;
        let text = text.strip_prefix('a').unwrap_or_default();
        let is_partial = text.contains(char::REPLACEMENT_CHARACTER);
        let raw = is_partial.then(|| raw_bytes(&tokenizer.id_to_token(id)?)).flatten();
        let bytes = raw.unwrap_or_else(|| text.into());
        // No UTF-8 has the byte 0xff, by which llguidance marks its special tokens.
        Ok(if bytes.contains(&0xff) || bytes.len() > MAX_TOKEN { Vec::new() } else { bytes })
    };
    (0..count).map(bytes).collect()
}

/// The bytes of a token that is not whole characters, in SentencePiece's spelling or in GPT-2's.
fn raw_bytes(token: &str) -> Option<Vec<u8>> {
    if let Some(digits) = token.strip_prefix("<0x").and_then(|rest| rest.strip_suffix('>')) {
        return Some(vec![u8::from_str_radix(digits, 16).ok()?]);
    }
    // GPT-2 spells the bytes that do not print as the characters from U+0100 on.
    let moved = (0..=b' ').chain(0x7f..=0xa0).chain([0xad]);
    let byte = |symbol: char| {
        u8::try_from(symbol).ok().or_else(|| moved.clone().nth(symbol as usize - 0x100))
    };
    token.chars().map(byte).collect()
}

/// The state of one reply under a schema. For each token, [`mask`](Self::mask) the logits, sample,
/// and [`accept`](Self::accept) the id.
pub struct Constraint {
    matcher: Matcher,
    logits: usize,
    stop_ids: Arc<[u32]>,
    /// Whether a stop id has been accepted.
    has_stopped: bool,
}

impl Constraint {
    /// Refuses a schema that has a keyword which cannot be enforced, or that nothing satisfies.
    pub fn json_schema(table: &TokenTable, schema: &Value) -> Result<Self> {
        let (schema, _memory) = schema::prepare(schema)?;
        let grammar = TopLevelGrammar::from_json_schema(schema);
        let mut matcher = catch_panic(|| Ok(Matcher::new(table.factory.create_parser(grammar))))?;
        matcher.compute_mask().map_err(|error| schema::unusable(first_line(error)))?;
        let (logits, stop_ids) = (table.logits, table.stop_ids.clone());
        Ok(Self { matcher, logits, stop_ids, has_stopped: false })
    }

    /// Sets the logit of each token that may not come next to minus infinity. A stop id may come
    /// only when the text is complete, and any other control token never.
    pub fn mask(&mut self, logits: &mut [f32]) -> Result<()> {
        if logits.len() != self.logits {
            return Err(refusal(format!("expected {} logits, not {}", self.logits, logits.len())));
        }
        let mut allowed = self.matcher.compute_mask_or_eos().map_err(stuck)?;
        let is_complete = allowed.get(self.logits);
        if self.has_stopped {
            allowed.set_all(false);
        }
        self.stop_ids.iter().for_each(|&id| allowed.set(id as usize, is_complete));
        for (logits, &bits) in logits.chunks_mut(32).zip(allowed.as_slice()) {
            if bits == 0 {
                logits.fill(f32::NEG_INFINITY);
                continue;
            }
            let mut refused = !bits & (u32::MAX >> (32 - logits.len()));
            while refused != 0 {
                logits[refused.trailing_zeros() as usize] = f32::NEG_INFINITY;
                refused &= refused - 1;
            }
        }
        Ok(())
    }

    /// Adds a token to the reply. One that may not come next is refused, and changes nothing.
    pub fn accept(&mut self, id: u32) -> Result<()> {
        let is_allowed = if self.stop_ids.contains(&id) {
            self.has_stopped = self.matcher.is_accepting().map_err(stuck)?;
            self.has_stopped
        } else {
            let tokens = self.matcher.tok_env().map_err(stuck)?;
            (id as usize) < self.logits
                && !tokens.tok_trie().token(id).is_empty()
                && !self.is_finished()
                && self.matcher.try_consume_tokens(&[id]).map_err(stuck)? == 1
        };
        if is_allowed {
            return Ok(());
        }
        Err(refusal(format!(
            "the schema does not allow the token {id} here; mask the logits first"
        )))
    }

    /// Whether the text is complete and nothing more can follow it.
    pub fn is_finished(&mut self) -> bool {
        self.has_stopped || self.matcher.is_stopped() && self.matcher.stop_reason().is_ok()
    }
}

impl fmt::Debug for TokenTable {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "TokenTable of {} tokens", self.logits)
    }
}

impl fmt::Debug for Constraint {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "Constraint on {} tokens", self.logits)
    }
}

/// llguidance's messages go on with its state.
fn first_line(error: impl fmt::Display) -> String {
    let message = error.to_string();
    // It would name an option of its own.
    let message = match message.contains("coerce_one_of") {
        true => "the parts of a oneOf may overlap; use anyOf",
        false => message.lines().next().unwrap_or_default(),
    };
    format!("{message:.300}")
}

fn stuck(error: impl fmt::Display) -> Error {
    let message = format!("cannot follow the schema: {}; simplify it", first_line(error));
    Error::new(ErrorKind::Argument, message)
}
