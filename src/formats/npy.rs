//! npy: a magic string, a header that is a Python dict, and the values of one tensor.

use std::sync::Arc;

use super::contents::{Contents, Reader};
use super::info::Order;
use super::output::Output;
use super::stored::Stored;
use super::{Header, Metadata, TensorInfo, check_header_len, check_room, damaged, truncated};
use crate::backend::memory::Array;
use crate::error::{Result, ensure, error};

pub const MAGIC: &[u8] = b"\x93NUMPY";

/// A hundred times what NumPy itself will read.
const MAX_HEADER: usize = 1 << 20;

pub fn read(file: Reader, contents: &Arc<Contents>) -> Result<Header> {
    let (dict, data) = dict(file)?;
    let invalid = |key| damaged(format_args!("its header has no valid {key}"));
    let (stored, big_endian) = element(field(&dict, "descr").ok_or_else(|| invalid("descr"))?)?;
    let shape = field(&dict, "shape").and_then(lengths).ok_or_else(|| invalid("shape"))?;
    let column_major = match field(&dict, "fortran_order") {
        Some(value) if value.starts_with("True") => true,
        Some(value) if value.starts_with("False") => false,
        _ => return Err(invalid("fortran_order")),
    };

    let name = contents.path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    let end = data.saturating_add(stored.bytes(&name, &shape)?.unwrap_or(0));
    // More may follow, since NumPy can save several arrays to one open file.
    if end > file.size() {
        return Err(truncated(end, file.size()));
    }
    let (order, contents) = (Order { big_endian, column_major }, contents.clone());
    let tensor = TensorInfo { name, shape, stored, order, contents, range: data..end };
    Ok(Header { tensors: vec![tensor], metadata: Vec::new() })
}

/// The text of the header, and where it ends.
fn dict(file: Reader) -> Result<(String, usize)> {
    let width = match &file.header_bytes(MAGIC.len(), 2)?[..] {
        [1, _] => 2,
        [2 | 3, _] => 4,
        other => {
            return Err(error!(Format, "npy version {} is not supported; use 1 to 3", other[0]));
        }
    };
    let digits = file.header_bytes(8, width)?.into_iter().rev();
    let len = digits.fold(0, |len, byte| len << 8 | usize::from(byte));
    file.header_range(8 + width, len).and_then(|_| check_header_len(len, MAX_HEADER))?;
    let text = file.header_bytes(8 + width, len)?;
    check_room(16 * len)?;
    Ok((String::from_utf8_lossy(&text).replace('"', "'"), 8 + width + len))
}

/// The rest of the header from the value of `key`.
fn field<'a>(dict: &'a str, key: &str) -> Option<&'a str> {
    let mut mentions = dict.match_indices(key).map(|(at, _)| &dict[at + key.len()..]);
    mentions.find_map(|rest| rest.strip_prefix('\'')?.trim_start().strip_prefix(':')).map(str::trim)
}

/// The type that a `descr` names, and whether it is big-endian.
fn element(value: &str) -> Result<(Stored, bool)> {
    let Some((descr, _)) = value.strip_prefix('\'').and_then(|rest| rest.split_once('\'')) else {
        return Err(error!(Format, "the file holds records; save each field as its own array"));
    };
    let name = descr.strip_prefix(['<', '>', '|', '=']).unwrap_or(descr);
    ensure!(
        !name.starts_with('O'),
        Format,
        "the file holds Python objects as a pickle, which Tannin does not run; save numbers"
    );
    let stored = Stored::from_npy(name).unwrap_or(Stored::Other(descr.into(), None));
    Ok((stored, descr.starts_with('>')))
}

/// The numbers of a tuple. Python 2 wrote an L after each.
fn lengths(value: &str) -> Option<Vec<usize>> {
    let (inside, _) = value.strip_prefix('(')?.split_once(')')?;
    let items = inside.trim().split_terminator(',');
    items.map(|item| item.trim().trim_end_matches('L').parse().ok()).collect()
}

pub fn write(
    out: &mut Output,
    tensors: &[(&str, &Array)],
    metadata: &[(String, Metadata)],
) -> Result<()> {
    let &[(name, array)] = tensors else {
        let count = tensors.len();
        return Err(error!(Argument, "npy holds one tensor, not {count}; use safetensors"));
    };
    ensure!(metadata.is_empty(), Argument, "npy holds no metadata; use safetensors");
    let dtype = array.dtype();
    let descr = Stored::of(dtype).in_npy().ok_or_else(|| {
        error!(DType, "tensor {name:?} is {dtype}, which npy cannot hold; convert it to float32")
    })?;
    let shape: String = array.shape().iter().map(|length| format!("{length},")).collect();
    let dict = format!("{{'descr': '<{descr}', 'fortran_order': False, 'shape': ({shape}), }}");

    // Spaces and a newline bring the header to a multiple of 64.
    let len = (10 + dict.len() + 1).next_multiple_of(64) - 10;
    out.write(&[MAGIC, &[1, 0], &(len as u16).to_le_bytes()].concat())?;
    out.write(format!("{dict:0$}\n", len - 1).as_bytes())?;
    out.write_array(name, array)
}
