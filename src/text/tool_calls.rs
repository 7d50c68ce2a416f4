//! Finding a model's tool calls in its reply, as the reply streams.

use std::collections::BTreeMap;
use std::mem;

use serde_json::{Map, Value};

use super::{measure_json, refusal};
use crate::Result;

const OPEN: &str = "<tool_call>";
const CLOSE: &str = "</tool_call>";
const THINK: &str = "<think>";
const END_THINK: &str = "</think>";
const MAX_BYTES: usize = 16 << 20;

/// A model's call of a tool.
#[derive(Debug, Clone, PartialEq)]
pub struct ToolCall {
    /// The name of one of the tools.
    pub name: String,
    /// An object. It is not checked against the tool's parameters.
    pub arguments: Value,
}

/// Separates tool calls from the text of a reply that was decoded without its special tokens.
///
/// It reads JSON or Qwen3-Coder's XML between `<tool_call>` tags (Qwen, Hermes), and at the start
/// of a reply a bare JSON object (Llama 3) or list (Mistral). What a model writes between `<think>`
/// tags is never a call.
#[derive(Debug, Clone)]
pub struct ToolCallParser {
    /// The schemas of each tool's parameters, by its name.
    tools: BTreeMap<String, Value>,
    state: State,
    held: String,
    calls: Vec<ToolCall>,
    /// Whether only whitespace has come since the last call.
    follows_call: bool,
}

#[derive(Debug, Clone, Copy)]
enum State {
    /// Only whitespace has come since the start, a thought or a call, so bare JSON may follow.
    Start,
    Text,
    /// It has this many bytes of a tag that may end the thought.
    Thinking(usize),
    Bare(Json),
    Tagged(Json),
}

/// How far a scan is into some JSON.
#[derive(Debug, Clone, Copy, Default)]
struct Json {
    depth: usize,
    in_string: bool,
    is_escaped: bool,
    has_string: bool,
    /// It began with something else, so its quotes mean nothing.
    is_other: bool,
}

impl Json {
    fn advance(mut self, symbol: char) -> Self {
        match symbol {
            _ if self.is_other => {}
            _ if self.is_escaped => self.is_escaped = false,
            '\\' if self.in_string => self.is_escaped = true,
            '"' => (self.in_string, self.has_string) = (!self.in_string, true),
            _ if self.in_string || symbol.is_whitespace() => {}
            '{' | '[' => self.depth += 1,
            '}' | ']' => self.depth = self.depth.saturating_sub(1),
            _ => self.is_other = !self.has_string,
        }
        self
    }
}

impl ToolCallParser {
    /// `tools` is a list in OpenAI's shape, or of the function objects alone.
    pub fn new(tools: &Value) -> Result<Self> {
        measure_json([tools], "the list of tools", MAX_BYTES)?;
        let shape = r#"{"type": "function", "function": {"name": ..., "parameters": {...}}}"#;
        let list =
            tools.as_array().ok_or_else(|| refusal(format!("tools must be a list of {shape}")))?;
        let mut tools = BTreeMap::new();
        for (index, tool) in list.iter().enumerate() {
            let function = tool.get("function").unwrap_or(tool);
            let parameters = &function["parameters"];
            let name = function["name"].as_str().filter(|name| {
                !name.is_empty()
                    && tool.get("type").is_none_or(|kind| kind == "function")
                    && (parameters.is_null() || parameters.is_object())
            });
            let name =
                name.ok_or_else(|| refusal(format!("tools[{index}] must be like {shape}")))?;
            if tools.insert(name.to_owned(), parameters["properties"].clone()).is_some() {
                return Err(refusal(format!("two tools have the name {name:?}")));
            }
        }
        let (held, calls) = Default::default();
        Ok(Self { tools, state: State::Start, held, calls, follows_call: false })
    }

    /// Takes the next piece of the reply, and gives what is now known to be ordinary text.
    pub fn push(&mut self, text: &str) -> String {
        if self.tools.is_empty() {
            return text.into();
        }
        let mut out = String::new();
        for symbol in text.chars() {
            self.held.push(symbol);
            self.state = self.advance(symbol, &mut out);
        }
        out
    }

    /// Ends the reply. It gives the held text that was no valid call of a known tool, and the calls.
    pub fn finish(&mut self) -> (String, Vec<ToolCall>) {
        let mut out = String::new();
        match mem::replace(&mut self.state, State::Start) {
            // A model may stop before the closing tag.
            State::Tagged(_) => drop(self.settle(&mut out)),
            State::Start if self.follows_call => self.held.clear(),
            _ => out = mem::take(&mut self.held),
        }
        self.follows_call = false;
        (out, mem::take(&mut self.calls))
    }

