//! Text to token ids and back.

use std::ffi::{c_char, c_int};

use super::errors::{or_code, or_null};
use super::slots::Slots;
use super::{TNN_AUTO, pointer, tnn_tokenizer};
use crate::error::{Result, error};
use crate::fallible;
use crate::text::{EncodeOptions, Tokenizer};

/// One token of a text, or of a pair.
#[repr(C)]
pub struct tnn_token {
    /// Its id.
    pub id: i32,
    /// Its token type, by which a model such as BERT tells the texts of a pair apart.
    pub type_id: i32,
    /// 0 for the first text and 1 for the second, or -1 for a token that the tokenizer added.
    pub sequence: i32,
    /// The index of its word in its own text, or -1.
    pub word: i32,
    /// The first byte of its own text that it came from.
    pub start: usize,
    /// The byte after the last. An added token has 0 for both.
    pub end: usize,
}

static TOKENIZERS: Slots<Tokenizer> = Slots::new();

/// A clone, so that threads use one handle side by side.
fn import(t: *mut tnn_tokenizer) -> Result<Tokenizer> {
    TOKENIZERS.with(t, |tokenizer, _| Ok(tokenizer.clone()))
}

fn export(tokenizer: Tokenizer) -> Result<*mut tnn_tokenizer> {
    TOKENIZERS.insert(|| Ok(tokenizer))
}

fn signed(id: u32) -> Result<i32> {
    id.try_into()
        .map_err(|_| error!(Format, "the tokenizer has the id {id}, which is not an int32"))
}

fn unsigned(id: i32) -> Result<u32> {
    id.try_into().map_err(|_| error!(Argument, "an id cannot be negative, as {id} is"))
}

/// Opens the tokenizer of a model's folder, with the ids that AutoTokenizer of `transformers` gives
/// for it, or that of a GGUF file. The caller frees it with tnn_tokenizer_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_tokenizer_open(path: *const c_char) -> *mut tnn_tokenizer {
    // SAFETY: the caller passes a C string.
    or_null(|| export(Tokenizer::from_pretrained(unsafe { pointer::path(path) }?)?))
}

/// As tnn_tokenizer_open, for a tokenizer.json as it is. It reads no file beside that.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_tokenizer_open_json(path: *const c_char) -> *mut tnn_tokenizer {
    // SAFETY: the caller passes a C string.
    or_null(|| export(Tokenizer::from_file(unsafe { pointer::path(path) }?)?))
}

/// Frees a tokenizer. NULL is ignored, and a second call is harmless.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_tokenizer_free(t: *mut tnn_tokenizer) {
    TOKENIZERS.free(t);
}

/// Stores as many of the ids of `text`, which is UTF-8, as fit in `capacity`. Returns the number of
/// them all, or a negative error code. Unless `add_special_tokens` is 0, they include what the model
/// expects round a text, such as `[CLS]`. With a capacity of 0, `ids` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_tokenizer_encode(
    t: *mut tnn_tokenizer,
    text: *const c_char,
    add_special_tokens: c_int,
    ids: *mut i32,
    capacity: usize,
) -> i64 {
    or_code(|| {
        // SAFETY: the caller passes a C string.
        let (t, text) = (import(t)?, unsafe { pointer::exact_text("text", text) }?);
        let all = t.encode(text, add_special_tokens != 0)?;
        all.iter().max().copied().map(signed).transpose()?;
        // SAFETY: the caller has room for `capacity` ids.
        let ids = unsafe { pointer::slice_mut("ids", ids, capacity.min(all.len())) }?;
        ids.iter_mut().zip(&all).for_each(|(to, &id)| *to = id as i32);
        Ok(all.len() as i64)
    })
}

