//! Teaching a language model answers, with a LoRA adapter.

use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};

use super::llm::{Loaded, sequence};
use super::{Llm, invalid};
use crate::models::Adapter;
use crate::models::decoders::{Kept, Pass};
use crate::models::runner::Runner;
use crate::nn::Graph;
use crate::text::{ChatOptions, common_prefix};
use crate::{AdamW, Array, DType, Optimizer, Result};

/// The settings of a new adapter, and of its training.
#[derive(Debug, Clone)]
pub struct LoraOptions {
    /// 8 by default.
    pub rank: usize,
    /// The change is multiplied by this over the rank. By default it is the rank.
    pub alpha: Option<f32>,
    /// The ends of the names of the layers to change, such as `"v_proj"`. With none, all but the head.
    pub targets: Vec<String>,
    /// AdamW's learning rate, 0.001 by default. Gradients are clipped to a norm of 1.
    pub lr: f64,
    /// The adapter's first values follow from it.
    pub seed: u64,
}

impl Default for LoraOptions {
    fn default() -> Self {
        Self { rank: 8, alpha: None, targets: Vec::new(), lr: 1e-3, seed: 0 }
    }
}

/// An adapter in training, over a model whose weights may be quantized and stay as they are.
pub struct Lora {
    model: Arc<Loaded>,
    adapter: Adapter,
    optimizer: Optimizer,
    /// The loss of an answer, without a step and with one.
    runners: [Runner; 2],
}

/// Some tokens, of which the last are an answer.
struct Lesson {
    tokens: Vec<u32>,
    answer_start: usize,
}

impl Lora {
    /// One that changes nothing yet. If the model was loaded with an adapter, it is refused.
    pub fn new(llm: &Llm, options: &LoraOptions) -> Result<Self> {
        let (model, LoraOptions { rank, alpha, targets, lr, seed }) = (llm.model.clone(), options);
        if model.adapter.is_some() {
            return Err(invalid("the model has an adapter already; load it without one"));
        }
        let adapter =
            Adapter::new(&model.decoder, *rank, alpha.unwrap_or(*rank as f32), targets, *seed)?;
        let shapes: Vec<_> = adapter.parameters().into_iter().map(Array::shape).collect();
        let optimizer = Optimizer::new(AdamW::default(), *lr, &shapes)?.with_max_norm(1.0)?;
        let runners = [None, Some(optimizer.clone())].map(|optimizer| {
            let (decoder, adapter) = (model.decoder.clone(), adapter.clone());
            Runner::new(&model.device, move |graph: &Graph| {
                let inputs =
                    [&[1, 1][..], &[1, 1], &[1], &[1]].map(|shape| graph.input(DType::I32, shape));
                let [ids, positions, kept, labels] = inputs.clone();
                let pass = Pass { ids, positions, kept: Kept::Some(kept), cache: None };
                let loss =
                    decoder.logits(&pass, Some(&adapter)).cross_entropy(labels, Default::default());
                optimizer.iter().try_for_each(|own| {
                    loss.minimize(own, &adapter.parameters()).tensor().map(drop)
                })?;
                graph.function(&inputs.each_ref(), &[&loss])
            })
        });
        Ok(Self { model, adapter, optimizer, runners })
    }

    /// Takes a step on each answer of a conversation, and gives their mean loss from before it.
    pub fn train(&self, messages: &Value) -> Result<f32> {
        self.grade(messages, &self.runners[1])
    }

    /// The mean loss of the answers of a conversation.
    pub fn loss(&self, messages: &Value) -> Result<f32> {
        self.grade(messages, &self.runners[0])
    }

    /// Refuses a conversation that could not be trained on, such as one that is too long.
    pub fn check(&self, messages: &Value) -> Result<()> {
        self.lessons(messages).map(drop)
    }

    /// The optimizer, whose learning rate can be changed.
    pub fn optimizer(&self) -> &Optimizer {
        &self.optimizer
    }

    /// How many values it trains.
    pub fn numel(&self) -> usize {
        self.adapter.parameters().iter().map(|own| own.shape().elements()).sum()
    }

    /// The model with the adapter as it is now. It shares the model's weights.
    pub fn to_llm(&self) -> Result<Llm> {
        let mut model = Loaded::clone(&self.model);
        model.adapter = Some(self.adapter.snapshot()?);
        Llm::new(model)
    }

    /// Writes PEFT's folder, or one file if `path` ends in `.safetensors`. It replaces a file only
    /// if that is an adapter.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.adapter.save(path.as_ref(), &self.model.decoder)
    }

    fn grade(&self, messages: &Value, runner: &Runner) -> Result<f32> {
        let (lessons, mut sum) = (self.lessons(messages)?, 0.0);
        for Lesson { tokens, answer_start } in &lessons {
            let ([ids, positions], answer) =
                (sequence(&tokens[..tokens.len() - 1])?, &tokens[*answer_start..]);
            let kept = Array::from_fn(&[answer.len()], |at| (answer_start - 1 + at) as i32)?;
            let labels = Array::from_fn(&[answer.len()], |at| answer[at] as i32)?;
            sum += runner.call(&[ids, positions, kept, labels])?.to_vec::<f32>()?[0];
        }
        Ok(sum / lessons.len() as f32)
    }

    /// Each answer follows the prompt that it would have had, since a template may rewrite earlier
    /// turns. It ends with the token that the template ends it with.
    fn lessons(&self, messages: &Value) -> Result<Vec<Lesson>> {
        let (model, all) = (&self.model, messages.as_array().map_or(&[][..], |all| all));
        let whole = ChatOptions { add_generation_prompt: false, ..Default::default() };
        let lesson = |at: usize| {
            let prompt = model.encode_chat(&all[..at].into(), &ChatOptions::default())?;
            let with =
                |answer: Value| model.encode_chat(&[&all[..at], &[answer]].concat().into(), &whole);
            let mut tokens = with(all[at].clone())?;
            if !tokens.starts_with(&prompt) {
                // Mistral's template gives the system message only to a turn that has no answer.
                let [a, b] =
                    ["a", "b"].map(|text| with(json!({"role": "assistant", "content": text})));
                let a = a?;
                let start = common_prefix(&a, &b?).min(common_prefix(&a, &tokens));
                if common_prefix(&prompt, &tokens) < start {
                    tokens = [&prompt, &tokens[start..]].concat();
                }
            }
            let answer_start = common_prefix(&prompt, &tokens).max(1);
            match tokens.iter().skip(answer_start).position(|id| model.stop_ids.contains(id)) {
                Some(end) => tokens.truncate(answer_start + end + 1),
                None => tokens.extend(model.stop_ids.first()),
            }
            if tokens.len() <= answer_start {
                return Err(invalid("the chat template leaves out an answer"));
            }
            model.check_prompt(&tokens, 0).map(|()| Lesson { tokens, answer_start })
        };
        let lessons = (1..all.len())
            .filter(|&at| all[at]["role"] == "assistant")
            .map(lesson)
            .collect::<Result<Vec<_>>>()?;
        if lessons.is_empty() {
            return Err(invalid(
                "there is nothing to learn; give a list of messages in which the assistant answers",
            ));
        }
        Ok(lessons)
    }
}
