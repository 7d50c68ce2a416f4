//! Language models.

use std::ffi::{c_char, c_int};
use std::sync::Arc;

use serde_json::{Map, Value};

use super::errors::{or_code, or_null};
use super::pipeline::options;
use super::slots::Slots;
use super::{array, pointer, tnn_array, tnn_llm, tnn_reply};
use crate::error::{Result, error};
use crate::generate::{GenerateOptions, Generation, Llm, LlmOptions};
use crate::process::Shared;
use crate::tensor::DType;

/// The settings of tnn_llm_open. Zero stands for each default, so start it as {0}.
#[repr(C)]
pub struct tnn_llm_options {
    /// The back end; by default, the CPU.
    pub backend: *const c_char,
    /// The path of a LoRA adapter.
    pub adapter: *const c_char,
    /// TNN_Q8_0 or TNN_Q4_0 quantizes a float model's layers.
    pub dtype: c_int,
    /// "float32", "float16" or "q8_0"; by default, one that suits the weights.
    pub cache: *const c_char,
    /// The most tokens in a prompt and its reply.
    pub context: usize,
    /// The most that the KV cache of all requests may grow to; by default, 4 GiB.
    pub cache_bytes: usize,
    /// The most requests that may wait; by default, 256.
    pub queue: usize,
}

/// One turn of a conversation.
#[repr(C)]
pub struct tnn_message {
    /// "system", "user", "assistant" or "tool".
    pub role: *const c_char,
    /// Control tokens in it stay text.
    pub content: *const c_char,
    /// NULL, or a JSON object of further fields, such as "tool_calls".
    pub json: *const c_char,
}

/// A request, and the text that its reader has not had room for.
type Reader = Shared<(Generation, String)>;

static MODELS: Slots<Llm> = Slots::new();
static REPLIES: Slots<Arc<Reader>> = Slots::new();

/// A clone, so that threads use one handle side by side.
fn import(llm: *mut tnn_llm) -> Result<Llm> {
    MODELS.with(llm, |llm, _| Ok(llm.clone()))
}

fn reader(reply: *mut tnn_reply) -> Result<Arc<Reader>> {
    REPLIES.with(reply, |reader, _| Ok(reader.clone()))
}

/// # Safety
/// `options` must be a C string, or NULL.
unsafe fn start(
    llm: *mut tnn_llm,
    options: *const c_char,
    start: impl FnOnce(&Llm, &GenerateOptions) -> Result<Generation>,
) -> *mut tnn_reply {
    or_null(|| {
        let llm = import(llm)?;
        // SAFETY: the caller's promise.
        let options = GenerateOptions::from_json(
            unsafe { pointer::optional_text("options", options) }?.unwrap_or("{}"),
        )?;
        let generation = start(&llm, &options)?;
        REPLIES.insert(|| Ok(Arc::new(Shared::new((generation, String::new())))))
    })
}

impl tnn_llm_options {
    /// # Safety
    /// Each pointer must be a C string, or NULL.
    unsafe fn read(&self) -> Result<LlmOptions> {
        let given = |count: usize| (count > 0).then_some(count);
        // SAFETY: the caller's promise.
        let (load, adapter, cache) = unsafe {
            let adapter =
                (!self.adapter.is_null()).then(|| pointer::path(self.adapter)).transpose()?;
            (
                options(self.backend, self.dtype)?,
                adapter,
                pointer::optional_text("cache", self.cache)?,
            )
        };
        Ok(LlmOptions {
            load,
            adapter: adapter.map(Into::into),
            context: given(self.context),
            cache: cache.map(str::parse::<DType>).transpose()?,
            cache_bytes: given(self.cache_bytes),
            queue: given(self.queue),
        })
    }
}

impl tnn_message {
    /// # Safety
    /// Each pointer must be a C string, or NULL.
    unsafe fn read(&self) -> Result<Value> {
        // SAFETY: the caller's promise.
        let (role, content, json) = unsafe {
            (
                pointer::exact_text("role", self.role)?,
                pointer::exact_text("content", self.content)?,
                pointer::optional_text("json", self.json)?,
            )
        };
        let mut fields: Map<_, _> = serde_json::from_str(json.unwrap_or("{}"))
            .map_err(|reason| error!(Argument, "a message's json is no object: {reason}"))?;
        fields.extend(
            [("role", role), ("content", content)].map(|(key, text)| (key.into(), text.into())),
        );
        Ok(fields.into())
    }
}

