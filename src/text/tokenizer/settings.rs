//! What `transformers` keeps beside a `tokenizer.json`.

use serde_json::{Map, Value, json};

use super::definition::Definition;
use super::frame::Template;

#[derive(Clone, Default)]
pub struct Settings {
    /// The special tokens that have a role, each after its key, such as `pad_token`.
    pub tokens: Vec<(String, String)>,
    /// What replaces the post-processor, once the special tokens have their ids.
    pub template: Option<Template>,
    pub max_length: Option<usize>,
    /// `None` leaves it to the post-processor.
    pub uses_type_ids: Option<bool>,
    pub truncates_left: bool,
    pub pads_left: bool,
    /// Whether special tokens within a text stay text.
    pub splits_special_tokens: bool,
    /// Settings that change no id, and are only saved again.
    pub others: Map<String, Value>,
}

impl Settings {
    /// What a `tokenizer.json` says by itself.
    pub fn of_file(definition: &Definition) -> Self {
        let [padding, truncation] = ["padding", "truncation"].map(|key| &definition.stages[key]);
        let pad_token =
            padding["pad_token"].as_str().map(|token| ("pad_token".into(), token.into()));
        Self {
            tokens: pad_token.into_iter().collect(),
            truncates_left: truncation["direction"] == "Left",
            pads_left: padding["direction"] == "Left",
            ..Self::default()
        }
    }

    pub fn token(&self, key: &str) -> Option<&str> {
        self.tokens.iter().find(|token| token.0 == key).map(|token| &*token.1)
    }

    /// The part of a `tokenizer_config.json` that names no token.
    pub fn to_json(&self, uses_type_ids: bool) -> Value {
        let side = |is_left| if is_left { "left" } else { "right" };
        let inputs = ["input_ids", "token_type_ids", "attention_mask"].into_iter();
        let inputs: Vec<_> =
            inputs.filter(|&name| uses_type_ids || name != "token_type_ids").collect();
        let mut config = Value::Object(self.others.clone());
        // Any other class would build its own stages, and ignore those that are saved.
        config["tokenizer_class"] = "PreTrainedTokenizerFast".into();
        config["model_input_names"] = json!(inputs);
        config["truncation_side"] = side(self.truncates_left).into();
        config["padding_side"] = side(self.pads_left).into();
        config["split_special_tokens"] = self.splits_special_tokens.into();
        if let Some(length) = self.max_length {
            config["model_max_length"] = length.into();
        }
        config
    }
}
