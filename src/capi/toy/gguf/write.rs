//! Writing a file.

use std::collections::HashMap;
use std::ffi::{c_char, c_int};

use crate::backend::memory::Array;
use crate::capi::errors::{or_null, status};
use crate::capi::graph::with_tensor;
use crate::capi::handle::slot_of;
use crate::capi::slots::Slots;
use crate::capi::toy::axes::stripped;
use crate::capi::toy::tnn_gguf_writer;
use crate::capi::{pointer, table, tnn_tensor};
use crate::error::{Error, Result, error};
use crate::fallible;
use crate::formats::{self, Format, Metadata, SaveOptions};

static WRITERS: Slots<Writer> = Slots::new();

#[derive(Default)]
struct Writer {
    metadata: Vec<(String, Metadata)>,
    /// Where each key is in `metadata`.
    positions: HashMap<String, usize>,
    /// The name and the handle of each tensor.
    tensors: Vec<(String, usize)>,
    /// The first addition that failed. Additions return nothing, so the last call reports it.
    failure: Option<Error>,
}

fn add(w: *mut tnn_gguf_writer, change: impl FnOnce(&mut Writer) -> Result<()>) {
    status(|| {
        WRITERS.with(w, |writer, _| {
            change(writer).inspect_err(|error| _ = writer.failure.get_or_insert(error.clone()))
        })
    });
}

/// # Safety
/// `key` must be a C string, or NULL.
unsafe fn set(
    w: *mut tnn_gguf_writer,
    key: *const c_char,
    value: impl FnOnce() -> Result<Metadata>,
) {
    add(w, |writer| {
        // SAFETY: the caller's promise.
        let (key, value) = (unsafe { pointer::exact_text("key", key) }?, value()?);
        if let Some(&position) = writer.positions.get(key) {
            writer.metadata[position].1 = value;
            return Ok(());
        }
        writer.positions.try_reserve(1).map_err(fallible::exhausted)?;
        fallible::push(&mut writer.metadata, (key.into(), value))?;
        writer.positions.insert(key.into(), writer.metadata.len() - 1);
        Ok(())
    });
}

/// Starts a file. The caller frees the writer with tnn_gguf_w_free.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_gguf_w_init() -> *mut tnn_gguf_writer {
    or_null(|| WRITERS.insert(|| Ok(Writer::default())))
}

/// Sets a key to a string, in place of any value that it had.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_gguf_w_set_str(
    w: *mut tnn_gguf_writer,
    key: *const c_char,
    value: *const c_char,
) {
    // SAFETY: the caller passes C strings.
    unsafe { set(w, key, || Ok(pointer::bytes("value", value)?.to_vec().into())) }
}

/// Sets a key to a uint32, with the bits of `value`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_gguf_w_set_u32(
    w: *mut tnn_gguf_writer,
    key: *const c_char,
    value: c_int,
) {
    // SAFETY: the caller passes a C string.
    unsafe { set(w, key, || Ok(Metadata::U32(value as u32))) }
}

/// Sets a key to a float32.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_gguf_w_set_f32(
    w: *mut tnn_gguf_writer,
    key: *const c_char,
    value: f64,
) {
    // SAFETY: the caller passes a C string.
    unsafe { set(w, key, || Ok(Metadata::F32(formats::single(value)?))) }
}

/// Sets a key to true or false.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_gguf_w_set_bool(
    w: *mut tnn_gguf_writer,
    key: *const c_char,
    value: c_int,
) {
    // SAFETY: the caller passes a C string.
    unsafe { set(w, key, || Ok(Metadata::Bool(value != 0))) }
}

/// Adds a tensor under the name that it has now. Its values are read by tnn_gguf_w_finalize.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_gguf_w_add_tensor(w: *mut tnn_gguf_writer, t: *mut tnn_tensor) {
    add(w, |writer| {
        let name = with_tensor(t, |s, t| Ok(s.name_of(t)?.map(String::from)))?;
        let name = name.ok_or_else(|| error!(Argument, "a tensor has no name; set it first"))?;
        fallible::push(&mut writer.tensors, (name, t.addr()))
    });
}

/// The values of `tensors`. Each session is held once for all of its own, so no step comes between.
fn values(tensors: &[(String, usize)]) -> Result<Vec<Array>> {
    let handle = |index: usize| std::ptr::without_provenance_mut::<tnn_tensor>(tensors[index].1);
    let (mut by_session, mut values) = (fallible::collect(0..tensors.len())?, Vec::new());
    by_session.sort_unstable_by_key(|&index| slot_of(handle(index)));
    for own in by_session.chunk_by(|&a, &b| slot_of(handle(a)) == slot_of(handle(b))) {
        table::with(handle(own[0]), |open| {
            own.iter().try_for_each(|&index| {
                let value = open.session.value(open.tensor(handle(index))?)?;
                fallible::push(&mut values, (index, value.reshaped(stripped(&value.shape(), 1))?))
            })
        })?;
    }
    values.sort_unstable_by_key(|&(index, _)| index);
    fallible::collect(values.into_iter().map(|(_, value)| value))
}

/// Writes the file, which replaces any at `path` in one step. It fails if any addition did.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_gguf_w_finalize(
    w: *mut tnn_gguf_writer,
    path: *const c_char,
) -> c_int {
    status(|| {
        WRITERS.with(w, |Writer { metadata, tensors, failure, .. }, _| {
            failure.clone().map_or(Ok(()), Err)?;
            SaveOptions::check_count(tensors.len())?;
            let arrays = values(tensors)?;
            let named: Vec<_> =
                tensors.iter().map(|(name, _)| name.as_str()).zip(&arrays).collect();
            let options = SaveOptions::default().format(Format::Gguf);
            let options = options.with_metadata(metadata.clone());
            // SAFETY: the caller passes a C string.
            formats::save(unsafe { pointer::path(path) }?, &named, &options)
        })
    })
}

/// Frees a writer. NULL is ignored.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_gguf_w_free(w: *mut tnn_gguf_writer) {
    WRITERS.free(w);
}

/// Writes a file with one float32 tensor, "demo.tensor" [3, 2], which holds 1 to 6.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_gguf_write_demo_file(path: *const c_char) -> c_int {
    status(|| {
        let tensor = Array::from_fn(&[2, 3], |index| (index + 1) as f32)?;
        let options = SaveOptions::default().format(Format::Gguf);
        // SAFETY: the caller passes a C string.
        formats::save(unsafe { pointer::path(path) }?, &[("demo.tensor", &tensor)], &options)
    })
}
