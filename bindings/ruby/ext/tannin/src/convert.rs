//! From Ruby's values to the core's. A value that does not fit is a `Tannin::Error`.
#![allow(unsafe_code)]

use magnus::prelude::*;
use magnus::{Float, Integer, RArray, RString, Ruby, TryConvert, Value};
use tannin::{Array, DType, Element, ErrorKind, MAX_RANK, Shape};

use crate::error::{Result, refuse};

/// A value's class and, for a number, the value: short, and safe to ask of anything.
fn describe(value: Value) -> String {
    match Integer::from_value(value).is_some()
        || Float::from_value(value).is_some()
        || value.is_nil()
    {
        true => value.inspect(),
        false => format!("a value of class {}", value.class().inspect()),
    }
}

fn integer(value: Value) -> Option<i64> {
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

pub fn shape(value: Value) -> Result<Shape> {
    let wrong =
        |what| format!("a shape is an Array of 64-bit Integers; this has {}", describe(what));
    let Some(array) = RArray::from_value(value) else {
        return refuse(ErrorKind::Shape, wrong(value));
    };
    let length = |item| integer(item).map_or_else(|| refuse(ErrorKind::Shape, wrong(item)), Ok);
    let lengths: Result<Vec<_>> = array.into_iter().map(length).collect();
    Ok(Shape::from_signed(&lengths?)?)
}

/// Any object, as `to_s` gives it.
pub fn text(value: Value) -> Result<String> {
    let string = value.to_r_string()?;
    with_bytes(string.as_value(), |bytes| Ok(String::from_utf8_lossy(bytes).into()))
}

pub fn dtype(value: Value) -> Result<DType> {
    Ok(text(value)?.parse()?)
}

/// Lends a String's bytes to `read`, which is `Send` so that it cannot hold a Ruby object.
pub fn with_bytes<T>(
    value: Value,
    read: impl FnOnce(&[u8]) -> tannin::Result<T> + Send,
) -> Result<T> {
    let Some(string) = RString::from_value(value) else {
        return refuse(
            ErrorKind::Argument,
            format!("expected a packed String, not {}", describe(value)),
        );
    };
    // SAFETY: this thread keeps the GVL, and runs no Ruby code, until `read` has returned.
    Ok(read(unsafe { string.as_slice() })?)
}

/// A binary String. Running out of memory is an exception here, not a jump over Rust's frames.
pub fn string(ruby: &Ruby, bytes: &[u8]) -> Result<RString> {
    let string = ruby.str_buf_new(0);
    string.modify_expand(bytes.len())?;
    string.cat(bytes);
    Ok(string)
}

/// An element type that a Ruby number can become.
pub trait FromNumber: Element + Default {
    fn from_f64(number: f64) -> Option<Self>;
}

impl FromNumber for f32 {
    fn from_f64(number: f64) -> Option<Self> {
        Some(number as f32)
    }
}

impl FromNumber for i32 {
    fn from_f64(number: f64) -> Option<Self> {
        Some(number as i32).filter(|&integer| f64::from(integer) == number)
    }
}

/// Evaluates `$body` with `$T` as the element type of `$dtype`.
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        match $dtype {
            tannin::DType::F32 => {
                type $T = f32;
                $body
            }
            tannin::DType::I32 => {
                type $T = i32;
                $body
            }
            other => refuse(tannin::ErrorKind::DType, format!("cannot make {other} from numbers")),
        }
    };
}
pub(crate) use with_element;

pub fn number(ruby: &Ruby, value: Value) -> Option<f64> {
    match Float::from_value(value) {
        Some(float) => Some(float.to_f64()),
        None if value.is_kind_of(ruby.class_numeric()) => f64::try_convert(value).ok(),
        None => None,
    }
}

/// A number, or Arrays of numbers nested evenly. The first items give the shape.
pub fn nested<T: FromNumber>(ruby: &Ruby, data: Value) -> Result<Array> {
    let (mut lengths, mut first) = (Vec::new(), data);
    // One level too many is enough for the error, even from an Array that contains itself.
    while let Some(array) = RArray::from_value(first).filter(|_| lengths.len() <= MAX_RANK) {
        lengths.push(array.len());
        first = array.entry(0)?;
    }
    let shape = Shape::new(&lengths)?;
    let mut values = Vec::<T>::new();
    if values.try_reserve_exact(shape.elements()).is_err() {
        return refuse(ErrorKind::Memory, format!("out of memory for a tensor of shape {shape}"));
    }
    gather(ruby, data, &shape, &mut Vec::new(), &mut values)?;
    Ok(Array::from_slice(&shape, &values)?)
}

fn gather<T: FromNumber>(
    ruby: &Ruby,
    item: Value,
    shape: &[usize],
    path: &mut Vec<usize>,
    values: &mut Vec<T>,
) -> Result<()> {
    let place =
        |path: &[usize]| path.iter().fold("data".into(), |at: String, i| format!("{at}[{i}]"));
    match (shape.get(path.len()), RArray::from_value(item)) {
        (None, None) => match number(ruby, item).and_then(T::from_f64) {
            Some(value) => values.push(value),
            None => {
                let (place, what, dtype) = (place(path), describe(item), T::DTYPE);
                return refuse(
                    ErrorKind::DType,
                    format!("{place} is {what}, which {dtype} cannot hold"),
                );
            }
        },
        (Some(&len), Some(array)) if array.len() == len => {
            for index in 0..len {
                path.push(index);
                gather(ruby, array.entry(index as isize)?, shape, path, values)?;
                path.pop();
            }
        }
        (_, array) => {
            let what = array.map_or_else(|| describe(item), |a| format!("an Array of {}", a.len()));
            let place = place(path);
            let message =
                format!("{place} is {what}, but the first items give the shape {shape:?}");
            return refuse(ErrorKind::Shape, message);
        }
    }
    Ok(())
}
