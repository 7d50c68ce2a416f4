//! Opening a file, and asking about its tensors.

use std::ffi::{c_char, c_int, c_void};
use std::sync::Arc;

use super::{FILES, File, Gguf, import, lend_text};
use crate::capi::errors::{or_code, or_null, or_zero};
use crate::capi::pointer;
use crate::capi::toy::tensors::as_int;
use crate::capi::toy::{mapped, tnn_gguf};
use crate::error::{Result, ensure, error};
use crate::formats::{TensorFile, TensorInfo};

fn ask<T>(g: *mut tnn_gguf, index: c_int, ask: impl FnOnce(&TensorInfo) -> Result<T>) -> Result<T> {
    ask(import(g)?.info(index)?)
}

fn type_of(info: &TensorInfo) -> Result<c_int> {
    let code = info.gguf_type().map(|code| code as c_int);
    code.ok_or_else(|| error!(DType, "tensor {:?} has {}", info.name(), info.stored_type()))
}

/// Opens a GGUF file, and reads its header. The caller frees it with tnn_gguf_free. The file may
/// then be removed or replaced; if it is written in place, the calls that copy from it fail.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_gguf_load(path: *const c_char) -> *mut tnn_gguf {
    or_null(|| {
        // SAFETY: the caller passes a C string.
        let index = TensorFile::open_gguf(unsafe { pointer::path(path) }?)?;
        let file = Arc::new(File { index, mapping: Default::default() });
        FILES.insert(|| Ok(Gguf { file: Some(file), ..Gguf::default() }))
    })
}

/// A handle with no tensors and no file.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_gguf_load_empty() -> *mut tnn_gguf {
    or_null(|| FILES.insert(|| Ok(Gguf::default())))
}

/// Frees a handle and its strings. Persistents that came from it live on. NULL is ignored.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_gguf_free(g: *mut tnn_gguf) {
    FILES.free(g);
}

/// The number of tensors. Their indices follow the file's order.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_gguf_n_tensors(g: *mut tnn_gguf) -> c_int {
    let count = |gguf: &Gguf| gguf.file.as_ref().map_or(0, |file| file.index.tensors().len());
    or_zero(|| FILES.with(g, |gguf, _| as_int(count(gguf))))
}

/// The index of the tensor of that name, or -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_gguf_find_index(g: *mut tnn_gguf, name: *const c_char) -> c_int {
    let found = or_zero(|| {
        // SAFETY: the caller passes a C string.
        import(g)?
            .index
            .position(unsafe { pointer::exact_text("name", name) }?)
            .map(as_int)
            .transpose()
    });
    found.unwrap_or(-1)
}

/// A tensor's name, which the handle owns.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_gguf_tensor_name(g: *mut tnn_gguf, index: c_int) -> *const c_char {
    or_zero(|| lend_text(g, |file| Ok(file.info(index)?.name().as_bytes())))
}

/// A tensor's length along an axis from 0 to 3, innermost first. One that it lacks has 1.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_gguf_tensor_ne(g: *mut tnn_gguf, index: c_int, dim: c_int) -> c_int {
    or_zero(|| {
        ensure!((0..4).contains(&dim), Argument, "dim is {dim}; give one from 0 to 3");
        ask(g, index, |info| as_int(*info.shape().iter().nth_back(dim as usize).unwrap_or(&1)))
    })
}

/// GGUF's number for a tensor's type, or a negative error code.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_gguf_tensor_type(g: *mut tnn_gguf, index: c_int) -> c_int {
    or_code(|| ask(g, index, type_of))
}

/// 1 for any type but float32, and otherwise 0.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_gguf_tensor_is_quantized(g: *mut tnn_gguf, index: c_int) -> c_int {
    or_zero(|| ask(g, index, |info| Ok((info.gguf_type() != Some(0)).into())))
}

/// A tensor's bytes in the file.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_gguf_tensor_nbytes(g: *mut tnn_gguf, index: c_int) -> usize {
    or_zero(|| ask(g, index, |info| Ok(info.range().len())))
}

/// Where they start, counted from the start of the file.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_gguf_tensor_file_offset(g: *mut tnn_gguf, index: c_int) -> usize {
    or_zero(|| ask(g, index, |info| Ok(info.range().start)))
}

/// Maps the whole file read-only, and gives its address, for tnn_session_attach_weight_mmap. As with
/// any mapping, the file must not be written in place while the address is in use.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_gguf_mmap_base(g: *mut tnn_gguf) -> *mut c_void {
    or_null(|| {
        let file = import(g)?;
        let mapping =
            file.mapping.get_or_try_init(|| file.index.map().map(Arc::new).map(Box::new))?;
        mapped::publish(mapping).map(|()| mapping.as_ptr().cast_mut().cast())
    })
}

/// The size of the file.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_gguf_mmap_size(g: *mut tnn_gguf) -> usize {
    or_zero(|| Ok(import(g)?.index.size()))
}
