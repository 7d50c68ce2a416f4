//! `Tannin::Tensor`, and the ways to make one.

use magnus::prelude::*;
use magnus::typed_data::Obj;
use magnus::{
    DataTypeFunctions, RClass, RModule, RString, Ruby, Symbol, TypedData, Value, function, method,
};
use tannin::{Array, Device, Random};

use crate::convert;
use crate::error::{Result, guard};
use crate::number::{self, FromNumber, with_element};
use crate::vm::{Footprint, without_gvl};

#[derive(TypedData)]
#[magnus(class = "Tannin::Tensor", free_immediately, size, wb_protected)]
pub struct Tensor {
    pub array: Array,
    footprint: Footprint,
}

impl DataTypeFunctions for Tensor {
    fn size(&self) -> usize {
        self.footprint.bytes()
    }
}

impl Tensor {
    pub fn new(ruby: &Ruby, array: Array) -> Self {
        let footprint = Footprint::default();
        footprint.set(ruby, array.nbytes());
        Self { array, footprint }
    }

    fn made(ruby: &Ruby, make: impl FnOnce() -> Result<Array>) -> Result<Self> {
        Ok(Self::new(ruby, guard(make)?))
    }

    fn nested(ruby: &Ruby, data: Value, shape: Option<Value>, dtype: Value) -> Result<Self> {
        let shape = shape.map(convert::shape).transpose()?;
        Self::made(
            ruby,
            || with_element!(convert::dtype(dtype)?, T => convert::nested::<T>(ruby, data, shape)),
        )
    }

    fn from_bytes(ruby: &Ruby, data: Value, shape: Value, dtype: Value) -> Result<Self> {
        let (shape, dtype) = (convert::shape(shape)?, convert::dtype(dtype)?);
        Self::made(ruby, || {
            convert::with_bytes(data, |bytes| Array::from_bytes(dtype, &shape, bytes))
        })
    }

    fn zeros(ruby: &Ruby, shape: Value, dtype: Value) -> Result<Self> {
        Self::made(ruby, || Ok(Array::zeros(convert::dtype(dtype)?, &convert::shape(shape)?)?))
    }

    /// `start`, `start + step` and so on, in row-major order.
    fn progression(ruby: &Ruby, shape: Value, dtype: Value, start: f64, step: f64) -> Result<Self> {
        let shape = convert::shape(shape)?;
        let at = |index: usize| if step == 0.0 { start } else { start + index as f64 * step };
        Self::made(ruby, || {
            with_element!(convert::dtype(dtype)?, T => {
                // If these fit, so do all between.
                let ends = [0, 1, shape.elements().saturating_sub(1)];
                for index in ends.into_iter().filter(|&index| index < shape.elements()) {
                    number::fit::<T>(at(index))?;
                }
                Ok(Array::from_fn(&shape, |index| T::from_number(at(index)).unwrap_or_default())?)
            })
        })
    }

    fn random(ruby: &Ruby, shape: Value, seed: Value, normal: bool) -> Result<Self> {
        let (shape, seed) = (convert::shape(shape)?, convert::count("seed", seed)?);
        let mut random = Random::new(seed as u64);
        let draw = if normal { Random::normal } else { Random::uniform };
        Self::made(ruby, || without_gvl(ruby, || Array::from_fn(&shape, |_| draw(&mut random))))
    }

    fn converted(ruby: &Ruby, other: &Self, dtype: Value) -> Result<Self> {
        let array = &other.array;
        Self::made(ruby, || {
            with_element!(convert::dtype(dtype)?, To => with_element!(array.dtype(), From => {
                Ok(number::converted::<From, To>(array)?)
            }))
        })
    }

    /// The present value, as a `Tensor` or a `Parameter`.
    fn snapshot(ruby: &Ruby, this: &Self, class: RClass) -> Result<Obj<Self>> {
        let array = without_gvl(ruby, || this.array.snapshot())?;
        Ok(ruby.obj_wrap_as(Self::new(ruby, array), class))
    }

    /// Another object for the same array, which then has a copy on `device`.
    fn moved(ruby: &Ruby, this: Obj<Self>, device: Value) -> Result<Obj<Self>> {
        let (array, device) = (&this.array, convert::text(device)?);
        let memory = without_gvl(ruby, || Device::named(&device))?.buffer_type;
        without_gvl(ruby, || array.copy_to(&memory))?;
        Ok(ruby.obj_wrap_as(Self::new(ruby, array.clone()), this.class()))
    }

    fn assign(ruby: &Ruby, this: &Self, value: &Self) -> Result<()> {
        without_gvl(ruby, || this.array.assign(&value.array))
    }

    fn shape(&self) -> Vec<usize> {
        self.array.shape().to_vec()
    }

    fn dtype(ruby: &Ruby, this: &Self) -> Symbol {
        ruby.to_symbol(this.array.dtype().name())
    }

    fn nbytes(&self) -> usize {
        self.array.nbytes()
    }

    fn tobytes(ruby: &Ruby, this: &Self) -> Result<RString> {
        guard(|| this.array.with_bytes(|bytes| convert::string(ruby, bytes))?)
    }
}

pub fn define(
    ruby: &Ruby,
    tannin: RModule,
    native: RModule,
) -> std::result::Result<(), magnus::Error> {
    native.define_singleton_method("nested", function!(Tensor::nested, 3))?;
    native.define_singleton_method("from_bytes", function!(Tensor::from_bytes, 3))?;
    native.define_singleton_method("converted", function!(Tensor::converted, 2))?;
    native.define_singleton_method("snapshot", function!(Tensor::snapshot, 2))?;
    native.define_singleton_method("moved", function!(Tensor::moved, 2))?;
    native.define_singleton_method("assign", function!(Tensor::assign, 2))?;
    native.define_singleton_method("zeros", function!(Tensor::zeros, 2))?;
    native.define_singleton_method("progression", function!(Tensor::progression, 4))?;
    native.define_singleton_method("random", function!(Tensor::random, 3))?;

    let class = tannin.define_class("Tensor", ruby.class_object())?;
    class.undef_default_alloc_func();
    class.define_method("shape", method!(Tensor::shape, 0))?;
    class.define_method("dtype", method!(Tensor::dtype, 0))?;
    class.define_method("nbytes", method!(Tensor::nbytes, 0))?;
    class.define_method("tobytes", method!(Tensor::tobytes, 0))
}