/// As tnn_tokenizer_encode, with each token's type and its place in its text. `pair` is a second
/// text, or NULL. Unless `max_length` is TNN_AUTO, it truncates to that many tokens, special ones
/// included, and a pair loses tokens from its longer text first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_tokenizer_tokenize(
    t: *mut tnn_tokenizer,
    text: *const c_char,
    pair: *const c_char,
    add_special_tokens: c_int,
    max_length: i64,
    tokens: *mut tnn_token,
    capacity: usize,
) -> i64 {
    or_code(|| {
        // SAFETY: the caller passes a C string.
        let (t, text) = (import(t)?, unsafe { pointer::exact_text("text", text) }?);
        // SAFETY: the caller passes a C string, or NULL.
        let pair = unsafe { pointer::optional_text("pair", pair) }?;
        let negative =
            |_| error!(Argument, "max_length must be TNN_AUTO or a count, not {max_length}");
        let options = EncodeOptions {
            add_special_tokens: add_special_tokens != 0,
            max_length: (max_length != TNN_AUTO)
                .then(|| max_length.try_into())
                .transpose()
                .map_err(negative)?,
        };
        let all = t.tokenize(text, pair, &options)?;
        all.ids.iter().chain(&all.type_ids).max().copied().map(signed).transpose()?;
        // SAFETY: the caller has room for `capacity` tokens.
        let tokens = unsafe { pointer::slice_mut("tokens", tokens, capacity.min(all.ids.len())) }?;
        for (index, token) in tokens.iter_mut().enumerate() {
            *token = tnn_token {
                id: all.ids[index] as i32,
                type_id: all.type_ids[index] as i32,
                sequence: all.sequences[index].map_or(-1, i32::from),
                word: all.words[index].map_or(-1, |word| word as i32),
                start: all.offsets[index].start,
                end: all.offsets[index].end,
            };
        }
        Ok(all.ids.len() as i64)
    })
}

/// Gives the text of `count` ids. It skips an id that has no token, as those of a padded
/// vocabulary, and special tokens too unless `skip_special_tokens` is 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_tokenizer_decode(
    t: *mut tnn_tokenizer,
    ids: *const i32,
    count: usize,
    skip_special_tokens: c_int,
    text: *mut c_char,
    capacity: usize,
) -> i64 {
    or_code(|| {
        let (t, mut all) = (import(t)?, Vec::new());
        Tokenizer::check_length(count, "ids")?;
        // SAFETY: the caller passes `count` ids.
        for &id in unsafe { pointer::slice("ids", ids, count) }? {
            fallible::push(&mut all, unsigned(id)?)?;
        }
        // SAFETY: the caller has room for `capacity` bytes.
        unsafe { pointer::give_text(&t.decode(&all, skip_special_tokens != 0)?, text, capacity) }
    })
}

/// The id of a token, as the vocabulary spells it, or a negative error code. That is
/// TNN_ERR_ARGUMENT if there is no such token.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_tokenizer_token_to_id(
    t: *mut tnn_tokenizer,
    token: *const c_char,
) -> i32 {
    or_code(|| {
        // SAFETY: the caller passes a C string.
        let (t, token) = (import(t)?, unsafe { pointer::exact_text("token", token) }?);
        signed(t.token_to_id(token).ok_or_else(|| error!(Argument, "there is no token {token:?}"))?)
    })
}

/// Gives, as text, a token as the vocabulary spells it. It returns TNN_ERR_ARGUMENT if no token has
/// that id.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_tokenizer_id_to_token(
    t: *mut tnn_tokenizer,
    id: i32,
    text: *mut c_char,
    capacity: usize,
) -> i64 {
    or_code(|| {
        let token = import(t)?.id_to_token(unsigned(id)?);
        let token = token.ok_or_else(|| error!(Argument, "no token has the id {id}"))?;
        // SAFETY: the caller has room for `capacity` bytes.
        unsafe { pointer::give_text(&token, text, capacity) }
    })
}

/// The number of tokens, special ones included, or a negative error code.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_tokenizer_vocab_size(t: *mut tnn_tokenizer) -> i64 {
    or_code(|| Ok(import(t)?.vocab_size() as i64))
}
