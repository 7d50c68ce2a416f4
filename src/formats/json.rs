//! Walks JSON objects an entry at a time, so that a long header is never one tree in memory, and
//! reading it can be refused or interrupted.

use serde_json::{Deserializer, Value};

use super::check_room;
use crate::error::{Error, Result, ensure};
use crate::process::interrupt;

/// The most items in one value that is parsed whole, such as a tensor's entry.
const MAX_ITEMS: usize = 1 << 20;

pub struct Json<'a> {
    text: &'a [u8],
    at: usize,
    /// Makes the error from "truncated" or "not valid", and the byte at fault.
    invalid: fn(&str, usize) -> Error,
}

impl<'a> Json<'a> {
    /// Calls `entry` for each key of the one object in `text`. It must read that key's value.
    pub fn walk(
        text: &'a [u8],
        invalid: fn(&str, usize) -> Error,
        entry: impl FnMut(&mut Self, String) -> Result<()>,
    ) -> Result<()> {
        let mut json = Self { text, at: 0, invalid };
        json.object(entry)?;
        json.peek().map_or(Ok(()), |_| Err(json.fault()))
    }

    /// As [`walk`](Self::walk), for the next value. It passes over one that is no object, and says
    /// whether it was one.
    pub fn object(
        &mut self,
        mut entry: impl FnMut(&mut Self, String) -> Result<()>,
    ) -> Result<bool> {
        if !self.take(b'{') {
            return self.value().map(|_| false);
        }
        let mut is_first = true;
        while !self.take(b'}') {
            interrupt::check()?;
            if !std::mem::take(&mut is_first) && !self.take(b',') {
                return Err(self.fault());
            }
            match self.value()? {
                Value::String(key) if self.take(b':') => entry(self, key)?,
                _ => return Err(self.fault()),
            }
        }
        Ok(true)
    }

    /// The next value. The parser's allocations cannot fail gracefully, so it is shown ever more of
    /// the text, and each time only as much as there is room to parse.
    pub fn value(&mut self) -> Result<Value> {
        let is_string = self.peek() == Some(b'"');
        let (rest, mut len) = (&self.text[self.at..], 128);
        loop {
            let window = &rest[..rest.len().min(len)];
            let marks = window.iter().filter(|byte| matches!(byte, b',' | b'[' | b'{'));
            let items = if is_string { 0 } else { marks.count() };
            ensure!(
                items <= MAX_ITEMS,
                Format,
                "the JSON value at byte {} is too long; the limit is {MAX_ITEMS} items",
                self.at
            );
            // A list starts with room for four values, and then doubles.
            check_room(3 * window.len() + items * 4 * size_of::<Value>())?;
            let mut values = Deserializer::from_slice(window).into_iter();
            let (value, is_all) = (values.next(), window.len() == rest.len());
            match value {
                // A number may go on beyond the window.
                Some(Ok(value)) if is_all || values.byte_offset() < window.len() => {
                    self.at += values.byte_offset();
                    return Ok(value);
                }
                Some(Err(reason)) if !reason.is_eof() => return Err(self.fault()),
                _ if is_all => return Err((self.invalid)("truncated", self.text.len())),
                _ => len *= 2,
            }
            interrupt::check()?;
        }
    }

    /// The next value as a string. One that is no string becomes its JSON.
    pub fn string(&mut self) -> Result<String> {
        let start = self.at;
        match self.value()? {
            Value::String(text) => Ok(text),
            other => check_room(8 * (self.at - start)).map(|()| other.to_string()),
        }
    }

    /// The next byte that is no space.
    fn peek(&mut self) -> Option<u8> {
        self.at = self.text.len() - self.text[self.at..].trim_ascii_start().len();
        self.text.get(self.at).copied()
    }

    fn take(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        self.at += usize::from(is_next);
        is_next
    }

    fn fault(&self) -> Error {
        (self.invalid)(if self.at < self.text.len() { "not valid" } else { "truncated" }, self.at)
    }
}
