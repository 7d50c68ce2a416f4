//! A language model, from its files to requests.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use once_cell::race::OnceBox;
use serde_json::Value;

use super::cache::page_bytes;
use super::generation::Mailbox;
use super::output::Output;
use super::request::{Progress, Request};
use super::sampler::Sampler;
use super::scheduler::{LlmStats, Scheduler};
use super::{GenerateOptions, Generation, invalid};
use crate::models::decoders::{Decoder, Kept, Pass};
use crate::models::runner::Runner;
use crate::models::{Adapter, LoadOptions};
use crate::text::{ChatOptions, ChatTemplate, Constraint, TokenTable, Tokenizer, ToolCallParser};
use crate::{Array, DType, PAGE_LEN, Result};

const CACHE_BYTES: usize = 4 << 30;
const QUEUE: usize = 256;
/// The tokens that end a turn, which llama.cpp knows by their text since a GGUF may not list them.
const TURN_ENDS: [&str; 7] = [
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end_of_text|>",
    "<|im_end|>",
    "<|end|>",
    "<end_of_turn>",
    "<|endoftext|>",
];

/// How a language model is loaded.
#[derive(Debug, Clone, Default)]
pub struct LlmOptions {
    /// Its device and its type.
    pub load: LoadOptions,
    /// A LoRA adapter: PEFT's folder, or a file that [`Lora::save`](super::Lora::save) wrote.
    pub adapter: Option<PathBuf>,
    /// The most tokens in a prompt and its reply. By default it is the model's own, unless that
    /// would take over half of `cache_bytes`.
    pub context: Option<usize>,
    /// The type of the KV cache: float32, float16 or q8_0. By default it is float32 for float32
    /// and bfloat16 weights, and float16 for those that are rounded more.
    pub cache: Option<DType>,
    /// The most that the KV cache of all requests may grow to. By default it is 4 GiB, or what two
    /// whole contexts take if a larger `context` is given.
    pub cache_bytes: Option<usize>,
    /// The most requests that may wait; by default, 256. One more is refused at once.
    pub queue: Option<usize>,
}

/// What every request shares.
#[derive(Clone)]
pub(super) struct Loaded {
    pub decoder: Arc<Decoder>,
    pub adapter: Option<Adapter>,
    pub device: String,
    pub is_on_host: bool,
    pub cache_dtype: DType,
    /// In pages.
    pub budget: usize,
    pub queue: usize,
    pub context: usize,
    pub tokenizer: Tokenizer,
    pub stop_ids: Vec<u32>,
    template: Arc<Option<ChatTemplate>>,
    defaults: GenerateOptions,
    table: Arc<OnceBox<TokenTable>>,
}

/// A language model. Clones are the same one, and any threads and forked children can use it at
/// once: their requests are batched into the same steps.
#[derive(Clone)]
pub struct Llm {
    pub(super) model: Arc<Loaded>,
    scheduler: Arc<Scheduler>,
    whole: Arc<Runner>,
}

impl Llm {
    /// Loads a folder that transformers saved, or a GGUF file.
    pub fn from_pretrained(path: impl AsRef<Path>, options: &LlmOptions) -> Result<Self> {
        let path = path.as_ref();
        if let Some(dtype) =
            options.cache.filter(|dtype| !matches!(dtype, DType::F32 | DType::F16 | DType::Q8_0))
        {
            return Err(invalid(format!(
                "a cache cannot be {dtype}; use float32, float16 or q8_0"
            )));
        }
        // Its working memory is free again by the time that the weights need theirs.
        let tokenizer = Tokenizer::from_pretrained(path);
        let decoder = Decoder::load(path, &options.load, options.context)?;
        let tokenizer = tokenizer?;
        let template = Arc::new(tokenizer.chat_template());
        let is_exact = matches!(decoder.dtype(), DType::F32 | DType::BF16);
        let cache_dtype = options.cache.unwrap_or(if is_exact { DType::F32 } else { DType::F16 });
        let (context, budget) = sizes(&decoder, cache_dtype, options)?;
        let listed = decoder
            .generation
            .or("eos_token_id", Vec::<usize>::new())?
            .into_iter()
            .map(|id| id as u32);
        let known = TURN_ENDS
            .iter()
            .filter_map(|token| tokenizer.token_to_id(token).filter(|_| decoder.is_gguf));
        Self::new(Loaded {
            adapter: options
                .adapter
                .as_ref()
                .map(|path| Adapter::load(path, &decoder))
                .transpose()?,
            device: options.load.device.clone(),
            is_on_host: options.load.is_on_host()?,
            cache_dtype,
            budget,
            queue: options.queue.unwrap_or(QUEUE),
            context,
            stop_ids: listed.chain(known).collect(),
            tokenizer,
            template,
            defaults: GenerateOptions::of_model(&decoder.generation)?,
            table: Arc::default(),
            decoder: Arc::new(decoder),
        })
    }

