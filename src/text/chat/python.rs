//! Where Python's Jinja, as `transformers` sets it up, differs from minijinja.

use std::ffi::CString;
use std::fmt::Display;

use minijinja::value::{Kwargs, Object, Rest, ValueKind, ValueOrKwargs};
use minijinja::{Environment, Error, ErrorKind, State, Value, filters};
use serde_json::Value as Json;

use super::print::{to_json, to_str};
use super::sandbox::{BYTES_PER_FUEL, Limits};
use crate::without_forks;

pub type Result<T> = std::result::Result<T, Error>;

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
