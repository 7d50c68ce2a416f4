//! A file's metadata, to and from Ruby's values.

use magnus::prelude::*;
use magnus::{Integer, IntoValue, RArray, RString, Ruby, Symbol, Value};
use tannin::{ErrorKind, Metadata};

use crate::argument::Argument;
use crate::convert::{self, describe};
use crate::error::{Failure, Result, refuse};

/// The names of the types, in the order of GGUF's numbers.
const TYPES: [&str; 13] = [
    "uint8", "int8", "uint16", "int16", "uint32", "int32", "float32", "bool", "string", "array",
    "uint64", "int64", "float64",
];

pub type Convert = fn(&Ruby, &Metadata) -> Result<Value>;

/// Pairs of a key and what `convert` makes of its value.
pub fn export(ruby: &Ruby, entries: &[(String, Metadata)], convert: Convert) -> Result<RArray> {
    array_of(ruby, entries, |(key, value)| {
        Ok((key.as_str(), convert(ruby, value)?).into_value_with(ruby))
    })
}

/// An Array that may be long, and so serves Ruby's interrupts as it grows.
fn array_of<T>(ruby: &Ruby, items: &[T], convert: impl Fn(&T) -> Result<Value>) -> Result<RArray> {
    let array = ruby.ary_new();
    for (index, item) in items.iter().enumerate() {
        serve_interrupts(ruby, index)?;
        array.push(convert(item)?)?;
    }
    Ok(array)
}

fn serve_interrupts(ruby: &Ruby, index: usize) -> Result<()> {
    Ok(if index.is_multiple_of(1024) { ruby.thread_check_ints() } else { Ok(()) }?)
}

pub fn to_ruby(ruby: &Ruby, value: &Metadata) -> Result<Value> {
    if let Some(items) = value.as_array() {
        return Ok(array_of(ruby, items, |item| to_ruby(ruby, item))?.as_value());
    }
    Ok(match value {
        Metadata::U64(number) => number.into_value_with(ruby),
        Metadata::F32(_) | Metadata::F64(_) => value.as_f64().into_value_with(ruby),
        Metadata::Bool(truth) => truth.into_value_with(ruby),
        Metadata::String(text) => ruby.str_new(text).as_value(),
        Metadata::Bytes(bytes) => ruby.str_from_slice(bytes).as_value(),
        _ => value.as_i64().into_value_with(ruby),
    })
}

/// About how many bytes a value takes.
pub fn size(value: &Metadata) -> usize {
    let within = value.as_array().unwrap_or_default().iter().map(size).sum::<usize>();
    size_of::<Metadata>() + value.as_bytes().map_or(within, <[u8]>::len)
}

/// The name of a value's type, or of the values in an array. Arrays within an array that differ in
/// type give an Array of their types.
pub fn type_of(ruby: &Ruby, value: &Metadata) -> Result<Value> {
    Ok(match (sole_type(value), value.as_array()) {
        (Some(code), _) => ruby.to_symbol(TYPES[code as usize]).as_value(),
        (None, items) => {
            array_of(ruby, items.unwrap_or_default(), |item| type_of(ruby, item))?.as_value()
        }
    })
}

fn sole_type(value: &Metadata) -> Option<u32> {
    match value.as_array() {
        Some([first, rest @ ..]) if first.as_array().is_some() => {
            sole_type(first).filter(|&code| rest.iter().all(|item| sole_type(item) == Some(code)))
        }
        _ => value.item_code().or(Some(value.code())),
    }
}

