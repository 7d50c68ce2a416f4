//! Files of tensors.

use std::ffi::{c_char, c_int};
use std::sync::Arc;

use super::errors::{or_code, or_null, status};
use super::metadata::{self, Tree, tnn_metadata};
use super::slots::Slots;
use super::{array, pointer, tnn_array, tnn_file};
use crate::error::{Result, error};
use crate::formats::{self, Format, SaveOptions, TensorFile, TensorInfo};
use crate::tensor::Shape;

/// For tnn_save: the format that the path's extension names.
pub const TNN_FORMAT_BY_EXTENSION: c_int = 0;
/// A safetensors file, or the index of several.
pub const TNN_FORMAT_SAFETENSORS: c_int = 1;
/// A GGUF file.
pub const TNN_FORMAT_GGUF: c_int = 2;
/// NumPy's file of one tensor.
pub const TNN_FORMAT_NPY: c_int = 3;

/// Each file, with its metadata as C sees it once that has been asked for.
static FILES: Slots<(Arc<TensorFile>, Option<Tree>)> = Slots::new();

/// A clone, so that threads use one handle side by side.
fn import(f: *mut tnn_file) -> Result<Arc<TensorFile>> {
    FILES.with(f, |(file, _), _| Ok(file.clone()))
}

fn tree(f: *mut tnn_file) -> Result<*mut tnn_metadata> {
    FILES.with(f, |(file, tree), _| match tree {
        Some(tree) => Ok(tree.root()),
        None => Ok(tree.insert(Tree::new(file.metadata())?).root()),
    })
}

/// # Safety
/// `name` must be a C string, or NULL.
unsafe fn with_info<T>(
    f: *mut tnn_file,
    name: *const c_char,
    call: impl FnOnce(&TensorInfo) -> Result<T>,
) -> Result<T> {
    // SAFETY: the caller's promise.
    call(import(f)?.require(unsafe { pointer::exact_text("name", name) }?)?)
}

/// Opens a safetensors, GGUF or npy file, or the index of a sharded safetensors model, whatever it
/// is called. Only the header is read now. The file may then be removed or replaced; if it is
/// written in place, tnn_file_get fails with TNN_ERR_IO. The caller frees it with tnn_file_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_file_open(path: *const c_char) -> *mut tnn_file {
    or_null(|| {
        // SAFETY: the caller passes a C string.
        let file = TensorFile::open(unsafe { pointer::path(path) }?)?;
        FILES.insert(|| Ok((Arc::new(file), None)))
    })
}

/// Frees a file and its metadata. Arrays that came from it live on. NULL is ignored, and a second
/// call is harmless.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_file_free(f: *mut tnn_file) {
    FILES.free(f);
}

/// The TNN_FORMAT_* that a file's content showed, or a negative error code.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_file_format(f: *mut tnn_file) -> c_int {
    or_code(|| {
        Ok(match import(f)?.format() {
            Format::Safetensors => TNN_FORMAT_SAFETENSORS,
            Format::Gguf => TNN_FORMAT_GGUF,
            Format::Npy => TNN_FORMAT_NPY,
        })
    })
}

/// The number of tensors in a file, or a negative error code.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_file_count(f: *mut tnn_file) -> i64 {
    or_code(|| Ok(import(f)?.tensors().len() as i64))
}

/// Gives, as text, the name of the tensor at `index` in the header's order. The one tensor of an
/// npy file has the file's name, without its extension.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_file_name_at(
    f: *mut tnn_file,
    index: usize,
    text: *mut c_char,
    capacity: usize,
) -> i64 {
    or_code(|| {
        let file = import(f)?;
        let info = file.tensors().get(index).ok_or_else(|| {
            error!(Argument, "there is no tensor {index}; the file has {}", file.tensors().len())
        })?;
        // SAFETY: the caller has room for `capacity` bytes.
        unsafe { pointer::give_text(info.name(), text, capacity) }
    })
}

/// 1 if a file has a tensor of this name, 0 if not, or a negative error code.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_file_has(f: *mut tnn_file, name: *const c_char) -> c_int {
    // SAFETY: the caller passes a C string.
    or_code(|| Ok(import(f)?.info(unsafe { pointer::exact_text("name", name) }?).is_some().into()))
}

