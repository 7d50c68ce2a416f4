//! Hugging Face's tokenizer, behind `Tannin::Tokenizer`.
//!
//! Only the crate's batch calls and its padding start its thread pool, which would hang a forked
//! child. Neither is used. It aborts if an allocation fails, so memory is reserved for each call.

mod decode;
mod encode;
mod load;
mod normalize;
mod statics;

use std::sync::Arc;

use magnus::prelude::*;
use magnus::{DataTypeFunctions, RArray, RModule, RString, Ruby, TypedData, Value};
use tannin::{Error, ErrorKind, has_room_for};
use tokenizers::PreTokenizerWrapper;

use crate::argument::Argument;
use crate::entry::{function, method};
use crate::error::{Result, refuse};
use crate::{convert, vm};

/// The work of one byte of text, of one id, and of one byte of JSON, for [`vm::run`].
const WORK_TO_ENCODE: u64 = 1 << 15;
const WORK_TO_DECODE: u64 = 1 << 13;
const WORK_TO_LOAD: u64 = 1 << 9;
/// How many ids are converted between two looks at Ruby's interrupts.
const BATCH: usize = 1 << 16;
/// About how much larger a vocabulary is in memory than as JSON.
const GROWTH: usize = 6;
/// The memory for one split of a text, beside that for its bytes.
const BYTES_PER_SPLIT: usize = 512;
const ENCODING: &str = "to encode the text";

/// The crate's tokenizer, and what it takes to run it in steps.
struct Pipeline {
    tokenizer: tokenizers::Tokenizer,
    /// In order, with no sequences.
    pre_tokenizers: Vec<PreTokenizerWrapper>,
    prefixes: normalize::Prefixes,
}

#[derive(TypedData)]
#[magnus(class = "Tannin::Native::Tokenizer", free_immediately, size, wb_protected)]
struct Tokenizer {
    pipeline: Arc<Pipeline>,
    footprint: vm::Footprint,
}

impl DataTypeFunctions for Tokenizer {
    fn size(&self) -> usize {
        self.footprint.bytes()
    }
}

/// One step of the crate's can take seconds, so an interrupt leaves a long call to stop by itself.
fn run<T: Send + 'static>(
    ruby: &Ruby,
    work: u64,
    call: impl Fn() -> tokenizers::Result<T> + Send + 'static,
) -> Result<T> {
    let call = move || call().map_err(translate);
    if work < vm::BRIEF { vm::run(ruby, work, call) } else { vm::detachably(ruby, call) }
}

fn translate(error: tokenizers::Error) -> Error {
    let foreign = |other: tokenizers::Error| Error::new(ErrorKind::Argument, other.to_string());
    error.downcast().map_or_else(foreign, |own| *own)
}

/// Makes room for `more` items, so that adding them cannot abort.
fn reserve<T>(list: &mut Vec<T>, more: usize) -> tannin::Result<()> {
    let len = list.len() + more;
    // A full list doubles.
    if len > list.capacity() && !has_room_for(2 * len * size_of::<T>()) {
        return Err(exhausted(len));
    }
    list.try_reserve(more).map_err(|_| exhausted(len))
}

fn exhausted(tokens: usize) -> Error {
    Error::new(ErrorKind::Memory, format!("out of memory for {tokens} tokens; do less at a time"))
}

impl Tokenizer {
    fn new(ruby: &Ruby, json: Value) -> Result<Self> {
        statics::initialize(ruby).map_err(translate)?;
        let json = convert::copied_bytes(json)?;
        let len = json.len();
        let work = (len as u64 * WORK_TO_LOAD).max(vm::MIDDLING);
        let pipeline = Arc::new(run(ruby, work, move || load::load(&json))?);
        let footprint = vm::Footprint::default();
        footprint.set(ruby, GROWTH * len);
        Ok(Self { pipeline, footprint })
    }

    fn encode(ruby: &Ruby, this: &Self, text: Value, special: Value) -> Result<RArray> {
        let special = bool::read("add_special_tokens", special)?;
        let (pipeline, text) = (this.pipeline.clone(), convert::copied_bytes(text)?);
        let work = text.len() as u64 * WORK_TO_ENCODE;
        let ids =
            run(ruby, work, move || encode::encode(&pipeline, str::from_utf8(&text)?, special))?;
        // Ruby's own want of memory would jump over Rust's frames.
        if !has_room_for(ids.len() * size_of::<Value>()) {
            return Err(exhausted(ids.len()).into());
        }
        let array = ruby.ary_new_capa(ids.len());
        for batch in ids.chunks(BATCH) {
            batch.iter().try_for_each(|&id| array.push(id))?;
            ruby.thread_check_ints()?;
        }
        Ok(array)
    }

    fn decode(ruby: &Ruby, this: &Self, ids: Value, skip: Value) -> Result<RString> {
        let skip = bool::read("skip_special_tokens", skip)?;
        let (pipeline, ids) = (this.pipeline.clone(), read_ids(ruby, ids)?);
        let work = ids.len() as u64 * WORK_TO_DECODE;
        let text = run(ruby, work, move || decode::decode(&pipeline, &ids, skip))?;
        let string = convert::string(ruby, text.as_bytes())?;
        string.enc_associate(ruby.utf8_encindex())?;
        Ok(string)
    }

    fn token_to_id(&self, token: Value) -> Result<Option<u32>> {
        let tokenizer = &self.pipeline.tokenizer;
        convert::with_bytes(token, |bytes| {
            Ok(tokenizer.token_to_id(&String::from_utf8_lossy(bytes)))
        })
    }

    fn vocab_size(&self) -> usize {
        self.pipeline.tokenizer.get_vocab_size(true)
    }
}

/// An Array of ids, or one alone.
fn read_ids(ruby: &Ruby, value: Value) -> Result<Vec<u32>> {
    let read = |name, item| {
        let id = usize::read(name, item)?;
        u32::try_from(id).or_else(|_| refuse(ErrorKind::Argument, decode::unknown(id as u64)))
    };
    let Some(items) = RArray::from_value(value) else { return Ok(vec![read("ids", value)?]) };
    let mut ids = Vec::new();
    for item in items {
        reserve(&mut ids, 1)?;
        ids.push(read("each item of ids", item)?);
        if ids.len().is_multiple_of(BATCH) {
            ruby.thread_check_ints()?;
        }
    }
    Ok(ids)
}

pub fn define(ruby: &Ruby, native: RModule) -> std::result::Result<(), magnus::Error> {
    let class = native.define_class("Tokenizer", ruby.class_object())?;
    class.define_singleton_method("new", function!(Tokenizer::new, 1))?;
    class.define_method("encode", method!(Tokenizer::encode, 2))?;
    class.define_method("decode", method!(Tokenizer::decode, 2))?;
    class.define_method("token_to_id", method!(Tokenizer::token_to_id, 1))?;
    class.define_method("vocab_size", method!(Tokenizer::vocab_size, 0))
}