/// Converts triples of a key, a value and its type or nil. All are counted before any is copied.
pub fn import(ruby: &Ruby, entries: RArray) -> Result<Vec<(String, Metadata)>> {
    let mut counted = Walk { ruby, items: 0, bytes: 0 };
    counted.each(entries, 0, |walk, _, entry| {
        let (key, value, _) = <(RString, Value, Value)>::try_convert(entry)?;
        walk.bytes += key.len();
        walk.count(value, 0).map_err(|failure| blame(key, failure))
    })?;
    // Another thread may change the Arrays meanwhile, so the limits hold for this walk too.
    Walk { ruby, items: 0, bytes: 0 }.collect(entries, 0, |walk, _, entry| {
        let (key, value, ty) = <(RString, Value, Value)>::try_convert(entry)?;
        let ty = if ty.is_nil() { walk.usual_type(value) } else { Ok(ty) };
        let value = ty.and_then(|ty| walk.convert(value, ty, 0));
        Ok((name(key)?, value.map_err(|failure| blame(key, failure))?))
    })
}

fn blame(key: RString, failure: Failure) -> Failure {
    match (failure, name(key)) {
        (Failure::Core(error), Ok(key)) => {
            tannin::Error::new(error.kind(), format!("metadata {key:?}: {error}")).into()
        }
        (failure, _) => failure,
    }
}

/// A pass over the caller's values, with the totals that the limits apply to.
struct Walk<'a> {
    ruby: &'a Ruby,
    items: usize,
    bytes: usize,
}

impl Walk<'_> {
    /// Visits each item of `array`, which is nested `depth` deep.
    fn each(
        &mut self,
        array: RArray,
        depth: usize,
        mut visit: impl FnMut(&mut Self, usize, Value) -> Result<()>,
    ) -> Result<()> {
        self.items += array.len();
        Metadata::check_size(self.items, self.bytes, depth)?;
        (0..array.len()).try_for_each(|index| {
            serve_interrupts(self.ruby, index)?;
            visit(self, index, array.entry(index as isize)?)
        })
    }

    fn collect<T>(
        &mut self,
        array: RArray,
        depth: usize,
        mut convert: impl FnMut(&mut Self, usize, Value) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut list = Metadata::reserve(array.len())?;
        self.each(array, depth, |walk, index, item| {
            convert(walk, index, item).map(|converted| list.push(converted))
        })?;
        Ok(list)
    }

    fn count(&mut self, value: Value, depth: usize) -> Result<()> {
        if let Some(array) = RArray::from_value(value) {
            return self.each(array, depth + 1, |walk, _, item| walk.count(item, depth + 1));
        }
        self.bytes += RString::from_value(value).map_or(0, RString::len);
        Ok(Metadata::check_size(self.items, self.bytes, depth)?)
    }

    /// The type that llama.cpp expects: uint32 for a count and int32 for a list of integers, or the
    /// next that holds them, and float32 for other numbers.
    fn usual_type(&self, value: Value) -> Result<Value> {
        let (ruby, array) = (self.ruby, RArray::from_value(value));
        let items = array.unwrap_or_else(|| ruby.ary_new_from_values(&[value]));
        let first: Value = items.entry(0)?;
        let name = if RArray::from_value(first).is_some() {
            return refuse(ErrorKind::Argument, NESTED);
        } else if first.is_kind_of(ruby.class_numeric()) {
            let (mut least, mut most, mut is_whole) = (0, 0, true);
            Walk { ruby, items: 0, bytes: 0 }.each(items, 0, |_, _, item| {
                let number = integer::<i128>(item).unwrap_or_default();
                (least, most) = (least.min(number), most.max(number));
                is_whole &= Integer::from_value(item).is_some();
                Ok(())
            })?;
            let fits = |bits: u32| -1 << bits <= least && most < 1 << bits;
            match () {
                () if !is_whole => "float32",
                () if array.is_none() && least >= 0 && fits(32) => "uint32",
                () if fits(31) => "int32",
                () if fits(63) => "int64",
                () => "uint64",
            }
        } else if first.is_kind_of(ruby.class_true_class()) || !(first.to_bool() || first.is_nil())
        {
            "bool"
        } else {
            "string"
        };
        Ok(ruby.to_symbol(name).as_value())
    }

    /// `value`, or each value in it, as the type that `ty` names. For Arrays within an Array, `ty`
    /// may be an Array of their types.
    fn convert(&mut self, value: Value, ty: Value, depth: usize) -> Result<Metadata> {
        let (array, types) = (RArray::from_value(value), RArray::from_value(ty));
        let Some(types) = types else { return self.convert_all(value, code(ty)?, depth) };
        let Some(array) = array.filter(|array| array.len() == types.len()) else {
            return refuse(ErrorKind::Argument, "give it one type, or one for each Array in it");
        };
        let items = self.collect(array, depth + 1, |walk, index, item| {
            walk.convert(item, types.entry(index as isize)?, depth + 1)
        });
        items.map(Metadata::Array)
    }

    fn convert_all(&mut self, value: Value, code: usize, depth: usize) -> Result<Metadata> {
        let Some(array) = RArray::from_value(value) else {
            return self.count(value, depth).and_then(|()| single(self.ruby, value, TYPES[code]));
        };
        let convert = |walk: &mut Self, _, item| walk.convert_all(item, code, depth + 1);
        Ok(Metadata::array(code as u32, self.collect(array, depth + 1, convert)?))
    }
}

