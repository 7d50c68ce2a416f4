//! A file's metadata, to and from plain structs.

use std::ffi::{c_char, c_int};
use std::ptr;

use super::pointer;
use crate::error::{Error, Result, error};
use crate::fallible;
use crate::formats::{Metadata, single};
use crate::process::interrupt;

/// Metadata of type uint8. The numbers of these types are GGUF's.
pub const TNN_META_U8: c_int = 0;
/// Metadata of type int8.
pub const TNN_META_I8: c_int = 1;
/// Metadata of type uint16.
pub const TNN_META_U16: c_int = 2;
/// Metadata of type int16.
pub const TNN_META_I16: c_int = 3;
/// Metadata of type uint32.
pub const TNN_META_U32: c_int = 4;
/// Metadata of type int32.
pub const TNN_META_I32: c_int = 5;
/// Metadata of type float32.
pub const TNN_META_F32: c_int = 6;
/// Metadata that is true or false.
pub const TNN_META_BOOL: c_int = 7;
/// Metadata that is a string: the only type that safetensors has.
pub const TNN_META_STRING: c_int = 8;
/// Metadata that is a list of values of one type.
pub const TNN_META_ARRAY: c_int = 9;
/// Metadata of type uint64.
pub const TNN_META_U64: c_int = 10;
/// Metadata of type int64.
pub const TNN_META_I64: c_int = 11;
/// Metadata of type float64.
pub const TNN_META_F64: c_int = 12;

/// One value of a file's metadata. Its type says which of the later fields count.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tnn_metadata {
    /// Its key, or NULL for an item of a list.
    pub key: *const c_char,
    /// A TNN_META_*.
    pub r#type: c_int,
    /// An integer, or 0 or 1 for a bool. A uint64 is cast to this type, and back. For an empty
    /// list, it is 1 + the TNN_META_* of the values that it would hold, or 0 for strings.
    pub integer: i64,
    /// A float.
    pub real: f64,
    /// A string of `length` bytes. One from a file is followed by a NUL. For tnn_save, a length of
    /// 0 means that it ends at its first NUL, or is empty if this is NULL.
    pub text: *const c_char,
    /// A list of `length` values.
    pub items: *const tnn_metadata,
    /// The bytes of `text`, or the number of `items`.
    pub length: usize,
}

/// The structs for all of a file's metadata, and what they point to.
#[derive(Default)]
pub struct Tree {
    /// The last holds the root alone.
    lists: Vec<Vec<tnn_metadata>>,
    texts: Vec<Vec<u8>>,
}

// SAFETY: every pointer in it is to memory that it owns.
unsafe impl Send for Tree {}

impl Tree {
    pub fn new(entries: &[(String, Metadata)]) -> Result<Self> {
        let mut tree = Self::default();
        let root = tree.list(entries.iter().map(|(key, value)| (Some(key.as_str()), value)))?;
        fallible::push(&mut tree.lists, vec![root]).map_err(exhausted)?;
        Ok(tree)
    }

    pub fn root(&self) -> *mut tnn_metadata {
        self.lists.last().map_or(ptr::null_mut(), |root| root.as_ptr().cast_mut())
    }

    fn list<'a>(
        &mut self,
        values: impl ExactSizeIterator<Item = (Option<&'a str>, &'a Metadata)>,
    ) -> Result<tnn_metadata> {
        let mut items = Metadata::reserve(values.len())?;
        for (key, value) in values {
            interrupt::check()?;
            let key = key.map_or(Ok(ptr::null()), |key| self.text(key.as_bytes()))?;
            items.push(tnn_metadata { key, ..self.value(value)? });
        }
        let list =
            tnn_metadata { items: items.as_ptr(), length: items.len(), ..of(TNN_META_ARRAY) };
        fallible::push(&mut self.lists, items).map_err(exhausted).map(|()| list)
    }

    fn value(&mut self, value: &Metadata) -> Result<tnn_metadata> {
        let mut own = of(value.code().cast_signed());
        match (value, value.as_bytes()) {
            (Metadata::Array(items), _) => return self.list(items.iter().map(|item| (None, item))),
            (Metadata::EmptyArray(code), _) => own.integer = i64::from(*code) + 1,
            (_, Some(text)) => (own.text, own.length) = (self.text(text)?, text.len()),
            (Metadata::Bool(truth), _) => own.integer = (*truth).into(),
            (Metadata::U64(number), _) => own.integer = number.cast_signed(),
            _ => {
                (own.integer, own.real) =
                    (value.as_i64().unwrap_or(0), value.as_f64().unwrap_or(0.0))
            }
        }
        Ok(own)
    }

    fn text(&mut self, text: &[u8]) -> Result<*const c_char> {
        let mut copy = Metadata::reserve::<u8>(text.len() + 1)?;
        copy.extend(text.iter().chain(&[0]));
        let start = copy.as_ptr().cast();
        fallible::push(&mut self.texts, copy).map_err(exhausted).map(|()| start)
    }
}

