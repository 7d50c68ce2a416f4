//! Tells what a file is from its first bytes, and says so when it is not one of ours.

use super::contents::Reader;
use super::{gguf, npy, truncated};
use crate::error::{Result, ensure, error};

#[derive(PartialEq)]
pub enum Kind {
    Safetensors,
    /// Perhaps the index of some shards.
    Json,
    Gguf,
    Npy,
}

pub fn kind(file: Reader) -> Result<Kind> {
    ensure!(file.size() > 0, Format, "the file is empty; download it or save it again");
    let start = &file.header_bytes(0, file.size().min(1024))?[..];
    let text = without_mark(start).trim_ascii_start();
    match start {
        // Its length comes first, and can look like the start of anything else.
        [_, _, _, _, 0, 0, 0, 0, header @ ..]
            if header.trim_ascii_start().starts_with(b"{") && !start.starts_with(gguf::MAGIC) =>
        {
            Ok(Kind::Safetensors)
        }
        _ if start.starts_with(gguf::MAGIC) => Ok(Kind::Gguf),
        _ if start.starts_with(npy::MAGIC) => Ok(Kind::Npy),
        _ if text.starts_with(b"{") && !start.contains(&0) => Ok(Kind::Json),
        _ if start.len() <= 8 => Err(truncated("more than 8", start.len())),
        _ => Err(error!(Format, "{}", stranger(start, text))),
    }
}

/// Text without the byte order mark that some editors put first.
pub fn without_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

const PICKLE: &str = "the file is a Python pickle, as torch.save writes, which Tannin does not \
                      run; use the model's safetensors or GGUF file, or convert it in Python";

fn stranger(start: &[u8], text: &[u8]) -> String {
    let has = |word: &[u8]| start.windows(word.len()).any(|part| part.eq_ignore_ascii_case(word));
    let known = match start {
        [0x80, 2..=5, ..] => PICKLE,
        [b'P', b'K', 3, 4, ..] if has(b".pkl") => PICKLE,
        [b'P', b'K', 3, 4, ..] if has(b".npy") => {
            "the file is an npz archive; unzip it, and load the npy files in it"
        }
        [b'P', b'K', 3, 4, ..] => "the file is a zip archive; unzip it first",
        [0x1f, 0x8b, ..] => "the file is compressed with gzip; decompress it first",
        [0x89, b'H', b'D', b'F', ..] => {
            "the file is HDF5; use the model's safetensors or GGUF file"
        }
        _ if [b"lmgg", b"fmgg", b"tjgg"].iter().any(|magic| start.starts_with(*magic)) => {
            "the file is in a ggml format that is older than GGUF; convert it with llama.cpp"
        }
        _ if text.starts_with(b"version https://git-lfs") => {
            "the file is a Git LFS pointer, not the model itself; run `git lfs pull`, \
             or download the real file"
        }
        _ if text.starts_with(b"<") && (has(b"html") || has(b"<head") || has(b"<body")) => {
            "the file is an HTML page, not a model; download the raw file, \
             and sign in if the model is gated"
        }
        _ if start.iter().all(|&byte| byte == 0) => {
            "the file begins with zeros, as an unfinished download does; download it again"
        }
        _ => return unknown(start, text),
    };
    known.into()
}

fn unknown(start: &[u8], text: &[u8]) -> String {
    let is_text = start.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace());
    let beginning = if is_text {
        let text = String::from_utf8_lossy(text);
        let line: String = text.lines().next().unwrap_or("").chars().take(80).collect();
        format!("it is text that begins {line:?}")
    } else {
        format!("it begins with the bytes {:02x?}", &start[..8])
    };
    format!("the file is not safetensors, GGUF or npy: {beginning}")
}