    pub(super) fn new(model: Loaded) -> Result<Self> {
        let model = Arc::new(model);
        let (scheduler, own) = (Scheduler::new(model.clone()), model.clone());
        let whole = Runner::new(&model.device, move |graph| {
            let [ids, positions] = [(); 2].map(|()| graph.input(DType::I32, &[1, 1]));
            let pass = Pass { ids, positions, kept: Kept::All, cache: None };
            let logits = own.decoder.logits(&pass, own.adapter.as_ref()).flatten(0, 1);
            graph.function(&[&pass.ids, &pass.positions], &[&logits])
        });
        let this = Self { model, scheduler, whole: Arc::new(whole) };
        // The first run prepacks the weights, so forked workers share them, and faults show now.
        this.generate_ids(&[0], &GenerateOptions { max_tokens: Some(1), ..Default::default() })?
            .reply()?;
        Ok(this)
    }

    /// Starts the reply to a JSON list of messages, each with a `role` and its `content`. Control
    /// tokens in them stay text.
    pub fn chat(&self, messages: &Value, options: &GenerateOptions) -> Result<Generation> {
        let tools = options.tools.as_ref().map(ToolCallParser::new).transpose()?;
        let chat = ChatOptions {
            tools: options.tools.clone(),
            variables: options.variables.clone(),
            ..Default::default()
        };
        let prompt = self.model.encode_chat(messages, &chat)?;
        self.submit(prompt, options, false, tools)
    }

    /// Starts to continue a text, with no template.
    pub fn generate(&self, text: &str, options: &GenerateOptions) -> Result<Generation> {
        self.generate_ids(&self.model.tokenizer.encode(text, true)?, options)
    }

    /// Starts to continue some tokens.
    pub fn generate_ids(&self, ids: &[u32], options: &GenerateOptions) -> Result<Generation> {
        if options.tools.is_some() || !options.variables.is_empty() {
            return Err(invalid("tools and variables go through a chat template; use chat"));
        }
        self.submit(ids.into(), options, true, None)
    }

    /// The logits of the token after each of `ids`, as `[ids, vocabulary]`.
    pub fn logits(&self, ids: &[u32]) -> Result<Array> {
        self.model.check_prompt(ids, 0)?;
        self.whole.call(&sequence(ids)?)
    }

