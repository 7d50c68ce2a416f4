//! Where Python's Jinja, as `transformers` sets it up, differs from minijinja.

use std::ffi::CString;
use std::fmt::Display;

use minijinja::value::{Kwargs, Object, Rest, ValueKind, ValueOrKwargs};
use minijinja::{Environment, Error, ErrorKind, State, Value, filters};
use serde_json::Value as Json;

use super::sandbox::{BYTES_PER_FUEL, Limits};
use crate::without_forks;

type Result<T> = std::result::Result<T, Error>;

/// In Python `schema.items` is the method, even if there is such a key.
pub const DICT_METHODS: [&str; 5] = ["items", "keys", "values", "get", "copy"];

/// A dict's method that was not called. It is true, and has nothing in it.
#[derive(Debug)]
struct Method;

impl Object for Method {
    fn repr(self: &std::sync::Arc<Self>) -> minijinja::value::ObjectRepr {
        minijinja::value::ObjectRepr::Plain
    }
}

pub fn fail(reason: impl Display) -> Error {
    Error::new(ErrorKind::InvalidOperation, reason.to_string())
}

pub fn dict<'a>(members: impl Iterator<Item = (&'a String, Value)>) -> Value {
    Value::from_pairs(members.map(|(key, value)| (key.as_str(), value)))
}

pub fn from_json(json: &Json) -> Value {
    match json {
        Json::Null => ().into(),
        Json::Bool(flag) => (*flag).into(),
        Json::Number(number) => number.as_i128().map_or(number.as_f64().into(), Value::from),
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => items.iter().map(from_json).collect::<Vec<_>>().into(),
        Json::Object(all) => dict(all.iter().map(|(key, value)| (key, from_json(value)))),
    }
}

/// What `json.dumps` makes of `json`.
pub fn json_text(json: &Json) -> String {
    let mut printer = Printer::new(None, true);
    printer.print(&from_json(json), 0).map_or_else(|_| json.to_string(), |()| printer.out)
}

pub fn environment(limits: Limits) -> Environment<'static> {
    let mut jinja = Environment::new();
    jinja.remove_global("debug");
    for name in ["bool", "chain", "lines", "pprint", "split", "zip"] {
        jinja.remove_filter(name);
    }
    jinja.set_formatter(move |out, _, value| match value.as_str() {
        Some(text) => Ok(out.write_str(text)?),
        None => Ok(out.write_str(&to_str(limits, value)?)?),
    });
    jinja.set_unknown_method_callback(move |state, value, name, arguments| {
        call_method(limits, state, value, name, arguments)
    });

    jinja.add_function("raise_exception", move |message: &Value| -> Result<Value> {
        Err(fail(to_str(limits, message)?))
    });
    jinja.add_function("strftime_now", strftime_now);

    jinja.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    jinja.add_test("sequence", |value: &Value| value.is_undefined() || value.len().is_some());

    jinja.add_filter("#add", add);
    jinja.add_filter("#concat", move |a: &Value, b: &Value| -> Result<String> {
        Ok(to_str(limits, a)? + &to_str(limits, b)?)
    });
    jinja.add_filter("#item", |value: &Value, key: &Value| {
        let is_method = key.as_str().is_some_and(|name| DICT_METHODS.contains(&name));
        let item = value.get_item(key)?;
        if is_method && item.is_undefined() { method(value, key) } else { Ok(item) }
    });
    jinja.add_filter("#method", method);
    jinja.add_filter("#iterate", |value: Value| match value.kind() {
        ValueKind::None => Err(fail("it loops over None, as when it needs tools and has none")),
        _ => Ok(value),
    });

    jinja.add_filter("string", move |value: &Value| match value.kind() {
        ValueKind::String => Ok(value.clone()),
        _ => to_str(limits, value).map(Value::from),
    });
    jinja.add_filter("safe", move |value: &Value| {
        to_str(limits, value).map(Value::from_safe_string)
    });
    for name in ["e", "escape"] {
        jinja.add_filter(name, move |value: &Value| -> Result<Value> {
            let text =
                if value.as_str().is_some() { value } else { &to_str(limits, value)?.into() };
            Ok(Value::from_safe_string(escape(text)))
        });
    }
    for name in ["length", "count"] {
        jinja.add_filter(
            name,
            |value: &Value| {
                if value.is_undefined() { Ok(0) } else { filters::length(value) }
            },
        );
    }
    jinja.add_filter("items", |value: &Value| {
        if value.is_undefined() { Ok(Vec::<Value>::new().into()) } else { filters::items(value) }
    });
    jinja.add_filter("trim", move |state: &mut State, value: &Value, rest: Rest<Value>| {
        call_method(limits, state, &to_str(limits, value)?.into(), "strip", &rest)
    });
    jinja.add_filter("format", move |state: &mut State, all: Rest<ValueOrKwargs>| {
        let all = all.into_values();
        let (pattern, arguments) = all.split_first().ok_or(ErrorKind::MissingArgument)?;
        check_format(limits, state, &to_str(limits, pattern)?, arguments)?;
        Value::from_function(filters::format).call(state, &all)
    });
    jinja.add_filter("tojson", move |state: &State, value: &Value, options: Kwargs| {
        to_json(limits, state, value, &options)
    });
    jinja
}