const NESTED: &str = "it is an Array of Arrays, which ggml does not read; flatten it, or for \
                      another reader give its type in metadata_types:";

/// GGUF's number for the type that `ty` names.
fn code(ty: Value) -> Result<usize> {
    let is_name = Symbol::from_value(ty).is_some() || RString::from_value(ty).is_some();
    let name = if is_name { convert::text(ty)? } else { describe(ty) };
    let unknown = || {
        format!(
            "it cannot have the type {name:?}; use string, bool, float32, float64, or int or uint \
             with 8, 16, 32 or 64"
        )
    };
    let code = TYPES.iter().position(|&own| own == name);
    code.map_or_else(|| refuse(ErrorKind::Argument, unknown()), Ok)
}

/// A value that is no Array, as the type that is called `name`.
fn single(ruby: &Ruby, value: Value, name: &str) -> Result<Metadata> {
    let real = || convert::number(ruby, value);
    let converted = match name {
        "uint8" => integer(value).map(Metadata::U8),
        "int8" => integer(value).map(Metadata::I8),
        "uint16" => integer(value).map(Metadata::U16),
        "int16" => integer(value).map(Metadata::I16),
        "uint32" => integer(value).map(Metadata::U32),
        "int32" => integer(value).map(Metadata::I32),
        "uint64" => integer(value).map(Metadata::U64),
        "int64" => integer(value).map(Metadata::I64),
        "float32" => real()?.and_then(tannin::Element::from_number).map(Metadata::F32),
        "float64" => real()?.map(Metadata::F64),
        "bool" => bool::read("it", value).ok().map(Metadata::Bool),
        "string" => RString::from_value(value).map(utf8).transpose()?.map(Metadata::from),
        _ => None,
    };
    converted.map_or_else(|| refuse(ErrorKind::Argument, misfit(name, value)), Ok)
}

fn integer<T: TryFrom<i128>>(value: Value) -> Option<T> {
    Integer::from_value(value)?.to_i128().ok()?.try_into().ok()
}

/// A String in another encoding is converted. One that cannot be keeps its bytes.
fn utf8(string: RString) -> Result<Vec<u8>> {
    let string = string.conv_enc(Ruby::get_with(string).utf8_encoding()).unwrap_or(string);
    convert::with_bytes(string.as_value(), |bytes| {
        let mut copy = Metadata::reserve(bytes.len())?;
        copy.extend_from_slice(bytes);
        Ok(copy)
    })
}

/// A key, or the name of a tensor.
pub fn name(string: RString) -> Result<String> {
    String::from_utf8(utf8(string)?)
        .or_else(|_| refuse(ErrorKind::Argument, "a name has no form in UTF-8; rename it"))
}

fn misfit(name: &str, value: Value) -> String {
    format!(
        "it is of type {name}, which cannot hold {}; use Strings, numbers, true and false, or \
         Arrays of one of them",
        describe(value)
    )
}
