//! What a compiled function's trace depends on in its arguments: their nesting, their constants,
//! and the types, shapes and devices of their tensors.

use magnus::prelude::*;
use magnus::r_hash::ForEach;
use magnus::rb_sys::AsRawValue;
use magnus::{Float, RArray, RHash, RModule, RString, Ruby, TypedData, Value};
use tannin::ErrorKind;

use crate::device::device_of;
use crate::entry::function;
use crate::error::{Result, refuse};
use crate::tensor::Tensor;

const DEEPEST: usize = 32;
/// Arrays that share their items can stand for far more than memory holds.
const MOST_ITEMS: usize = 1 << 22;

/// What the word after one stands for.
enum Tag {
    Immediate,
    Object,
    Array,
    Hash,
    Data,
    Device,
}

struct Walk<'a> {
    ruby: &'a Ruby,
    /// Each part says how long it is, so no two nests give the same words.
    words: Vec<u64>,
    items: usize,
    data: RArray,
    objects: RArray,
}

impl Walk<'_> {
    fn push(&mut self, tag: Tag, word: u64, lengths: &[usize]) -> Result<()> {
        if self.words.try_reserve(2 + lengths.len()).is_err() {
            return refuse(ErrorKind::Memory, "out of memory for the list of arguments");
        }
        self.words.extend([tag as u64, word]);
        self.words.extend(lengths.iter().map(|&length| length as u64));
        Ok(())
    }

    fn add(&mut self, value: Value, depth: usize) -> Result<()> {
        if value.is_kind_of(Tensor::class(self.ruby)) {
            let array = &<&Tensor>::try_convert(value)?.array;
            self.add_data(value, array.dtype(), &array.shape())?;
            device_of(self.ruby, value).map_or(Ok(()), |name| self.push(Tag::Device, name, &[]))
        } else if Float::from_value(value).is_some() {
            self.add_data(value, tannin::DType::F32, &[])
        } else if let Some(items) = RArray::from_value(value) {
            self.enter(Tag::Array, items.len(), depth)?;
            self.add_items(items, depth + 1)
        } else if let Some(pairs) = RHash::from_value(value) {
            self.enter(Tag::Hash, pairs.len(), depth)?;
            let mut outcome = Ok(());
            pairs.foreach(|name: Value, item: Value| {
                outcome = self.add_constant(name).and_then(|()| self.add(item, depth + 1));
                Ok(if outcome.is_ok() { ForEach::Continue } else { ForEach::Stop })
            })?;
            outcome
        } else {
            self.add_constant(value)
        }
    }

    fn add_items(&mut self, items: RArray, depth: usize) -> Result<()> {
        (0..items.len() as isize).try_for_each(|at| self.add(items.entry(at)?, depth))
    }

    fn add_data(&mut self, value: Value, dtype: tannin::DType, shape: &[usize]) -> Result<()> {
        self.data.push(value)?;
        self.push(Tag::Data, (dtype as u64) << 8 | shape.len() as u64, shape)
    }

    fn add_constant(&mut self, value: Value) -> Result<()> {
        if rb_sys::SPECIAL_CONST_P(value.as_raw()) && Float::from_value(value).is_none() {
            return self.push(Tag::Immediate, value.as_raw(), &[]);
        }
        self.objects.push(value)?;
        self.push(Tag::Object, 0, &[])
    }

    fn enter(&mut self, tag: Tag, len: usize, depth: usize) -> Result<()> {
        self.items += len;
        check_nest(depth, self.items)?;
        self.push(tag, len as u64, &[])
    }
}

/// For an Array or a Hash within `depth` others, which brings the items so far to `items`.
fn check_nest(depth: usize, items: usize) -> Result<()> {
    let complaint = if depth >= DEEPEST {
        format!("are nested more than {DEEPEST} deep; check that none contains itself")
    } else if items > MOST_ITEMS {
        format!("have more than {MOST_ITEMS} items in all; put numbers in a tensor")
    } else {
        return Ok(());
    };
    refuse(ErrorKind::Argument, format!("Arrays and Hashes {complaint}"))
}

/// Adds the tensors and Floats to `data`, and to `objects` whatever the key cannot hold.
fn trace_key(
    ruby: &Ruby,
    arguments: RArray,
    keywords: RHash,
    data: RArray,
    objects: RArray,
) -> Result<RString> {
    let mut walk = Walk { ruby, words: Vec::with_capacity(32), items: 0, data, objects };
    walk.enter(Tag::Array, arguments.len(), 0)?;
    walk.add_items(arguments, 0)?;
    if !keywords.is_empty() {
        walk.add(keywords.as_value(), 0)?;
    }
    Ok(ruby.str_from_slice(bytemuck::cast_slice(&walk.words)))
}

pub fn define(native: RModule) -> std::result::Result<(), magnus::Error> {
    native.define_singleton_method("trace_key", function!(trace_key, 4))?;
    native.define_singleton_method("check_nest", function!(check_nest, 2))
}
