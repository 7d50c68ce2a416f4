//! Reading a file's metadata. A key that is absent, or has another type, gives a default.

use std::ffi::{c_char, c_int};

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
