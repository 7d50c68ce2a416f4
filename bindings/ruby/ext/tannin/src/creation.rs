//! The ways to make a tensor.

use magnus::prelude::*;
use magnus::{RModule, Ruby, Value};
use tannin::backend::Distribution;
use tannin::{Array, Element, Random};

use crate::argument::Argument;
use crate::entry::function;
use crate::error::{Result, guard};
use crate::number::{self, with_element};
use crate::packed::{Items, Target, parse_format};
use crate::tensor::Tensor;
use crate::train::Generator;
use crate::{convert, memory_view, nested, vm};

fn made(ruby: &Ruby, make: impl FnOnce() -> Result<Array>) -> Result<Tensor> {
    Ok(Tensor::new(ruby, guard(make)?))
}

fn from_nested(ruby: &Ruby, data: Value, shape: Option<Value>, dtype: Value) -> Result<Tensor> {
    let (shape, dtype) = (shape.map(convert::shape).transpose()?, Option::read("dtype", dtype)?);
    made(ruby, || nested::read(ruby, data, shape, dtype))
}

fn from_bytes(ruby: &Ruby, data: Value, shape: Value, dtype: Value) -> Result<Tensor> {
    let target = Target::new(shape, dtype)?;
    made(ruby, || convert::with_bytes_meanwhile(ruby, data, |bytes| target.filled_with(bytes)))
}

/// From a String of numbers in the format of a `pack` directive, which have the shape `own`.
fn from_packed(
    ruby: &Ruby,
    data: Value,
    directive: String,
    own: Value,
    shape: Value,
    dtype: Value,
) -> Result<Tensor> {
    let (format, own) = (parse_format(&directive)?, convert::shape(own)?);
    let (items, target) = (Items::contiguous(format, own), Target::new(shape, dtype)?);
    made(ruby, || convert::with_bytes_meanwhile(ruby, data, |bytes| items.read(bytes, &target)))
}

fn from_view(ruby: &Ruby, data: Value, shape: Value, dtype: Value) -> Result<Tensor> {
    let target = Target::new(shape, dtype)?;
    made(ruby, || memory_view::import(data, &target))
}

fn zeros(ruby: &Ruby, shape: Value, dtype: Value) -> Result<Tensor> {
    made(ruby, || Ok(Array::zeros(convert::dtype(dtype)?, &convert::shape(shape)?)?))
}

fn real(name: String, value: Value) -> Result<f64> {
    f64::read(&name, value)
}

/// `start`, `start + step` and so on, in row-major order.
fn progression(ruby: &Ruby, shape: Value, dtype: Value, start: f64, step: f64) -> Result<Tensor> {
    let shape = convert::shape(shape)?;
    let at = |index: usize| if step == 0.0 { start } else { start + index as f64 * step };
    made(ruby, || {
        with_element!(convert::dtype(dtype)?, T => {
            // If these fit, so do all between.
            let ends = [0, 1, shape.elements().saturating_sub(1)];
            for index in ends.into_iter().filter(|&index| index < shape.elements()) {
                number::fit::<T>(at(index))?;
            }
            let element = |index| T::from_number(at(index)).unwrap_or_default();
            vm::run(ruby, number::work(&shape), || Array::from_fn(&shape, element))
        })
    })
}

/// From a seed, or from a generator.
fn random(ruby: &Ruby, shape: Value, from: Value, normal: bool) -> Result<Tensor> {
    let shape = convert::shape(shape)?;
    let source = match <&Generator>::try_convert(from) {
        Ok(Generator(generator)) => vm::run(ruby, 0, || generator.random())?,
        Err(_) => Random::new(convert::count("seed", from)? as u64),
    };
    let of = if normal { Distribution::Normal } else { Distribution::Uniform };
    made(ruby, || vm::run(ruby, number::work(&shape), || source.array(of, &shape)))
}

fn converted(ruby: &Ruby, other: &Tensor, dtype: Value) -> Result<Tensor> {
    let (array, dtype) = (&*other.array, convert::dtype(dtype)?);
    let work = number::work(&array.shape());
    made(ruby, || vm::run(ruby, work, || number::converted(array, dtype)))
}

fn reshaped(ruby: &Ruby, other: &Tensor, shape: Value) -> Result<Tensor> {
    let shape = convert::shape(shape)?;
    made(ruby, || {
        other.run(ruby, |array| Array::from_bytes(array.dtype(), &shape, &array.bytes()?))
    })
}

pub fn define(native: RModule) -> std::result::Result<(), magnus::Error> {
    native.define_singleton_method("describe", function!(convert::describe, 1))?;
    native.define_singleton_method("real", function!(real, 2))?;
    native.define_singleton_method("from_nested", function!(from_nested, 3))?;
    native.define_singleton_method("from_bytes", function!(from_bytes, 3))?;
    native.define_singleton_method("from_packed", function!(from_packed, 5))?;
    native.define_singleton_method("from_view", function!(from_view, 3))?;
    native.define_singleton_method("converted", function!(converted, 2))?;
    native.define_singleton_method("reshaped", function!(reshaped, 2))?;
    native.define_singleton_method("zeros", function!(zeros, 2))?;
    native.define_singleton_method("progression", function!(progression, 4))?;
    native.define_singleton_method("random", function!(random, 3))
}