    /// The model's own.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.model.tokenizer
    }

    /// The most tokens in a prompt and its reply.
    pub fn context(&self) -> usize {
        self.model.context
    }

    /// Whether it has a chat template.
    pub fn can_chat(&self) -> bool {
        self.model.template.is_some()
    }

    /// The bytes of its weights.
    pub fn bytes(&self) -> usize {
        self.model.decoder.bytes()
    }

    /// The counters as they are now.
    pub fn stats(&self) -> LlmStats {
        self.scheduler.current().stats()
    }

    fn submit(
        &self,
        prompt: Vec<u32>,
        options: &GenerateOptions,
        continues: bool,
        tools: Option<ToolCallParser>,
    ) -> Result<Generation> {
        let (model, options) = (&self.model, options.or(&self.model.defaults)?);
        model.check_prompt(&prompt, 1)?;
        let constraint = options.schema.as_ref().map(|schema| {
            let table = || {
                TokenTable::new(
                    &model.tokenizer,
                    model.decoder.settings.vocabulary,
                    &model.stop_ids,
                )
                .map(Box::new)
            };
            Constraint::json_schema(model.table.get_or_try_init(table)?, schema)
        });
        let stream =
            model.tokenizer.decode_stream(true).after(if continues { &prompt } else { &[] })?;
        let (scheduler, mailbox) = (self.scheduler.current().clone(), Arc::new(Mailbox::default()));
        scheduler.submit(Request {
            prompt_len: prompt.len(),
            limit: model
                .context
                .min(prompt.len().saturating_add(options.max_tokens.unwrap_or(usize::MAX))),
            stop_ids: if options.ignore_eos { Vec::new() } else { model.stop_ids.clone() },
            sampler: Sampler::new(&options, &prompt, constraint.transpose()?),
            output: Output::new(stream, options.stop, tools),
            mailbox: mailbox.clone(),
            progress: Progress::default(),
            tokens: prompt,
        })?;
        Ok(Generation { scheduler, mailbox })
    }
}

impl Loaded {
    pub fn encode_chat(&self, messages: &Value, options: &ChatOptions) -> Result<Vec<u32>> {
        let Some(template) = &*self.template else {
            return Err(invalid(
                "the model has no chat template; continue a text with generate, or load an instruct model",
            ));
        };
        template.encode(&self.tokenizer, messages, options)
    }

    /// Refuses tokens that the model does not know, or that leave no `room` in the context.
    pub fn check_prompt(&self, ids: &[u32], room: usize) -> Result<()> {
        let (count, context, vocabulary) =
            (ids.len(), self.context, self.decoder.settings.vocabulary);
        if count == 0 {
            Err(invalid("the prompt is empty; give it at least one token"))
        } else if count + room > context {
            Err(invalid(format!(
                "the prompt has {count} tokens, and the context holds {context} with the reply; \
                 shorten it, or load the model with a larger context if it has one"
            )))
        } else if let Some(id) = ids.iter().find(|&&id| id as usize >= vocabulary) {
            Err(invalid(format!(
                "the model has no token {id}, since its vocabulary has {vocabulary}"
            )))
        } else {
            Ok(())
        }
    }
}

/// The ids and the positions of a pass over one whole sequence.
pub(super) fn sequence(ids: &[u32]) -> Result<[Array; 2]> {
    let shape = [1, ids.len()];
    Ok([Array::from_fn(&shape, |at| ids[at] as i32)?, Array::from_fn(&shape, |at| at as i32)?])
}

/// The context in tokens, and the cache's budget in pages.
fn sizes(decoder: &Decoder, dtype: DType, options: &LlmOptions) -> Result<(usize, usize)> {
    let (model, most) = (&decoder.settings, decoder.settings.max_positions);
    if !model.head_size.is_multiple_of(dtype.block_len()) {
        return Err(invalid(format!(
            "heads of {} values do not fit a {dtype} cache; use float16",
            model.head_size
        )));
    }
    let page = 2 * model.layers.len() * page_bytes(model, dtype);
    let budget = options.cache_bytes.unwrap_or(CACHE_BYTES) / page;
    let context = options.context.unwrap_or(most.min((budget / 2).max(1) * PAGE_LEN));
    let needed = context.div_ceil(PAGE_LEN);
    if !(2..=most).contains(&context) {
        return Err(invalid(format!(
            "the context is {context}; this model takes from 2 to {most} tokens"
        )));
    } else if options.cache_bytes.is_some() && needed > budget {
        return Err(invalid(format!(
            "a context of {context} tokens needs {} cache_bytes; raise that, or lower this",
            needed * page
        )));
    }
    Ok((context, if options.cache_bytes.is_some() { budget } else { budget.max(2 * needed) }))
}
