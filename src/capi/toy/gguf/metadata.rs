//! Reading a file's metadata. A key that is absent, or has another type, gives a default.

use std::ffi::{CStr, c_char, c_int};

use super::{FILES, File, import, lend_text};
use crate::capi::errors::or_zero;
use crate::capi::pointer;
use crate::capi::toy::tensors::as_int;
use crate::capi::toy::tnn_gguf;
use crate::error::{Result, error};
use crate::formats::Metadata;

/// What `pick` makes of the value of `key`.
///
/// # Safety
/// `key` must be a C string, or NULL.
unsafe fn find<'a, T>(
    file: &'a File,
    key: *const c_char,
    pick: impl FnOnce(&'a Metadata) -> Option<T>,
) -> Result<T> {
    // SAFETY: the caller's promise.
    let key = unsafe { pointer::exact_text("key", key) }?;
    let found = file.index.metadata_value(key).and_then(pick);
    found.ok_or_else(|| error!(Argument, "the file has no such value under the key {key:?}"))
}

/// # Safety
/// As for [`find`].
unsafe fn number<T>(
    g: *mut tnn_gguf,
    key: *const c_char,
    pick: impl FnOnce(&Metadata) -> Option<T>,
) -> Option<T> {
    // SAFETY: the caller's promise.
    or_zero(|| import(g).and_then(|file| unsafe { find(&file, key, pick) }).map(Some))
}

/// The value of a uint32 key, or -1 if there is none that fits an int.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_gguf_get_u32(g: *mut tnn_gguf, key: *const c_char) -> c_int {
    let pick = |value: &Metadata| match *value {
        Metadata::U32(value) => value.try_into().ok(),
        _ => None,
    };
    // SAFETY: the caller passes a C string.
    unsafe { number(g, key, pick) }.unwrap_or(-1)
}

/// The value of a float32 key, or 0 if there is none. A handle that is not valid gives NaN.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_gguf_get_f32(g: *mut tnn_gguf, key: *const c_char) -> f64 {
    let pick = |value: &Metadata| value.as_f64().filter(|_| matches!(value, Metadata::F32(_)));
    // SAFETY: the caller passes a C string.
    let found = unsafe { number(g, key, pick) };
    found.unwrap_or_else(|| if FILES.with(g, |_, _| Ok(())).is_ok() { 0.0 } else { f64::NAN })
}

/// 1 if a key is true, and otherwise 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_gguf_get_bool(g: *mut tnn_gguf, key: *const c_char) -> c_int {
    // SAFETY: the caller passes a C string.
    unsafe { number(g, key, |value| Some((*value == Metadata::Bool(true)).into())) }.unwrap_or(0)
}

/// The value of a string key, which the handle owns, or NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_gguf_get_str(g: *mut tnn_gguf, key: *const c_char) -> *const c_char {
    // SAFETY: the caller passes a C string.
    or_zero(|| lend_text(g, |file| unsafe { find(file, key, Metadata::as_bytes) }))
}

/// The length of an array, or -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_gguf_arr_n(g: *mut tnn_gguf, key: *const c_char) -> c_int {
    // SAFETY: the caller passes a C string.
    unsafe { number(g, key, |value| as_int(value.as_array()?.len()).ok()) }.unwrap_or(-1)
}

/// One string of an array, which the handle owns, or NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_gguf_arr_str(
    g: *mut tnn_gguf,
    key: *const c_char,
    index: c_int,
) -> *const c_char {
    or_zero(|| {
        // SAFETY: the caller passes a C string.
        lend_text(g, |file| unsafe {
            find(file, key, |value| value.as_array()?.get(usize::try_from(index).ok()?)?.as_bytes())
        })
    })
}

/// One integer of an array, or -1 if there is none that fits an int.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_gguf_arr_i32(
    g: *mut tnn_gguf,
    key: *const c_char,
    index: c_int,
) -> c_int {
    let pick = |value: &Metadata| {
        value.as_array()?.get(usize::try_from(index).ok()?)?.as_i64()?.try_into().ok()
    };
    // SAFETY: the caller passes a C string.
    unsafe { number(g, key, pick) }.unwrap_or(-1)
}

/// The first of toy's architectures that has its width among the file's keys, and that width.
fn architecture(file: &File) -> Option<(&'static CStr, i64)> {
    let known =
        [c"llama", c"olmoe", c"gemma2", c"qwen3moe", c"qwen2moe", c"deepseek2", c"qwen2", c"qwen3"];
    known.into_iter().find_map(|name| {
        let key = format!("{}.embedding_length", name.to_string_lossy());
        Some((name, file.index.metadata_value(&key)?.as_i64()?))
    })
}

/// The architecture that names the file's keys, such as "llama" or "qwen3"; or "" unless it is one
/// that toy's runners for Llama and its like can build.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_gguf_arch_prefix(g: *mut tnn_gguf) -> *const c_char {
    or_zero(|| Ok(architecture(&*import(g)?))).map_or(c"", |(name, _)| name).as_ptr()
}

/// 1 if the matrices of such a model lie as llama.cpp's do, with a row for each output, and otherwise
/// 0. The key toy.ggml_native decides, or else the shape of blk.0.ffn_gate.weight. If that is square,
/// the answer is 0, and if it is absent, as from a mixture of experts, 1.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_gguf_is_native_layout(g: *mut tnn_gguf) -> c_int {
    or_zero(|| {
        let file = import(g)?;
        if let Some(&Metadata::Bool(is_native)) = file.index.metadata_value("toy.ggml_native") {
            return Ok(is_native.into());
        }
        let gate = file.index.info("blk.0.ffn_gate.weight");
        let is_native = architecture(&file).is_some_and(|(_, width)| {
            gate.is_none_or(|gate| match *gate.shape() {
                [rows, columns] => columns as i64 == width && rows != columns,
                _ => false,
            })
        });
        Ok(is_native.into())
    })
}