fn of(r#type: c_int) -> tnn_metadata {
    let (key, text, items) = (ptr::null(), ptr::null(), ptr::null());
    tnn_metadata { key, r#type, integer: 0, real: 0.0, text, items, length: 0 }
}

fn exhausted(_: Error) -> Error {
    error!(Memory, "out of memory for the metadata")
}

fn copied(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut copy = Metadata::reserve(bytes.len())?;
    copy.extend_from_slice(bytes);
    Ok(copy)
}

/// The keys and the values of `entries`, all of which are counted before any is copied.
///
/// # Safety
/// Each key must be a C string or NULL, and the pointers that each type calls for must be as the
/// fields' comments say.
pub unsafe fn import(entries: &[tnn_metadata]) -> Result<Vec<(String, Metadata)>> {
    let mut size = (entries.len(), 0);
    Metadata::check_size(size.0, 0, 0)?;
    // SAFETY: the caller's promise.
    let key = |entry: &tnn_metadata| unsafe { pointer::exact_text("a key", entry.key) };
    let blame = |key: &str, error: Error| error.within(format_args!("metadata {key:?}"));
    for entry in entries {
        let key = key(entry)?;
        size.1 += key.len();
        // SAFETY: the caller's promise.
        unsafe { count(entry, &mut size, 0) }.map_err(|error| blame(key, error))?;
    }
    let mut imported = Metadata::reserve(entries.len())?;
    for entry in entries {
        let key = key(entry)?;
        // SAFETY: the caller's promise.
        let value = unsafe { value_of(entry) }.map_err(|error| blame(key, error))?;
        imported.push((String::from_utf8(copied(key.as_bytes())?).expect("it is text"), value));
    }
    Ok(imported)
}

/// Adds the items and the bytes of text in `value` to `size`.
///
/// # Safety
/// As for [`import`].
unsafe fn count(value: &tnn_metadata, size: &mut (usize, usize), depth: usize) -> Result<()> {
    interrupt::check()?;
    // SAFETY: the caller's promise, which covers the items too.
    unsafe {
        match value.r#type {
            TNN_META_ARRAY => {
                let items = pointer::slice("items", value.items, value.length)?;
                size.0 += items.len();
                Metadata::check_size(size.0, size.1, depth + 1)?;
                return items.iter().try_for_each(|item| count(item, size, depth + 1));
            }
            TNN_META_STRING => size.1 += text_of(value)?.len(),
            _ => {}
        }
    }
    Metadata::check_size(size.0, size.1, depth)
}

/// # Safety
/// As for [`import`].
unsafe fn text_of(value: &tnn_metadata) -> Result<&[u8]> {
    // SAFETY: the caller's promise.
    unsafe {
        match value.length == 0 && !value.text.is_null() {
            true => pointer::bytes("text", value.text),
            false => pointer::slice("text", value.text.cast(), value.length),
        }
    }
}

/// # Safety
/// As for [`import`], and the value has been [counted](count).
unsafe fn value_of(value: &tnn_metadata) -> Result<Metadata> {
    let &tnn_metadata { r#type, integer, real, items, length, .. } = value;
    interrupt::check()?;
    Ok(match r#type {
        TNN_META_U8 => Metadata::U8(narrow(integer)?),
        TNN_META_I8 => Metadata::I8(narrow(integer)?),
        TNN_META_U16 => Metadata::U16(narrow(integer)?),
        TNN_META_I16 => Metadata::I16(narrow(integer)?),
        TNN_META_U32 => Metadata::U32(narrow(integer)?),
        TNN_META_I32 => Metadata::I32(narrow(integer)?),
        TNN_META_U64 => Metadata::U64(integer.cast_unsigned()),
        TNN_META_I64 => Metadata::I64(integer),
        TNN_META_F32 => Metadata::F32(single(real)?),
        TNN_META_F64 => Metadata::F64(real),
        TNN_META_BOOL => Metadata::Bool(integer != 0),
        // SAFETY: the caller's promise.
        TNN_META_STRING => copied(unsafe { text_of(value) }?)?.into(),
        // SAFETY: the caller's promise, which covers the items too.
        TNN_META_ARRAY => unsafe {
            let mut values = Metadata::reserve(length)?;
            for item in pointer::slice("items", items, length)? {
                values.push(value_of(item)?);
            }
            let code = u32::try_from(integer.wrapping_sub(1));
            Metadata::array(code.unwrap_or(TNN_META_STRING.cast_unsigned()), values)
        },
        other => return Err(error!(Argument, "{other} is no type; use a TNN_META_*")),
    })
}

fn narrow<T: TryFrom<i64>>(integer: i64) -> Result<T> {
    T::try_from(integer).map_err(|_| error!(Argument, "{integer} does not fit; use a wider type"))
}