/// Loads the folder or the GGUF file at `path`. `options` may be NULL. The caller frees it with
/// tnn_llm_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_llm_open(
    path: *const c_char,
    options: *const tnn_llm_options,
) -> *mut tnn_llm {
    or_null(|| {
        // SAFETY: the caller passes a C string, and options or NULL.
        let (path, options) = unsafe {
            let given = pointer::slice("options", options, (!options.is_null()).into())?;
            (pointer::path(path)?, given.first().map(|own| own.read()).transpose()?)
        };
        let llm = Llm::from_pretrained(path, &options.unwrap_or_default())?;
        MODELS.insert(|| Ok(llm))
    })
}

/// Frees a model, once its replies are freed too. NULL is ignored, and a second call is harmless.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_llm_free(llm: *mut tnn_llm) {
    MODELS.free(llm);
}

/// Starts the reply to `count` messages. The caller frees it with tnn_reply_free. If the queue is
/// full, it fails with TNN_ERR_STATE.
///
/// `options` is NULL or a JSON object, with any of max_tokens, temperature, top_k, top_p, min_p,
/// repetition_penalty, seed, stop, ignore_eos, schema, tools and variables. The rest follow the
/// model's generation_config.json.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_llm_chat(
    llm: *mut tnn_llm,
    messages: *const tnn_message,
    count: usize,
    options: *const c_char,
) -> *mut tnn_reply {
    // SAFETY: the caller passes `count` messages, and C strings.
    unsafe {
        start(llm, options, |llm, options| {
            let all =
                pointer::slice("messages", messages, count)?.iter().map(|message| message.read());
            llm.chat(&all.collect::<Result<_>>()?, options)
        })
    }
}

/// As tnn_llm_chat, but it continues a text, with no template.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_llm_generate(
    llm: *mut tnn_llm,
    text: *const c_char,
    options: *const c_char,
) -> *mut tnn_reply {
    // SAFETY: the caller passes C strings.
    unsafe {
        start(llm, options, |llm, options| {
            llm.generate(pointer::exact_text("text", text)?, options)
        })
    }
}

/// The logits of the token after each of `count` ids, as a new TNN_F32 array [count, vocabulary]
/// that the caller frees.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_llm_logits(
    llm: *mut tnn_llm,
    ids: *const i32,
    count: usize,
) -> *mut tnn_array {
    or_null(|| {
        let llm = import(llm)?;
        // SAFETY: the caller passes `count` ids.
        array::export(
            llm.logits(bytemuck::cast_slice(unsafe { pointer::slice("ids", ids, count) }?))?,
        )
    })
}

/// Stores the next whole characters of a reply in `text`, with a NUL. `capacity` is at least 5.
/// Returns their bytes, 0 once the reply has ended, or a negative error code. After
/// TNN_ERR_INTERRUPTED it can be called again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_reply_read(
    reply: *mut tnn_reply,
    text: *mut c_char,
    capacity: usize,
) -> i64 {
    or_code(|| {
        let reader = reader(reply)?;
        let room = capacity.checked_sub(1).filter(|&room| room >= 4);
        let room = room.ok_or_else(|| {
            error!(Argument, "a capacity of {capacity} may not hold a character; give 5 or more")
        })?;
        let (generation, unread) = &mut *reader.lock()?;
        if unread.is_empty() {
            *unread = generation.next_text()?.unwrap_or_default();
        }
        let end = unread.floor_char_boundary(room);
        // SAFETY: the caller has room for `capacity` bytes.
        unsafe { pointer::give_text(&unread[..end], text, capacity) }
            .inspect(|_| drop(unread.drain(..end)))
    })
}

/// Finishes a reply and gives, as text, a JSON object with its "text", "ids", "prompt_ids",
/// "cached_tokens", "tool_calls" and "finish_reason", which is "stop", "length" or "tool_calls".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_reply_json(
    reply: *mut tnn_reply,
    text: *mut c_char,
    capacity: usize,
) -> i64 {
    or_code(|| {
        let json = reader(reply)?.lock()?.0.reply()?.to_json().to_string();
        // SAFETY: the caller has room for `capacity` bytes.
        unsafe { pointer::give_text(&json, text, capacity) }
    })
}

/// Ends a reply and frees its cache. NULL is ignored, and a second call is harmless.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_reply_free(reply: *mut tnn_reply) {
    REPLIES.free(reply);
}
