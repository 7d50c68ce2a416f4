//! The settings of one request.

use serde_json::{Map, Value};

use super::invalid;
use crate::Result;
use crate::text::config::Config;

const MAX_STOPS: usize = 64;
const MAX_STOP_BYTES: usize = 1024;

/// What is left as `None` follows the model's `generation_config.json`. Where that says nothing,
/// the likeliest token is taken.
#[derive(Debug, Clone, Default)]
pub struct GenerateOptions {
    /// The most tokens in the reply. It also ends when the context is full.
    pub max_tokens: Option<usize>,
    /// 0 always takes the likeliest token, and more gives the others more of a chance.
    pub temperature: Option<f32>,
    /// Draws from so many of the likeliest tokens, or with 0 from all.
    pub top_k: Option<usize>,
    /// Draws from the fewest tokens whose probabilities add up to this.
    pub top_p: Option<f32>,
    /// Draws from the tokens that are at least this share as likely as the likeliest.
    pub min_p: Option<f32>,
    /// Above 1, makes the tokens of the prompt and of the reply so far less likely.
    pub repetition_penalty: Option<f32>,
    /// Makes the draws repeatable.
    pub seed: Option<u64>,
    /// The reply ends before the first of these.
    pub stop: Vec<String>,
    /// Goes on past the model's end tokens, as a benchmark needs.
    pub ignore_eos: bool,
    /// A JSON Schema, under which a finished reply is valid.
    pub schema: Option<Value>,
    /// The functions that the model may call, as OpenAI describes them. It is for chat, like the next.
    pub tools: Option<Value>,
    /// Further variables for the chat template, such as `enable_thinking`.
    pub variables: Map<String, Value>,
}

impl GenerateOptions {
    /// From a JSON object with the names of the fields. Null stands for a default.
    pub fn from_json(json: &str) -> Result<Self> {
        let all: Map<String, Value> = serde_json::from_str(json)
            .map_err(|reason| invalid(format!("the options are no JSON object: {reason}")))?;
        let mut this = Self::default();
        for (key, value) in all.into_iter().filter(|(_, value)| !value.is_null()) {
            let (number, count) =
                (value.as_f64().map(|own| own as f32), value.as_u64().map(|own| own as usize));
            let (fits, wanted) = match key.as_str() {
                "max_tokens" => (set(&mut this.max_tokens, count), "a whole number"),
                "temperature" => (set(&mut this.temperature, number), "a number"),
                "top_k" => (set(&mut this.top_k, count), "a whole number"),
                "top_p" => (set(&mut this.top_p, number), "a number"),
                "min_p" => (set(&mut this.min_p, number), "a number"),
                "repetition_penalty" => (set(&mut this.repetition_penalty, number), "a number"),
                "seed" => (
                    set(&mut this.seed, value.as_u64().or(value.as_i64().map(|own| own as u64))),
                    "an integer of 64 bits",
                ),
                "ignore_eos" => {
                    (value.as_bool().map(|own| this.ignore_eos = own).is_some(), "true or false")
                }
                "stop" => {
                    let all = value.as_array().map_or(std::slice::from_ref(&value), |all| all);
                    let stop: Option<_> =
                        all.iter().map(|own| own.as_str().map(String::from)).collect();
                    (stop.map(|own| this.stop = own).is_some(), "a string, or a list of them")
                }
                "schema" => (set(&mut this.schema, Some(value.clone())), ""),
                "tools" => (set(&mut this.tools, Some(value.clone())), ""),
                "variables" => (
                    value.as_object().map(|own| this.variables = own.clone()).is_some(),
                    "an object",
                ),
                _ => return Err(invalid(format!("there is no option named {key:?}"))),
            };
            if !fits {
                return Err(invalid(format!(
                    "{key} must be {wanted}, not {:.40}",
                    value.to_string()
                )));
            }
        }
        Ok(this)
    }