fn method(value: &Value, name: &Value) -> Result<Value> {
    match value.kind() {
        ValueKind::Map if !super::sandbox::is_stateful(value, "Namespace") => {
            Ok(Value::from_object(Method))
        }
        _ => value.get_item(name),
    }
}

/// Python's `+`. A string that went through `safe` escapes the one that is added to it.
fn add(a: &Value, b: &Value) -> Result<Value> {
    let integer = |value: &Value| match value.kind() {
        ValueKind::Bool => Some(i128::from(value.is_true())),
        _ => i128::try_from(value.clone()).ok().filter(|_| value.is_integer()),
    };
    let float = |value: &Value| integer(value).map_or(value.clone().try_into(), |n| Ok(n as f64));
    match (a.kind(), b.kind()) {
        (ValueKind::String, ValueKind::String) if a.is_safe() || b.is_safe() => {
            Ok(Value::from_safe_string(escape(a) + &escape(b)))
        }
        (ValueKind::String, ValueKind::String) => {
            Ok([a, b].map(|text| text.as_str().unwrap_or_default()).concat().into())
        }
        (ValueKind::Seq, ValueKind::Seq) => {
            Ok(a.try_iter()?.chain(b.try_iter()?).collect::<Vec<_>>().into())
        }
        (ValueKind::Number | ValueKind::Bool, ValueKind::Number | ValueKind::Bool) => {
            match integer(a).zip(integer(b)) {
                Some((a, b)) => Ok(a.checked_add(b).ok_or_else(|| fail("a sum overflows"))?.into()),
                None => Ok((float(a)? + float(b)?).into()),
            }
        }
        (a, b) => Err(fail(format!("it cannot add values of the kinds {a} and {b}"))),
    }
}

fn escape(value: &Value) -> String {
    let text = value.as_str().unwrap_or_default().to_owned();
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('\'', "&#39;"), ('"', "&#34;")];
    let needed = entities.into_iter().filter(|_| !value.is_safe());
    needed.fold(text, |text, (symbol, entity)| text.replace(symbol, entity))
}

fn call_method(
    limits: Limits,
    state: &mut State,
    value: &Value,
    name: &str,
    arguments: &[Value],
) -> Result<Value> {
    let first = arguments.first().and_then(Value::as_str);
    // Python counts four separators of ASCII as whitespace.
    let is_space = |symbol: char| symbol.is_whitespace() || ('\x1c'..='\x1f').contains(&symbol);
    let pay = |fuel: usize| state.consume_fuel(fuel as u64);
    match (value.as_str(), name, first) {
        (Some(text), "strip", None) => return Ok(text.trim_matches(is_space).into()),
        (Some(text), "lstrip", None) => return Ok(text.trim_start_matches(is_space).into()),
        (Some(text), "rstrip", None) => return Ok(text.trim_end_matches(is_space).into()),
        // These are paid for ahead, since their work or their results can be many times their input.
        (Some(text), "strip" | "lstrip" | "rstrip", Some(set)) => {
            pay(text.len() * set.len() / BYTES_PER_FUEL)?;
        }
        (Some(text), "split", Some(separator)) => pay(text.matches(separator).count())?,
        (Some(text), "split" | "splitlines", _) => pay(text.matches(is_space).count())?,
        (Some(text), "format", _) => check_format(limits, state, text, arguments)?,
        (None, "append" | "extend" | "pop" | "update", _) => {
            return Err(fail(format!("it calls {name}, and a template may not change a value")));
        }
        _ => {}
    }
    minijinja_contrib::pycompat::unknown_method_callback(state, value, name, arguments)
}

