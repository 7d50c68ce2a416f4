//! Checking a conversation, and bringing OpenAI's shapes to those that templates expect.

use serde_json::{Map, Value};

use super::ChatOptions;
use crate::text::{measure_json, refusal};
use crate::{Reservation, Result};

type Object = Map<String, Value>;

/// The most bytes in the messages, the tools and the variables together.
const MAX_BYTES: usize = 16 << 20;
/// Templates differ in the name that they read, so `transformers` sets the first two from any.
const REASONING: [&str; 3] = ["reasoning_content", "thinking", "reasoning"];

/// Changes that are tried in turn while a template refuses the messages. Each tells whether it
/// changed anything.
pub const ADAPTATIONS: [fn(&mut Object) -> bool; 2] = [fill_content, quote_arguments];

/// The template's variables, other than the special tokens, and the memory for their copies.
pub fn inputs(messages: &Value, options: &ChatOptions) -> Result<(Object, Reservation)> {
    let all = [messages].into_iter().chain(&options.tools).chain(options.variables.values());
    let bytes = measure_json(all, "the conversation", MAX_BYTES)?;
    let memory = Reservation::new(16 * bytes, "for the conversation")?;

    let example = r#"such as [{"role": "user", "content": "Hi"}]"#;
    let list = messages.as_array().filter(|list| !list.is_empty());
    let list =
        list.ok_or_else(|| refusal(format!("messages must be a non-empty list, {example}")))?;
    let read = |(index, value)| {
        message(value).map_err(|fault| refusal(format!("messages[{index}] {fault}")))
    };
    let messages: Result<Vec<Value>> = list.iter().enumerate().map(read).collect();
    let tools = match &options.tools {
        None | Some(Value::Null) => Value::Null,
        Some(Value::Array(all)) if all.is_empty() => Value::Null,
        Some(Value::Array(all)) if all.iter().all(Value::is_object) => all.clone().into(),
        Some(_) => return Err(refusal("tools must be a list of objects".into())),
    };

    let mut inputs = options.variables.clone();
    inputs.entry("documents").or_insert(Value::Null);
    let prompt = options.add_generation_prompt.into();
    let own = [("messages", messages?.into()), ("tools", tools), ("add_generation_prompt", prompt)];
    for (name, value) in own {
        if inputs.insert(name.into(), value).is_some() {
            return Err(refusal(format!("{name} is an argument of its own, and not a variable")));
        }
    }
    Ok((inputs, memory))
}

fn message(value: &Value) -> Result<Value, String> {
    let mut message = value.as_object().ok_or("must be an object with a role and content")?.clone();
    message.retain(|_, value| !value.is_null());
    if value["role"].as_str().is_none_or(str::is_empty) {
        return Err(r#"needs a role, such as "system", "user" or "assistant""#.into());
    }
    if let Some(key) = ["images", "audio"].into_iter().find(|&key| message.contains_key(key)) {
        return Err(format!("has {key}, and only text is supported"));
    }
    if let Some(calls) = message.get_mut("tool_calls") {
        let calls = calls.as_array_mut().filter(|calls| calls.iter().all(Value::is_object));
        let calls = calls.ok_or("has tool_calls that are not a list of objects")?;
        calls.iter_mut().filter_map(arguments).try_for_each(parse_arguments)?;
    }
    let reasoning = REASONING.iter().find_map(|&key| message.get(key)).cloned();
    let is_result = value["role"] == "tool";
    match &value["content"] {
        Value::String(_) => {}
        Value::Null if message.contains_key("tool_calls") || reasoning.is_some() => {}
        Value::Null => return Err("has no content".into()),
        Value::Array(parts) if !is_result || parts.iter().any(is_part) => {
            message["content"] = parts.iter().map(text).collect::<Result<String, _>>()?.into();
        }
        // Some templates take a tool's result as data.
        _ if is_result => {}
        _ => return Err("has content that is neither a string nor a list of text parts".into()),
    }
    if let Some(reasoning) = reasoning {
        message.entry("thinking").or_insert_with(|| reasoning.clone());
        message.insert("reasoning_content".into(), reasoning);
    }
    Ok(message.into())
}

fn is_part(part: &Value) -> bool {
    let kinds = ["text", "image", "audio", "video"];
    part["type"].as_str().is_some_and(|kind| kinds.iter().any(|known| kind.contains(known)))
}

fn text(part: &Value) -> Result<&str, String> {
    match (part["type"].as_str(), part["text"].as_str()) {
        (Some("text" | "input_text" | "output_text"), Some(text)) => Ok(text),
        (Some("text") | None, _) => {
            Err(r#"has a part that is not like {"type": "text", "text": "Hi"}"#.into())
        }
        (Some(kind), _) => {
            Err(format!("has a part of type {kind:.40}, and only text is supported"))
        }
    }
}

fn arguments(call: &mut Value) -> Option<&mut Value> {
    let path = if call.get("function").is_some() { "/function/arguments" } else { "/arguments" };
    call.pointer_mut(path)
}

/// OpenAI's clients send JSON text, which a template would quote a second time.
fn parse_arguments(arguments: &mut Value) -> Result<(), String> {
    if let Some(json) = arguments.as_str() {
        let json = if json.trim().is_empty() { "{}" } else { json };
        let fault = |reason: &dyn ToString| {
            format!("has a tool call whose arguments are not a JSON object: {}", reason.to_string())
        };
        let _memory = Reservation::new(crate::text::files::bytes_to_parse(json), "to parse them")
            .map_err(|error| fault(&error))?;
        *arguments = serde_json::from_str::<Object>(json).map_err(|error| fault(&error))?.into();
        measure_json([&*arguments], "it", MAX_BYTES).map_err(|error| fault(&error))?;
    }
    Ok(())
}

fn each_message(inputs: &mut Object) -> impl Iterator<Item = &mut Value> {
    inputs["messages"].as_array_mut().into_iter().flatten()
}

/// For a template that takes every message's content to be a string.
fn fill_content(inputs: &mut Object) -> bool {
    let lacking = each_message(inputs).filter(|message| message["content"].is_null());
    lacking.map(|message| message["content"] = "".into()).count() > 0
}

/// For a template that takes a call's arguments to be JSON text.
fn quote_arguments(inputs: &mut Object) -> bool {
    let calls = each_message(inputs).filter_map(|one| one.get_mut("tool_calls")?.as_array_mut());
    let quote = |value: &mut Value| *value = super::print::json_text(value).into();
    calls.flatten().filter_map(arguments).map(quote).count() > 0
}
