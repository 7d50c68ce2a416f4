//! Reading the text files that come with a model.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde_json::{Map, Value};

use super::{invalid, refusal, reserve};
use crate::{Error, ErrorKind, Reservation, Result};

const MAX_BYTES: usize = 1 << 28;
const READING: &str = "to read the model's text files";
/// A file is read in pieces, since a pipe has no size and may have no end.
const PIECE: usize = 1 << 20;
/// The memory for each byte and for each value of some JSON, in all of a parser's copies.
const BYTES_PER_BYTE: usize = 8;
const BYTES_PER_VALUE: usize = 320;

/// A JSON file as Python writes it, or `None` if there is no such file. `Infinity` and `NaN` become
/// null, and an integer that is too large for 64 bits becomes a float.
pub(crate) fn read_json(path: &Path) -> Result<Option<Value>> {
    let Some(bytes) = read(path)? else { return Ok(None) };
    let parse = || {
        let text = as_text(&bytes)?;
        let _memory = Reservation::new(bytes_to_parse(text), READING)?;
        serde_json::from_slice(&without_non_finite(text)).map_err(damaged)
    };
    parse().map(Some).map_err(blame(path.display(), "valid JSON"))
}

/// A file's bytes, or `None` if there is no such file.
pub fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    let failed = |reason| unreadable(path, reason);
    let file = match File::open(path) {
        Err(reason) if reason.kind() == io::ErrorKind::NotFound => return Ok(None),
        file => file.map_err(failed)?,
    };
    let size = file.metadata().map_err(failed)?.len() as usize;
    check_size(size, path.display())?;
    let mut bytes = Vec::new();
    reserve(&mut bytes, size + 1)?;
    loop {
        // An interrupt stops the read here.
        Reservation::new(0, READING)?;
        reserve(&mut bytes, 1)?;
        let room = PIECE.min(bytes.capacity() - bytes.len());
        if (&file).take(room as u64).read_to_end(&mut bytes).map_err(failed)? < room {
            return Ok(Some(bytes));
        }
        check_size(bytes.len(), path.display())?;
    }
}

pub fn unreadable(path: &Path, reason: impl Display) -> Error {
    Error::new(ErrorKind::Io, format!("cannot read {path:?}: {reason}"))
}

pub fn check_size(bytes: usize, source: impl Display) -> Result<()> {
    if bytes <= MAX_BYTES {
        return Ok(());
    }
    let limit = format!("over {MAX_BYTES} bytes, the limit for a model's text file");
    Err(invalid(format!("{source} has {limit}; check that it is the right one")))
}

/// A file's text with no byte order mark, or else what a download or an editor left in its place.
pub fn as_text(bytes: &[u8]) -> Result<&str> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let begins = |start: &str| {
        let found = bytes.trim_ascii_start().get(..start.len());
        found.is_some_and(|found| found.eq_ignore_ascii_case(start.as_bytes()))
    };
    let reason = match bytes {
        _ if bytes.trim_ascii().is_empty() => "it is empty; download it or save it again",
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, _, 0, ..] | [_, 0, _, 0, ..] => {
            "it is in UTF-16; save it as UTF-8"
        }
        _ if begins("version https://git-lfs") => "it is a Git LFS pointer; run `git lfs pull`",
        _ if ["<!doctype", "<html", "<head>", "<body>"].into_iter().any(begins) => {
            "it is an HTML page; download the raw file"
        }
        _ => {
            return str::from_utf8(bytes).map_err(|error| {
                let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
                invalid(format!("line {line} is not UTF-8; download it again, or save it as UTF-8"))
            });
        }
    };
    Err(invalid(reason))
}

pub fn damaged(reason: impl Display) -> Error {
    invalid(reason.to_string())
}

/// Names the source in an error about its content, as "`source` is not `what`".
pub fn blame(source: impl Display, what: &str) -> impl FnOnce(Error) -> Error {
    move |error| match error.kind() {
        ErrorKind::Format => invalid(format!("{source} is not {what}: {error}")),
        _ => error,
    }
}

/// A bound on the memory that parsing `json` takes.
pub fn bytes_to_parse(json: &str) -> usize {
    let values = |byte| usize::from(byte == b',') + 2 * usize::from(matches!(byte, b'[' | b'{'));
    json.len() * BYTES_PER_BYTE + json.bytes().map(values).sum::<usize>() * BYTES_PER_VALUE
}

/// About the bytes of some `values` that a caller gave as `what`. It refuses more than `limit`, and
/// a depth that is not safe to recurse to.
pub fn measure_json<'a>(
    values: impl IntoIterator<Item = &'a Value>,
    what: &str,
    limit: usize,
) -> Result<usize> {
    const MAX_DEPTH: usize = 64;
    fn measure(value: &Value, depth: usize) -> Option<usize> {
        let below = |item| measure(item, depth.checked_sub(1)?);
        let own: Option<usize> = match value {
            Value::String(text) => Some(text.len()),
            Value::Array(items) => items.iter().map(below).sum(),
            Value::Object(all) => {
                all.iter().map(|(key, item)| Some(key.len() + below(item)?)).sum()
            }
            _ => Some(0),
        };
        own.map(|bytes| bytes + 16)
    }
    match values.into_iter().map(|value| measure(value, MAX_DEPTH)).sum() {
        Some(bytes) if bytes <= limit => Ok(bytes),
        Some(_) => Err(refusal(format!("{what} has over {limit} bytes; shorten it"))),
        None => Err(refusal(format!("{what} is nested over {MAX_DEPTH} deep"))),
    }
}

/// The items of a list, or the values of an object.
pub fn children(value: &Value) -> impl Iterator<Item = &Value> {
    value
        .as_array()
        .into_iter()
        .flatten()
        .chain(value.as_object().into_iter().flat_map(Map::values))
}

/// Some JSON, cut into pieces that lie in turn outside and inside its strings.
pub fn split_at_quotes(json: &str) -> impl Iterator<Item = &str> {
    let mut escaped = false;
    json.split(move |symbol| {
        let is_quote = symbol == '"' && !escaped;
        escaped = symbol == '\\' && !escaped;
        is_quote
    })
}

fn without_non_finite(json: &str) -> Vec<u8> {
    let mut strict = Vec::with_capacity(json.len() + 1);
    for (index, mut piece) in split_at_quotes(json).enumerate() {
        let replaced;
        if index % 2 == 0 && piece.contains(['I', 'N']) {
            let words = ["-Infinity", "Infinity", "NaN"].iter();
            replaced = words.fold(piece.to_owned(), |piece, word| piece.replace(word, "null"));
            piece = &replaced;
        }
        strict.extend(piece.bytes().chain([b'"']));
    }
    strict.pop();
    strict
}