/// Each field of a format may hold any argument, padded to any width that the pattern spells.
fn check_format(limits: Limits, state: &State, pattern: &str, arguments: &[Value]) -> Result<()> {
    let numbers = pattern.split(|symbol: char| !symbol.is_ascii_digit());
    let width = numbers.filter(|digits| !digits.is_empty());
    let width = width.map(|digits| digits.parse().unwrap_or(usize::MAX)).max().unwrap_or(0);
    let bytes = limits.weigh(state, &arguments.to_vec().into(), 0)?;
    limits.allow(pattern.matches(['{', '%']).count().saturating_mul(bytes.saturating_add(width)))
}

#[allow(unsafe_code)]
fn strftime_now(format: &str) -> Result<String> {
    let format = CString::new(format).map_err(fail)?;
    let mut text = [0u8; 1024];
    // The C library locks its time zone, and a fork must not copy that lock while it is held.
    // SAFETY: zeros are a valid `tm`, each pointer is to a live value, and the length is the buffer's.
    let len = without_forks(|| unsafe {
        let (now, mut local) = (libc::time(std::ptr::null_mut()), std::mem::zeroed());
        libc::localtime_r(&now, &mut local);
        libc::strftime(text.as_mut_ptr().cast(), text.len(), format.as_ptr(), &local)
    });
    if len == 0 && !format.is_empty() {
        return Err(fail("the format of strftime_now is too long"));
    }
    Ok(String::from_utf8_lossy(&text[..len]).into())
}

/// Python's `str`.
fn to_str(limits: Limits, value: &Value) -> Result<String> {
    if value.is_undefined() || value.as_str().is_some() {
        return Ok(value.as_str().unwrap_or_default().into());
    }
    let mut printer = Printer::new(Some(limits), false);
    printer.print(value, 0).map(|()| printer.out)
}

fn to_json(limits: Limits, state: &State, value: &Value, options: &Kwargs) -> Result<String> {
    let option = |name| options.get::<Option<Value>>(name).map(Option::unwrap_or_default);
    let mut printer = Printer::new(Some(limits), true);
    printer.is_ascii = option("ensure_ascii")?.is_true();
    printer.sorts_keys = option("sort_keys")?.is_true();
    let (indent, separators) = (option("indent")?, option("separators")?);
    options.assert_all_used()?;
    if let Some(width) = indent.as_usize() {
        limits.allow(width)?;
        printer.indent = Some(" ".repeat(width));
    } else {
        printer.indent = indent.as_str().map(str::to_owned);
    }
    if separators.is_true() {
        printer.comma = to_str(limits, &separators.get_item_by_index(0)?)?;
        printer.colon = to_str(limits, &separators.get_item_by_index(1)?)?;
    } else if printer.indent.is_some() {
        printer.comma.pop();
    }
    printer.print(value, 0)?;
    state.consume_fuel((printer.out.len() / BYTES_PER_FUEL) as u64).map(|()| printer.out)
}

/// Python's `json.dumps`, or its `repr`.
struct Printer {
    out: String,
    limits: Option<Limits>,
    is_json: bool,
    is_ascii: bool,
    sorts_keys: bool,
    indent: Option<String>,
    comma: String,
    colon: String,
}

impl Printer {
    fn new(limits: Option<Limits>, is_json: bool) -> Self {
        let (out, comma, colon) = (String::new(), ", ".into(), ": ".into());
        Self {
            out,
            limits,
            is_json,
            is_ascii: false,
            sorts_keys: false,
            indent: None,
            comma,
            colon,
        }
    }

    fn check_size(&self) -> Result<()> {
        self.limits.map_or(Ok(()), |limits| limits.allow(self.out.len()))
    }