/// tnn_tensor_shape for a tensor in a file: outermost axis first, in every format.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_file_shape(
    f: *mut tnn_file,
    name: *const c_char,
    shape: *mut i64,
    capacity: usize,
) -> c_int {
    // SAFETY: the caller passes a C string, and has room for `capacity` lengths.
    or_code(|| unsafe {
        with_info(f, name, |info| pointer::give_shape(Shape::new(info.shape())?, shape, capacity))
    })
}

/// The dtype that tnn_file_get gives a tensor, or a negative error code: TNN_ERR_DTYPE if the type
/// in the file is not supported.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_file_dtype(f: *mut tnn_file, name: *const c_char) -> c_int {
    // SAFETY: the caller passes a C string.
    or_code(|| unsafe { with_info(f, name, |info| Ok(info.ty()?.dtype.code())) })
}

/// Gives, as text, a tensor's type in the file, such as "float32", "int64" or "F8_E4M3".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_file_stored_type(
    f: *mut tnn_file,
    name: *const c_char,
    text: *mut c_char,
    capacity: usize,
) -> i64 {
    // SAFETY: the caller passes a C string, and has room for `capacity` bytes.
    or_code(|| unsafe {
        with_info(f, name, |info| pointer::give_text(info.stored_type(), text, capacity))
    })
}

/// Reads a tensor into an array of its own, which nothing that happens to the file changes. float64
/// becomes TNN_F32, and the other integers become TNN_I32; a value that does not fit is an
/// error. The caller frees it with tnn_array_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_file_get(f: *mut tnn_file, name: *const c_char) -> *mut tnn_array {
    // SAFETY: the caller passes a C string.
    or_null(|| array::export(import(f)?.get(unsafe { pointer::exact_text("name", name) }?)?))
}

/// All of a file's metadata, or NULL: a TNN_META_ARRAY whose items have keys. It belongs to the
/// file, and lasts until that is freed.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_file_metadata(f: *mut tnn_file) -> *const tnn_metadata {
    or_null(|| tree(f))
}

/// The item of tnn_file_metadata that has this key, or NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_file_metadata_value(
    f: *mut tnn_file,
    key: *const c_char,
) -> *const tnn_metadata {
    or_null(|| {
        // SAFETY: the caller passes a C string.
        let (file, key) = (import(f)?, unsafe { pointer::exact_text("key", key) }?);
        let position = file.key_position(key);
        let position = position.ok_or_else(|| error!(Argument, "the file has no key {key:?}"))?;
        // SAFETY: the root has an item for each key, and the caller keeps the file open.
        Ok(unsafe { (*tree(f)?).items.add(position) }.cast_mut())
    })
}

/// Writes `count` arrays under their names, in a TNN_FORMAT_*. `metadata` holds `metadata_count`
/// values with keys: strings for safetensors, any type for GGUF, and none for npy. If the call
/// fails or is interrupted, a file that was at `path` is as it was. Otherwise it is replaced in one
/// step, and keeps its owner, group and permissions. The values are those of one moment, even while
/// another thread updates them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_save(
    path: *const c_char,
    format: c_int,
    names: *const *const c_char,
    arrays: *const *mut tnn_array,
    count: usize,
    metadata: *const tnn_metadata,
    metadata_count: usize,
) -> c_int {
    // SAFETY: the caller passes C strings, and lists of the lengths given.
    status(|| unsafe {
        SaveOptions::check_count(count)?;
        let arrays = pointer::slice("arrays", arrays, count)?.iter().map(|&a| array::import(a));
        let arrays = arrays.collect::<Result<Vec<_>>>()?;
        let names = pointer::slice("names", names, count)?.iter();
        let tensors =
            names.zip(&arrays).map(|(&name, a)| Ok((pointer::exact_text("a name", name)?, a)));
        let tensors = tensors.collect::<Result<Vec<_>>>()?;

        let options = SaveOptions::default().format(chosen(format)?);
        let entries = pointer::slice("metadata", metadata, metadata_count)?;
        let options = options.with_metadata(metadata::import(entries)?);
        formats::save(pointer::path(path)?, &tensors, &options)
    })
}

fn chosen(format: c_int) -> Result<Option<Format>> {
    match format {
        TNN_FORMAT_BY_EXTENSION => Ok(None),
        TNN_FORMAT_SAFETENSORS => Ok(Some(Format::Safetensors)),
        TNN_FORMAT_GGUF => Ok(Some(Format::Gguf)),
        TNN_FORMAT_NPY => Ok(Some(Format::Npy)),
        _ => Err(error!(Argument, "{format} is no format; use a TNN_FORMAT_*")),
    }
}
