//! From Ruby's values to the core's. A value that does not fit is a `Tannin::Error`.
#![allow(unsafe_code)]

use std::hint::black_box;
use std::mem::MaybeUninit;
use std::slice;

use magnus::prelude::*;
use magnus::rb_sys::AsRawValue;
use magnus::value::{Qfalse, Qtrue};
use magnus::{Float, Integer, RArray, RString, Ruby, Symbol, Value};
use tannin::{DType, Error, ErrorKind, MAX_RANK, Shape};

use crate::error::{Result, refuse};
use crate::vm;

/// A value's class and, for a number or a Symbol, the value: short, and safe to ask of anything.
pub fn describe(value: Value) -> String {
    match Integer::from_value(value).is_some()
        || Float::from_value(value).is_some()
        || Symbol::from_value(value).is_some()
        || truth(value).is_some()
        || value.is_nil()
    {
        true => value.inspect(),
        false => format!("a value of class {}", value.class().inspect()),
    }
}

/// In Ruby 0 is true, which is seldom what its writer means, so only `true` and `false` count.
pub fn truth(value: Value) -> Option<bool> {
    (Qtrue::from_value(value).is_some() || Qfalse::from_value(value).is_some())
        .then(|| value.to_bool())
}

pub fn integer(value: Value) -> Option<i64> {
    Integer::from_value(value)?.to_i64().ok()
}

pub fn count(name: &str, value: Value) -> Result<usize> {
    match integer(value).and_then(|count| count.try_into().ok()) {
        Some(count) => Ok(count),
        None => refuse(
            ErrorKind::Argument,
            format!("{name} must be an Integer from 0 to 2**63 - 1, not {}", describe(value)),
        ),
    }
}

/// An Array of lengths, or one length.
pub fn shape(value: Value) -> Result<Shape> {
    let length = |item: Value| match integer(item) {
        Some(length) => Ok(length),
        None => refuse(
            ErrorKind::Shape,
            format!("a length is a 64-bit Integer, not {}", describe(item)),
        ),
    };
    let lengths = match RArray::from_value(value) {
        Some(array) if array.len() > MAX_RANK => {
            let message = format!("a tensor has at most {MAX_RANK} axes, not {}", array.len());
            return refuse(ErrorKind::Shape, message);
        }
        Some(array) => array.into_iter().map(length).collect::<Result<_>>()?,
        None => vec![length(value)?],
    };
    Ok(Shape::from_signed(&lengths)?)
}

/// Any object, as `to_s` gives it.
pub fn text(value: Value) -> Result<String> {
    let string = value.to_r_string()?;
    with_bytes(string.as_value(), |bytes| Ok(String::from_utf8_lossy(bytes).into()))
}

pub fn dtype(value: Value) -> Result<DType> {
    Ok(if value.is_nil() { DType::F32 } else { text(value)?.parse()? })
}

/// Lends a String's bytes to `read`, which is `Send` so that it cannot hold a Ruby object.
pub fn with_bytes<T>(
    value: Value,
    read: impl FnOnce(&[u8]) -> tannin::Result<T> + Send,
) -> Result<T> {
    let string = packed(value)?;
    // SAFETY: this thread keeps the GVL, and runs no Ruby code, until `read` has returned.
    Ok(read(unsafe { string.as_slice() })?)
}

/// As [`with_bytes`], but other threads may run while a long String is read.
pub fn with_bytes_meanwhile<T: Send>(
    ruby: &Ruby,
    value: Value,
    mut read: impl FnMut(&[u8]) -> tannin::Result<T> + Send,
) -> Result<T> {
    // It shares the bytes, and a write to the original then goes to a copy.
    let frozen = RString::new_frozen(packed(value)?);
    // SAFETY: nothing changes a frozen String, and the collector finds this one on the stack.
    let bytes = unsafe { frozen.as_slice() };
    let outcome = vm::run(ruby, vm::copying(bytes.len()), || read(bytes));
    black_box(frozen);
    outcome
}

fn packed(value: Value) -> Result<RString> {
    let wrong = || format!("expected a packed String, not {}", describe(value));
    RString::from_value(value).map_or_else(|| refuse(ErrorKind::Argument, wrong()), Ok)
}

/// A String's bytes for use without the GVL, when another thread could change the String.
pub fn copied_bytes(value: Value) -> Result<Vec<u8>> {
    with_bytes(value, |bytes| {
        let mut copy = zeroed(bytes.len())?;
        copy.copy_from_slice(bytes);
        Ok(copy)
    })
}

pub fn zeroed(size: usize) -> tannin::Result<Vec<u8>> {
    bytemuck::allocation::try_zeroed_vec(size)
        .map_err(|()| Error::new(ErrorKind::Memory, format!("out of memory for {size} bytes")))
}

/// A binary String. Running out of memory is an exception here, not a jump over Rust's frames.
pub fn string(ruby: &Ruby, bytes: &[u8]) -> Result<RString> {
    let string = ruby.str_buf_new(0);
    string.modify_expand(bytes.len())?;
    string.cat(bytes);
    Ok(string)
}

/// As [`string`], but other threads may run while a long one is filled.
pub fn string_meanwhile(ruby: &Ruby, bytes: &[u8]) -> Result<RString> {
    let string = ruby.str_buf_new(0);
    string.modify_expand(bytes.len())?;
    // SAFETY: the String has that room, and no one else has seen it. The collector finds it on the
    // stack, since it is used below.
    let room = unsafe {
        let start = rb_sys::RSTRING_PTR(string.as_raw()).cast_mut();
        slice::from_raw_parts_mut(start.cast::<MaybeUninit<u8>>(), bytes.len())
    };
    vm::run(ruby, vm::copying(bytes.len()), || Ok(room.write_copy_of_slice(bytes).len()))?;
    // SAFETY: that many bytes have been written.
    unsafe { rb_sys::rb_str_set_len(string.as_raw(), bytes.len() as _) };
    Ok(string)
}

/// The value as an f64, unless it is no real number or too large for one.
pub fn number(ruby: &Ruby, value: Value) -> Result<Option<f64>> {
    if let Some(float) = Float::from_value(value) {
        return Ok(Some(float.to_f64()));
    } else if let Some(integer) = integer(value) {
        return Ok(Some(integer as f64));
    } else if !value.is_kind_of(ruby.class_numeric())
        || !value.funcall::<_, _, bool>("real?", ())?
    {
        return Ok(None);
    }
    // These calls run Ruby code, so an error here may be a Timeout or a kill, and has to go on.
    let number: f64 = value.funcall("to_f", ())?;
    let overflowed = number.is_infinite() && value.funcall("finite?", ())?;
    Ok((!overflowed).then_some(number))
}
