//! GGUF files, whose tensors toy knows by their index.

// The header lists the calls in this order.
mod read;

mod metadata;

mod copy;

mod write;

use std::ffi::c_int;
use std::sync::Arc;

use once_cell::race::OnceBox;
use rustc_hash::FxHashMap;

use super::tnn_gguf;
use super::values::Text;
use crate::backend::memory::Mapping;
use crate::capi::slots::Slots;
use crate::error::{Result, error};
use crate::formats::{TensorFile, TensorInfo};

static FILES: Slots<Gguf> = Slots::new();

#[derive(Default)]
struct Gguf {
    /// An empty handle has none.
    file: Option<Arc<File>>,
    /// The strings that have been asked for, by their address in `file`.
    texts: FxHashMap<usize, Text>,
}

struct File {
    index: TensorFile,
    /// It is made only when its address is asked for.
    mapping: OnceBox<Arc<Mapping>>,
}

impl Gguf {
    fn file(&self) -> Result<Arc<File>> {
        self.file.clone().ok_or_else(|| error!(State, "this GGUF handle is empty; load a file"))
    }
}

impl File {
    fn info(&self, index: c_int) -> Result<&TensorInfo> {
        let all = self.index.tensors();
        let found = usize::try_from(index).ok().and_then(|index| all.get(index));
        found.ok_or_else(|| {
            error!(Argument, "there is no tensor {index}; the file has {}", all.len())
        })
    }
}

/// A clone, so that threads use one handle side by side.
fn import(g: *mut tnn_gguf) -> Result<Arc<File>> {
    FILES.with(g, |gguf, _| gguf.file())
}

/// The string that `find` picks, as a C string that lasts as long as the handle.
fn lend_text(
    g: *mut tnn_gguf,
    find: impl FnOnce(&File) -> Result<&[u8]>,
) -> Result<*const std::ffi::c_char> {
    FILES.with(g, |gguf, _| {
        let file = gguf.file()?;
        let bytes = find(&file)?;
        Ok(gguf.texts.entry(bytes.as_ptr().addr()).or_insert_with(|| Text::new(bytes)).as_ptr())
    })
}