    /// The state after `symbol`, which is the last of the held text.
    fn advance(&mut self, symbol: char, out: &mut String) -> State {
        match self.state {
            State::Start if symbol.is_whitespace() || symbol == ';' && self.follows_call => {
                State::Start
            }
            State::Start if matches!(symbol, '{' | '[') => {
                State::Bare(Json::default().advance(symbol))
            }
            // The whitespace stays held, since it goes with the call if one follows.
            State::Start if symbol == '<' => State::Text,
            State::Start | State::Text => {
                let tag = self.held.rfind('<').map_or("", |at| &self.held[at..]);
                if tag == OPEN {
                    return State::Tagged(Json::default());
                }
                let is_partial = |whole: &str| whole.len() > tag.len() && whole.starts_with(tag);
                let kept = if is_partial(OPEN) || is_partial(THINK) { tag.len() } else { 0 };
                let state = if tag == THINK { State::Thinking(0) } else { State::Text };
                if kept <= 1 {
                    out.extend(self.held.drain(..self.held.len() - kept));
                    self.follows_call = false;
                }
                state
            }
            State::Thinking(matched) => {
                out.extend(self.held.drain(..));
                match END_THINK[matched..].strip_prefix(symbol) {
                    Some("") => State::Start,
                    Some(_) => State::Thinking(matched + 1),
                    None => State::Thinking(usize::from(symbol == '<')),
                }
            }
            State::Bare(json) => match json.advance(symbol) {
                Json { is_other: true, .. } => {
                    self.state = State::Text;
                    self.advance(symbol, out)
                }
                Json { depth: 0, .. } => self.settle(out),
                json => State::Bare(json),
            },
            State::Tagged(json) if !json.in_string && self.held.ends_with(CLOSE) => {
                self.settle(out)
            }
            State::Tagged(json) => State::Tagged(json.advance(symbol)),
        }
    }

    /// Takes the held text as calls, or else gives it to `out`.
    fn settle(&mut self, out: &mut String) -> State {
        let held = mem::take(&mut self.held);
        let body = held.trim_start_matches(|symbol: char| symbol.is_whitespace() || symbol == ';');
        let body = body.strip_prefix(OPEN).unwrap_or(body);
        let body = body.strip_suffix(CLOSE).unwrap_or(body).trim();
        let calls: Option<Vec<_>> = match serde_json::from_str(body) {
            Ok(Value::Array(all)) => all.iter().map(|one| self.json_call(one)).collect(),
            Ok(one) => self.json_call(&one).map(|call| vec![call]),
            Err(_) => self.xml_call(body).map(|call| vec![call]),
        };
        let calls = calls.unwrap_or_default();
        self.follows_call = !calls.is_empty();
        self.calls.extend(calls);
        if self.follows_call {
            return State::Start;
        }
        out.push_str(&held);
        State::Text
    }

    fn json_call(&self, call: &Value) -> Option<ToolCall> {
        let name = call["name"].as_str().filter(|&name| self.tools.contains_key(name))?;
        let arguments = match call.get("arguments").or(call.get("parameters")) {
            Some(Value::Object(arguments)) => arguments.clone(),
            Some(Value::String(json)) => serde_json::from_str(json).ok()?,
            // With other members, it is data that happens to have a tool's name.
            None if call.as_object()?.len() == 1 => Map::new(),
            _ => return None,
        };
        Some(ToolCall { name: name.into(), arguments: arguments.into() })
    }

    /// `<function=name><parameter=key>value</parameter></function>`. Only the tool's schema tells
    /// whether a value is a string or JSON.
    fn xml_call(&self, body: &str) -> Option<ToolCall> {
        let body = body.strip_prefix("<function=")?.strip_suffix("</function>")?;
        let (name, mut rest) = body.split_once('>')?;
        let (schemas, mut arguments) = (self.tools.get(name)?, Map::new());
        while !rest.trim_start().is_empty() {
            let (key, after) = rest.trim_start().strip_prefix("<parameter=")?.split_once('>')?;
            let (text, after) = after.split_once("</parameter>")?;
            let text = text.strip_prefix('\n').unwrap_or(text);
            let text = text.strip_suffix('\n').unwrap_or(text);
            let json = match text {
                "True" => Some(true.into()),
                "False" => Some(false.into()),
                "None" => Some(Value::Null),
                _ => serde_json::from_str(text).ok(),
            };
            let schema = &schemas[key];
            let is_text = |json: &Value| {
                schema["type"] == "string" || allows_string(schema) && !json.is_null()
            };
            arguments.insert(key.into(), json.filter(|json| !is_text(json)).unwrap_or(text.into()));
            rest = after;
        }
        Some(ToolCall { name: name.into(), arguments: arguments.into() })
    }
}

fn allows_string(schema: &Value) -> bool {
    let list = |key| schema[key].as_array().into_iter().flatten();
    schema["type"] == "string"
        || list("type").any(|kind| kind == "string")
        || list("anyOf").any(allows_string)
}
