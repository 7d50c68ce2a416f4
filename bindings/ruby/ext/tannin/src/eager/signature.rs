//! All that the recording of a method can depend on: its name, its settings, and its tensors' layouts.
#![allow(unsafe_code)]

use arrayvec::ArrayVec;
use magnus::r_hash::ForEach;
use magnus::rb_sys::{AsRawId, AsRawValue, FromRawValue};
use magnus::value::{LazyId, ReprValue};
use magnus::{Float, RArray, RHash, Ruby, Symbol, TypedData, Value};
use tannin::Array;

use crate::device::device_of;
use crate::error::Result;
use crate::tensor::Tensor;

/// A call with more than these is recorded each time. The words also bound the nesting.
const MAX_WORDS: usize = 160;
const MAX_TENSORS: usize = 16;

static LINEAGE: LazyId = LazyId::new("@lineage");

/// What the words after one stand for.
enum Tag {
    Immediate,
    Symbol,
    Float,
    Array,
    Hash,
    Range,
    Sequence,
    Dense,
    Strided,
    /// A tensor that has come before.
    Again,
}

#[derive(Default)]
pub struct Signature<'a> {
    pub key: ArrayVec<u64, MAX_WORDS>,
    /// Each tensor once. They are on the stack, where the collector sees them.
    pub tensors: ArrayVec<Value, MAX_TENSORS>,
    pub operands: ArrayVec<&'a Array, MAX_TENSORS>,
    /// Whether any of them may be a parameter, or come from one.
    pub has_lineage: bool,
}

/// Each is read when it is needed, since the collector may move them.
pub fn items(ruby: &Ruby, array: RArray) -> impl ExactSizeIterator<Item = Value> {
    (0..array.len()).map(move |at| array.entry(at as isize).unwrap_or(ruby.qnil().as_value()))
}

impl Signature<'_> {
    /// Says whether the call has one. It has none if a tensor is on a device, or if it is given an
    /// object of some other class.
    pub fn read(
        &mut self,
        ruby: &Ruby,
        name: Value,
        receiver: Value,
        arguments: impl ExactSizeIterator<Item = Value>,
    ) -> Result<bool> {
        Ok(self.add(ruby, name)? && self.add(ruby, receiver)? && self.add_items(ruby, arguments)?)
    }

    fn push(&mut self, tag: Tag, word: u64) -> bool {
        self.key.try_extend_from_slice(&[tag as u64, word]).is_ok()
    }

    fn add(&mut self, ruby: &Ruby, value: Value) -> Result<bool> {
        let raw = value.as_raw();
        if rb_sys::SPECIAL_CONST_P(raw) {
            Ok(self.push(Tag::Immediate, raw))
        } else if let Some(float) = Float::from_value(value) {
            Ok(self.push(Tag::Float, float.to_f64().to_bits()))
        } else if Symbol::from_value(value).is_some() {
            // SAFETY: it is a Symbol. Unlike its address, its id stays its own.
            Ok(self.push(Tag::Symbol, unsafe { rb_sys::rb_sym2id(raw) }))
        } else if let Some(array) = RArray::from_value(value) {
            self.add_items(ruby, items(ruby, array))
        } else if let Some(pairs) = RHash::from_value(value) {
            self.add_pairs(ruby, pairs)
        } else if value.is_kind_of(Tensor::class(ruby)) {
            Ok(self.add_tensor(ruby, value))
        } else {
            self.add_range(ruby, value)
        }
    }

    fn add_items(
        &mut self,
        ruby: &Ruby,
        items: impl ExactSizeIterator<Item = Value>,
    ) -> Result<bool> {
        let mut fits = self.push(Tag::Array, items.len() as u64);
        for item in items.take(MAX_WORDS) {
            fits = fits && self.add(ruby, item)?;
        }
        Ok(fits)
    }

    fn add_pairs(&mut self, ruby: &Ruby, pairs: RHash) -> Result<bool> {
        let mut fits = Ok(self.push(Tag::Hash, pairs.len() as u64));
        pairs.foreach(|key: Value, value: Value| {
            if let Ok(true) = fits {
                fits = self.add(ruby, key).and_then(|fits| Ok(fits && self.add(ruby, value)?));
            }
            Ok(if let Ok(true) = fits { ForEach::Continue } else { ForEach::Stop })
        })?;
        fits
    }

    /// A Range, or an arithmetic sequence.
    fn add_range(&mut self, ruby: &Ruby, value: Value) -> Result<bool> {
        let tag = match value.is_kind_of(ruby.class_range()) {
            true => Tag::Range,
            false if value.is_kind_of(ruby.class_enumerator()) => Tag::Sequence,
            false => return Ok(false),
        };
        let (begin, end, step) = (0, 0, 0);
        let mut parts =
            rb_sys::rb_arithmetic_sequence_components_t { begin, end, step, exclude_end: 0 };
        // SAFETY: it only fills `parts`, or says that it cannot.
        let extract =
            || unsafe { rb_sys::rb_arithmetic_sequence_extract(value.as_raw(), &mut parts) as _ };
        let mut fits = magnus::rb_sys::protect(extract)? != 0;
        fits = fits && self.push(tag, parts.exclude_end as u64);
        for part in [parts.begin, parts.end, parts.step] {
            // SAFETY: the range keeps them alive.
            fits = fits && self.add(ruby, unsafe { Value::from_raw(part) })?;
        }
        Ok(fits)
    }

    fn add_tensor(&mut self, ruby: &Ruby, tensor: Value) -> bool {
        if let Some(at) = self.tensors.iter().position(|own| own.as_raw() == tensor.as_raw()) {
            return self.push(Tag::Again, at as u64);
        }
        let has = |name: &LazyId| {
            let name = LazyId::get_inner_with(name, ruby).as_raw();
            // SAFETY: this thread has the GVL, and reading a variable never raises.
            rb_sys::TEST(unsafe { rb_sys::rb_attr_get(tensor.as_raw(), name) })
        };
        if device_of(ruby, tensor).is_some() || self.tensors.is_full() {
            return false;
        }
        self.has_lineage |=
            has(&LINEAGE) || tensor.class().as_raw() != Tensor::class(ruby).as_raw();
        // SAFETY: it is a Tensor, all of which wrap one, and `tensors` keeps it alive.
        let operand =
            unsafe { &*(*rb_sys::RTYPEDDATA_GET_DATA(tensor.as_raw()).cast::<Tensor>()).array };
        let layout = operand.layout();
        let (tag, strides) = if layout.is_dense() {
            (Tag::Dense, &[][..])
        } else {
            (Tag::Strided, layout.strides())
        };
        let mut lengths = layout.shape().iter().chain(strides);
        let fits = self.push(tag, (layout.dtype() as u64) << 8 | layout.shape().len() as u64)
            && lengths.all(|&length| self.key.try_push(length as u64).is_ok());
        self.tensors.push(tensor);
        self.operands.push(operand);
        fits
    }
}