    /// What a model's makers chose, as transformers reads it.
    pub(super) fn of_model(config: &Config) -> Result<Self> {
        let neutral = [
            ("num_beams", 1),
            ("typical_p", 1),
            ("encoder_repetition_penalty", 1),
            ("guidance_scale", 1),
            ("no_repeat_ngram_size", 0),
            ("min_length", 0),
            ("min_new_tokens", 0),
            ("epsilon_cutoff", 0),
            ("eta_cutoff", 0),
            ("penalty_alpha", 0),
        ];
        neutral.into_iter().try_for_each(|(key, value)| config.expect(key, value))?;
        let absent = [
            "bad_words_ids",
            "suppress_tokens",
            "begin_suppress_tokens",
            "forced_bos_token_id",
            "forced_eos_token_id",
            "sequence_bias",
            "exponential_decay_length_penalty",
            "top_h",
        ];
        absent
            .into_iter()
            .filter(|&key| config.values.get(key) != Some(&Value::Array(Vec::new())))
            .try_for_each(|key| config.expect(key, ()))?;
        let this = Self {
            max_tokens: config.optional("max_new_tokens")?,
            temperature: Some(if config.or("do_sample", false)? {
                config.or("temperature", 1.0)?
            } else {
                0.0
            }),
            top_k: Some(if config.values.get("top_k") == Some(&(-1).into()) {
                0
            } else {
                config.or("top_k", 50)?
            }),
            top_p: config.optional("top_p")?,
            min_p: config.optional("min_p")?,
            repetition_penalty: config.optional("repetition_penalty")?,
            stop: config
                .or("stop_strings", Vec::<&str>::new())?
                .into_iter()
                .map(Into::into)
                .collect(),
            ..Self::default()
        };
        this.check().map(|()| this).map_err(|error| config.refusal(error))
    }

    /// These, with the model's own where they say nothing.
    pub(super) fn or(&self, model: &Self) -> Result<Self> {
        self.check()?;
        // A schema's text could otherwise end early, or never be valid.
        let stop =
            if self.stop.is_empty() && self.schema.is_none() { &model.stop } else { &self.stop };
        Ok(Self {
            max_tokens: self.max_tokens.or(model.max_tokens),
            temperature: self.temperature.or(model.temperature),
            top_k: self.top_k.or(model.top_k),
            top_p: self.top_p.or(model.top_p),
            min_p: self.min_p.or(model.min_p),
            repetition_penalty: self.repetition_penalty.or(model.repetition_penalty),
            stop: stop.clone(),
            ..self.clone()
        })
    }

    fn check(&self) -> Result<()> {
        let within = |value: Option<f32>, low: f32, high: f32| {
            value.is_none_or(|value| (low..=high).contains(&value))
        };
        let faults = [
            (self.max_tokens != Some(0), "max_tokens must be 1 or more"),
            (within(self.temperature, 0.0, f32::MAX), "temperature must be finite, and 0 or more"),
            (within(self.top_p, 0.0, 1.0), "top_p must be from 0 to 1"),
            (within(self.min_p, 0.0, 1.0), "min_p must be from 0 to 1"),
            (
                within(self.repetition_penalty, 1e-3, 1e3),
                "repetition_penalty must be from 0.001 to 1000",
            ),
            (
                self.stop.len() <= MAX_STOPS
                    && self.stop.iter().all(|stop| (1..=MAX_STOP_BYTES).contains(&stop.len())),
                "stop takes at most 64 strings, each of 1 to 1024 bytes",
            ),
            (
                self.schema.is_none()
                    || self.stop.is_empty() && self.tools.is_none() && !self.ignore_eos,
                "a schema decides the whole reply; leave out stop, tools and ignore_eos",
            ),
        ];
        faults
            .into_iter()
            .find(|(holds, _)| !holds)
            .map_or(Ok(()), |(_, message)| Err(invalid(message)))
    }
}

/// Whether there was a value to set.
fn set<T>(field: &mut Option<T>, value: Option<T>) -> bool {
    *field = value;
    field.is_some()
}
