//! Values as text, as Python's `str`, `repr` and `json.dumps` give them.

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{State, Value};
use serde_json::Value as Json;

use super::python::{Result, fail, from_json};
use super::sandbox::{BYTES_PER_FUEL, Limits};

/// What `json.dumps` makes of `json`.
pub fn json_text(json: &Json) -> String {
    let mut printer = Printer::new(None, true);
    printer.print(&from_json(json), 0).map_or_else(|_| json.to_string(), |()| printer.out)
}

/// Python's `str`.
pub fn to_str(limits: Limits, value: &Value) -> Result<String> {
    if value.is_undefined() || value.as_str().is_some() {
        return Ok(value.as_str().unwrap_or_default().into());
    }
    let mut printer = Printer::new(Some(limits), false);
    printer.print(value, 0).map(|()| printer.out)
}

pub fn to_json(limits: Limits, state: &State, value: &Value, options: &Kwargs) -> Result<String> {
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
