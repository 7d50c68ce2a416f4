//! Chat templates, which turn a conversation into a prompt as `transformers` does.

mod control;
mod messages;
mod print;
mod python;
mod sandbox;

use std::path::Path;

use serde_json::{Map, Value};

use self::control::Shield;
use self::sandbox::Program;
use super::{Tokenizer, invalid, refusal};
use crate::{ErrorKind, Result, catch_panic};

/// A model's Jinja template for conversations. It has no access to files, runs on bounded fuel, and
/// stops at an [`Interrupt`](crate::Interrupt).
#[derive(Debug, Clone)]
pub struct ChatTemplate {
    /// One template, or a list of named ones, as in a `tokenizer_config.json`.
    source: Value,
    /// The special tokens that have a role, such as `bos_token`.
    tokens: Map<String, Value>,
}

/// What a [`ChatTemplate`] sees beside the messages.
#[derive(Debug, Clone, PartialEq)]
pub struct ChatOptions {
    /// A list of the tools that the model may call. An empty one counts as none.
    pub tools: Option<Value>,
    /// Ends the prompt with the start of the assistant's turn. It is true by default.
    pub add_generation_prompt: bool,
    /// Further variables, such as `enable_thinking`.
    pub variables: Map<String, Value>,
}

impl Default for ChatOptions {
    fn default() -> Self {
        Self { tools: None, add_generation_prompt: true, variables: Map::new() }
    }
}

impl ChatTemplate {
    /// The template of a model's folder or of a GGUF file, if it has one. This loads the tokenizer,
    /// so use [`Tokenizer::chat_template`] where that is loaded already.
    pub fn from_pretrained(path: impl AsRef<Path>) -> Result<Option<Self>> {
        Ok(Tokenizer::from_pretrained(path)?.chat_template())
    }

    /// A template from its text, with the special tokens of `tokenizer`. A fault in the text is an
    /// error only when the template is used.
    pub fn new(source: &str, tokenizer: &Tokenizer) -> Self {
        Self::from_config(source.into(), tokenizer)
    }

    pub(super) fn from_config(source: Value, tokenizer: &Tokenizer) -> Self {
        let tokens = tokenizer.roles().map(|(role, token)| (role.into(), token.into()));
        Self { source, tokens: tokens.collect() }
    }

    /// The prompt for `messages`, a list of objects that each have a `role`. In this text a
    /// message can pose as a control token, so give a model the ids of [`encode`](Self::encode).
    pub fn render(&self, messages: &Value, options: &ChatOptions) -> Result<String> {
        self.run(messages, options, |_, _, text| Ok(text))
    }

    /// The ids of the prompt. Only the template makes control tokens: one that is spelled in the
    /// messages, the tools or the variables stays text.
    pub fn encode(
        &self,
        tokenizer: &Tokenizer,
        messages: &Value,
        options: &ChatOptions,
    ) -> Result<Vec<u32>> {
        self.run(messages, options, |program, inputs, text| {
            Shield::new(tokenizer, program, inputs, &text)?.encode(inputs, text, &self.tokens)
        })
    }

    /// Gives `finish` the first form of the inputs that the template takes, and their text.
    fn run<T>(
        &self,
        messages: &Value,
        options: &ChatOptions,
        finish: impl FnOnce(&Program, &Map<String, Value>, String) -> Result<T>,
    ) -> Result<T> {
        let (mut inputs, _memory) = messages::inputs(messages, options)?;
        catch_panic(|| {
            let source = sandbox::prepare(self.choose(!inputs["tools"].is_null())?)?;
            let program = Program::compile(&source)?;
            let mut outcome = program.render(&self.tokens, &inputs, None);
            for adapt in messages::ADAPTATIONS {
                if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Argument)
                    && adapt(&mut inputs)
                {
                    outcome = program.render(&self.tokens, &inputs, None).or(outcome);
                }
            }
            finish(&program, &inputs, outcome?)
        })
    }

    fn choose(&self, has_tools: bool) -> Result<&str> {
        let named = |name: &str| match &self.source {
            Value::Array(all) => all.iter().find(|one| one["name"] == name)?["template"].as_str(),
            Value::Object(all) => all.get(name)?.as_str(),
            one => one.as_str(),
        };
        match (named("tool_use"), named("default")) {
            (Some(source), _) if has_tools => Ok(source),
            (_, Some(source)) => Ok(source),
            (Some(_), None) => Err(refusal("this model's only chat template needs tools".into())),
            (None, None) => Err(invalid(
                "the model's chat_template is neither a string nor a list with one named \
                 \"default\"; save the template as chat_template.jinja in its folder",
            )),
        }
    }
}