    fn print(&mut self, value: &Value, depth: usize) -> Result<()> {
        match value.kind() {
            ValueKind::None if self.is_json => self.out += "null",
            ValueKind::Bool if self.is_json => self.out += &value.is_true().to_string(),
            ValueKind::Number if !value.is_integer() => self.float(value.clone().try_into()?),
            ValueKind::None | ValueKind::Bool | ValueKind::Number => self.out += &value.to_string(),
            ValueKind::String => self.quote(value.as_str().unwrap_or_default()),
            ValueKind::Seq | ValueKind::Iterable | ValueKind::Map => {
                self.container(value, depth)?
            }
            ValueKind::Undefined if !self.is_json => self.out += "Undefined",
            kind => return Err(fail(format!("it cannot print a value of the kind {kind}"))),
        }
        self.check_size()
    }

    fn container(&mut self, value: &Value, depth: usize) -> Result<()> {
        let (is_map, is_tuple) =
            (value.kind() == ValueKind::Map, value.is_tuple() && !self.is_json);
        let mut items: Vec<Value> = value.try_iter()?.collect();
        if is_map && self.sorts_keys {
            items.sort();
        }
        let brackets = if is_map { "{}" } else { ["[]", "()"][usize::from(is_tuple)] };
        self.out += &brackets[..1];
        for (index, item) in items.iter().enumerate() {
            self.out += if index > 0 { &self.comma } else { "" };
            self.new_line(depth + 1)?;
            if is_map && self.is_json && item.as_str().is_none() {
                self.out.push('"');
                self.print(item, depth + 1)?;
                self.out.push('"');
            } else {
                self.print(item, depth + 1)?;
            }
            if is_map {
                self.out += &self.colon;
                self.print(&value.get_item(item)?, depth + 1)?;
            }
        }
        if !items.is_empty() {
            self.new_line(depth)?;
        }
        self.out += if is_tuple && items.len() == 1 { ",)" } else { &brackets[1..] };
        Ok(())
    }

    fn new_line(&mut self, depth: usize) -> Result<()> {
        let Some(indent) = self.indent.clone() else { return Ok(()) };
        self.out.push('\n');
        (0..depth).try_for_each(|_| {
            self.out += &indent;
            self.check_size()
        })
    }

    fn float(&mut self, number: f64) {
        // Rust turns to an exponent at the same sizes, but writes it with no sign or padding.
        let text = format!("{number:?}");
        self.out += &match text.split_once('e') {
            Some((digits, power)) => format!("{digits}e{:+03}", power.parse().unwrap_or(0)),
            None if self.is_json => text.replace("inf", "Infinity"),
            None => text.to_lowercase(),
        };
    }

    fn quote(&mut self, text: &str) {
        let is_double = self.is_json || text.contains('\'') && !text.contains('"');
        let quote = if is_double { '"' } else { '\'' };
        let marker = self.limits.and_then(|limits| limits.marker);
        self.out.push(quote);
        for symbol in text.chars() {
            let code = u32::from(symbol);
            match symbol {
                '\n' | '\r' | '\t' | '\\' => self.out.extend(symbol.escape_default()),
                _ if symbol == quote => self.out.extend(['\\', quote]),
                _ if matches!(symbol, ' '..='~') || Some(symbol) == marker => self.out.push(symbol),
                '\x08' if self.is_json => self.out += "\\b",
                '\x0c' if self.is_json => self.out += "\\f",
                _ if self.is_json && (symbol < ' ' || self.is_ascii) => {
                    for unit in symbol.encode_utf16(&mut [0; 2]) {
                        self.out += &format!("\\u{unit:04x}");
                    }
                }
                _ if self.is_json || is_printable(symbol) => self.out.push(symbol),
                ..='\u{ff}' => self.out += &format!("\\x{code:02x}"),
                '\u{100}'..='\u{ffff}' => self.out += &format!("\\u{code:04x}"),
                _ => self.out += &format!("\\U{code:08x}"),
            }
        }
        self.out.push(quote);
    }
}

/// Rust escapes the same characters as Python, except for a combining one that begins a string.
fn is_printable(symbol: char) -> bool {
    String::from_iter(['a', symbol]).escape_debug().count() == 2
}
