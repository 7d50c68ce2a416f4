//! The core's language model, behind `Tannin::LLM`. Messages, options and replies cross as JSON.

use magnus::prelude::*;
use magnus::{DataTypeFunctions, RHash, RModule, RString, Ruby, TypedData, Value};
use tannin::generate::{self, GenerateOptions, LlmOptions, messages_from_json};
use tannin::{Error, ErrorKind, Shared};

use crate::argument::Argument;
use crate::entry::{define_class, function, method};
use crate::error::Result;
use crate::tensor::Tensor;
use crate::tokenizer::{Tokenizer, read_ids, read_text, run, utf8};
use crate::{file, pipeline, vm};

/// The work of preparing one byte of a prompt, for [`vm::run`].
const WORK_TO_PREPARE: u64 = 1 << 15;

#[derive(TypedData)]
#[magnus(class = "Tannin::Native::LLM", free_immediately, size, wb_protected)]
pub struct Llm {
    pub core: generate::Llm,
    footprint: vm::Footprint,
}

impl DataTypeFunctions for Llm {
    fn size(&self) -> usize {
        self.footprint.bytes()
    }
}

#[magnus::wrap(class = "Tannin::Native::Generation", free_immediately, wb_protected)]
struct Generation {
    /// Nothing, once it has been closed.
    core: Shared<Option<generate::Generation>>,
    calls: vm::Series,
}

impl Llm {
    /// `bytes` are those of the weights that no other model has.
    pub fn wrap(ruby: &Ruby, core: generate::Llm, bytes: usize) -> Self {
        let footprint = vm::Footprint::default();
        footprint.set(ruby, bytes);
        Self { core, footprint }
    }

    fn new(ruby: &Ruby, path: Value, device: Value, quantize: Value, more: RHash) -> Result<Self> {
        let own = |name: &str| more.lookup::<_, Value>(ruby.to_symbol(name));
        let options = LlmOptions {
            load: pipeline::options(device, quantize)?,
            adapter: Some(own("adapter")?)
                .filter(|path| !path.is_nil())
                .map(file::path)
                .transpose()?,
            context: Option::read("context", own("context")?)?,
            cache: Option::read("cache", own("cache")?)?,
            cache_bytes: Option::read("cache_bytes", own("cache_bytes")?)?,
            queue: Option::read("queue", own("queue")?)?,
        };
        let path = file::path(path)?;
        let core = vm::detachably(ruby, move || generate::Llm::from_pretrained(path, &options))?;
        let bytes = core.bytes();
        Ok(Self::wrap(ruby, core, bytes))
    }

    fn start(
        &self,
        ruby: &Ruby,
        (bytes, options): (usize, Value),
        start: impl Fn(&generate::Llm, &GenerateOptions) -> tannin::Result<generate::Generation>
        + Send
        + 'static,
    ) -> Result<Generation> {
        let (core, options) = (self.core.clone(), read_text(options)?);
        let work = ((bytes + options.len()) as u64 * WORK_TO_PREPARE).max(vm::MIDDLING);
        let started =
            run(ruby, work, move || start(&core, &GenerateOptions::from_json(&options)?))?;
        Ok(Generation { core: Shared::new(Some(started)), calls: vm::Series::default() })
    }

    fn chat(ruby: &Ruby, this: &Self, messages: Value, options: Value) -> Result<Generation> {
        let messages = read_text(messages)?;
        this.start(ruby, (messages.len(), options), move |core, options| {
            core.chat(&messages_from_json(&messages)?, options)
        })
    }

    fn generate(ruby: &Ruby, this: &Self, text: Value, options: Value) -> Result<Generation> {
        let text = read_text(text)?;
        this.start(ruby, (text.len(), options), move |core, options| core.generate(&text, options))
    }

    fn generate_ids(ruby: &Ruby, this: &Self, ids: Value, options: Value) -> Result<Generation> {
        let ids = read_ids(ruby, ids)?;
        this.start(ruby, (ids.len(), options), move |core, options| {
            core.generate_ids(&ids, options)
        })
    }

    fn logits(ruby: &Ruby, this: &Self, ids: Value) -> Result<Tensor> {
        let (core, ids) = (&this.core, read_ids(ruby, ids)?);
        Ok(Tensor::new(ruby, vm::repeatable(ruby, || core.logits(&ids))?))
    }

    fn tokenizer(ruby: &Ruby, this: &Self) -> Tokenizer {
        Tokenizer::new(ruby, this.core.tokenizer().clone())
    }

    fn context(&self) -> usize {
        self.core.context()
    }

    fn can_chat(&self) -> bool {
        self.core.can_chat()
    }

    fn stats(&self) -> (usize, usize, u64, usize) {
        let stats = self.core.stats();
        (stats.running, stats.waiting, stats.steps, stats.cache_bytes)
    }
}

impl Generation {
    fn with<T: Send>(
        &self,
        ruby: &Ruby,
        call: impl Fn(&mut generate::Generation) -> tannin::Result<T> + Sync,
    ) -> Result<T> {
        let closed = || Error::new(ErrorKind::State, "this reply has been closed");
        self.calls.repeatable(ruby, || call(self.core.lock()?.as_mut().ok_or_else(closed)?))
    }

    fn next_text(ruby: &Ruby, this: &Self) -> Result<Option<RString>> {
        this.with(ruby, generate::Generation::next_text)?.map(|text| utf8(ruby, &text)).transpose()
    }

    fn reply(ruby: &Ruby, this: &Self) -> Result<RString> {
        utf8(ruby, &this.with(ruby, |own| Ok(own.reply()?.to_json().to_string()))?)
    }

    /// It is meant for `ensure` clauses, so it neither waits nor refuses.
    fn close(&self) {
        self.core.try_lock().into_iter().flatten().for_each(|mut own| *own = None);
    }
}

fn is_language_model(ruby: &Ruby, path: Value) -> Result<bool> {
    let path = file::path(path)?;
    vm::detachably(ruby, move || tannin::models::is_language_model(path))
}

pub fn define(ruby: &Ruby, native: RModule) -> std::result::Result<(), magnus::Error> {
    native.define_singleton_method("language_model?", function!(is_language_model, 1))?;
    let generation = define_class::<Generation>(ruby, native, "Generation")?;
    generation.define_method("next_text", method!(Generation::next_text, 0))?;
    generation.define_method("reply", method!(Generation::reply, 0))?;
    generation.define_method("close", method!(Generation::close, 0))?;

    let class = define_class::<Llm>(ruby, native, "LLM")?;
    class.define_singleton_method("new", function!(Llm::new, 4))?;
    class.define_method("chat", method!(Llm::chat, 2))?;
    class.define_method("generate", method!(Llm::generate, 2))?;
    class.define_method("generate_ids", method!(Llm::generate_ids, 2))?;
    class.define_method("logits", method!(Llm::logits, 1))?;
    class.define_method("tokenizer", method!(Llm::tokenizer, 0))?;
    class.define_method("context", method!(Llm::context, 0))?;
    class.define_method("can_chat", method!(Llm::can_chat, 0))?;
    class.define_method("stats", method!(Llm::stats, 0))
}
