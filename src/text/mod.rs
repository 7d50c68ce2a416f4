//! Text to token ids and back, with the ids that Hugging Face's `transformers` gives.

mod char_index;
mod chat;
pub(crate) mod config;
mod constraint;
mod files;
mod tokenizer;
mod tool_calls;

pub use char_index::CharIndex;
pub use chat::{ChatOptions, ChatTemplate};
pub use constraint::{Constraint, TokenTable};
pub(crate) use files::{bytes_to_parse, read_json};
use files::{children, measure_json};
pub use tokenizer::{DecodeStream, EncodeOptions, Encoding, Tokenizer};
pub use tool_calls::{ToolCall, ToolCallParser};

use crate::{Error, ErrorKind, Result, catch_panic_as, has_room_for};

/// The error for a file that is damaged, or that asks for what is not supported.
fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Format, message)
}

fn refusal(message: String) -> Error {
    Error::new(ErrorKind::Argument, message)
}

/// Other crates panic on some damaged tokenizers and templates, which is no fault of Tannin's.
fn without_panics<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_panic_as(call, |reason| invalid(reason))
}

/// How many items both start with.
pub(crate) fn common_prefix<T: PartialEq>(a: &[T], b: &[T]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

/// Makes room for `more` items, so that adding them cannot abort.
fn reserve<T>(list: &mut Vec<T>, more: usize) -> Result<()> {
    if more <= list.capacity() - list.len() {
        return Ok(());
    }
    let len = list.len().saturating_add(more);
    // A full list doubles.
    let bytes = len.max(2 * list.capacity()).saturating_mul(size_of::<T>());
    if has_room_for(bytes) && list.try_reserve(more).is_ok() {
        return Ok(());
    }
    let message = format!("out of memory for {bytes} bytes in the tokenizer; do less at a time");
    Err(Error::new(ErrorKind::Memory, message))
}

fn push<T>(list: &mut Vec<T>, item: T) -> Result<()> {
    reserve(list, 1).map(|()| list.push(item))
}
