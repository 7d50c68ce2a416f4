//! `Tannin::Tensor`, and its subclass `Parameter`.

use magnus::prelude::*;
use magnus::typed_data::Obj;
use magnus::{DataTypeFunctions, RArray, RClass, RModule, RString, Ruby, Symbol, TypedData, Value};
use tannin::{Array, Bytes, Device};

use crate::argument::Argument;
use crate::entry::{define_class, function, method};
use crate::error::{Result, guard};
use crate::handle::Handle;
use crate::vm::{self, Footprint, copying};
use crate::{convert, nested, number};

#[derive(TypedData)]
#[magnus(class = "Tannin::Tensor", free_immediately, size, wb_protected)]
pub struct Tensor {
    pub array: Handle,
    footprint: Footprint,
}

impl DataTypeFunctions for Tensor {
    fn size(&self) -> usize {
        self.footprint.bytes()
    }
}

impl Tensor {
    pub fn new(ruby: &Ruby, array: impl Into<Handle>) -> Self {
        let (array, footprint) = (array.into(), Footprint::default());
        footprint.set(ruby, array.nbytes());
        Self { array, footprint }
    }

    /// For an array that shares the memory of another.
    pub fn view(array: Array) -> Self {
        Self { array: array.into(), footprint: Footprint::default() }
    }

    /// The collector learns of their memory all at once, and so runs once and not for each.
    pub fn many(ruby: &Ruby, arrays: Vec<Array>) -> Vec<Self> {
        let tensor = |array: Array| {
            let footprint = Footprint::default();
            footprint.note(ruby, array.nbytes());
            Self { array: array.into(), footprint }
        };
        arrays.into_iter().map(tensor).collect()
    }

    /// For an array whose bytes are part of `whole`, and from now are this tensor's.
    pub fn counted_by(whole: &Footprint, array: Array) -> Self {
        Self { footprint: whole.split_off(array.nbytes()), array: array.into() }
    }

    /// Runs a call that may have to copy the whole value, as when it lies on a device.
    pub fn run<T: Send>(
        &self,
        ruby: &Ruby,
        mut call: impl FnMut(&Array) -> tannin::Result<T> + Send,
    ) -> Result<T> {
        let array = &*self.array;
        vm::run(ruby, copying(array.nbytes()), move || call(array))
    }

    pub fn bytes(&self, ruby: &Ruby) -> Result<Bytes> {
        self.run(ruby, Array::bytes)
    }

    /// The present value, as a `Tensor` or a `Parameter`.
    fn snapshot(ruby: &Ruby, this: &Self, class: RClass) -> Result<Obj<Self>> {
        let array = vm::run(ruby, 0, || this.array.snapshot())?;
        Ok(ruby.obj_wrap_as(Self::new(ruby, array), class))
    }

    /// Another object for the same array, which then has a copy on `device`.
    fn moved(ruby: &Ruby, this: Obj<Self>, device: Value) -> Result<Obj<Self>> {
        let device = convert::text(device)?;
        let memory = vm::run(ruby, 0, || Device::named(&device))?.buffer_type;
        this.run(ruby, |array| array.copy_to(&memory))?;
        Ok(ruby.obj_wrap_as(Self::new(ruby, this.array.alias()), this.class()))
    }

    /// The values of all `tensors` at one moment, as objects of `class`.
    fn snapshot_all(ruby: &Ruby, tensors: RArray, class: RClass) -> Result<RArray> {
        let _memory = tannin::Reservation::for_items(tensors.len(), "to read the tensors")?;
        let arrays = arrays(tensors)?;
        let arrays = Vec::from_iter(&arrays);
        let values = vm::run(ruby, vm::MIDDLING, || Array::snapshot_all(&arrays))?;
        let values = Self::many(ruby, values).into_iter();
        Ok(ruby.ary_from_iter(values.map(|value| ruby.obj_wrap_as(value, class))))
    }

    fn version(tensor: &Self) -> Result<u64> {
        Ok(tensor.array.version())
    }

    /// Overwrites all `parameters` at one moment.
    fn assign_all(ruby: &Ruby, parameters: RArray, values: RArray) -> Result<()> {
        let _memory = tannin::Reservation::for_items(values.len(), "to write the tensors")?;
        let (parameters, values) = (arrays(parameters)?, arrays(values)?);
        let pairs = Vec::from_iter(parameters.iter().zip(&values));
        let bytes = values.iter().map(Array::nbytes).sum();
        vm::run(ruby, copying(bytes), || Array::assign_all(&pairs))
    }

    fn flat_nonzero(ruby: &Ruby, this: &Self) -> Result<Self> {
        let work = number::work(&this.array.shape());
        Ok(Self::new(ruby, vm::run(ruby, work, || this.array.flat_nonzero())?))
    }

    /// A vector of the values at some row-major indices. A packed weight is not unpacked for it.
    fn take(ruby: &Ruby, this: &Self, indices: Vec<usize>) -> Result<Self> {
        let (dtype, count) = (this.array.dtype(), indices.len());
        let (len, size) = (dtype.block_len(), dtype.block_bytes());
        let mut bytes = convert::zeroed(count * size)?;
        let taken = this.run(ruby, |array| {
            for (index, block) in indices.iter().zip(bytes.chunks_mut(size)) {
                array.get_bytes(index / len * size, block)?;
            }
            let blocks = Array::from_bytes(dtype, &[count * len], &bytes)?;
            if !dtype.is_quantized() {
                return Ok(blocks);
            }
            let values = Vec::from_iter(blocks.bytes()?.numbers());
            Array::from_fn(&[count], |i| values[i * len + indices[i] % len] as f32)
        })?;
        Ok(Self::new(ruby, taken))
    }

    fn assign(ruby: &Ruby, this: &Self, value: &Self) -> Result<()> {
        this.run(ruby, |array| array.assign(&value.array))
    }

    fn is_close(ruby: &Ruby, this: &Self, other: &Self, rtol: Value, atol: Value) -> Result<bool> {
        let (relative, absolute) = (f64::read("rtol", rtol)?, f64::read("atol", atol)?);
        let work = number::work(&this.array.shape());
        vm::run(ruby, work, || this.array.is_close(&other.array, relative, absolute))
    }

    fn shape(&self) -> Vec<usize> {
        self.array.shape().to_vec()
    }

    fn strides(&self) -> Result<Vec<isize>> {
        Ok(number::strides(&self.array.shape(), number::size(self.array.dtype())?))
    }

    fn dtype(ruby: &Ruby, this: &Self) -> Symbol {
        ruby.to_symbol(this.array.dtype().name())
    }

    fn nbytes(&self) -> usize {
        self.array.nbytes()
    }

    fn tobytes(ruby: &Ruby, this: &Self) -> Result<RString> {
        guard(|| convert::string_meanwhile(ruby, &this.bytes(ruby)?))
    }

    fn to_a(ruby: &Ruby, this: &Self) -> Result<Value> {
        let (shape, dtype) = (this.array.shape(), this.array.dtype());
        if dtype.is_quantized() {
            let expand = || number::converted(&this.array, tannin::DType::F32);
            let floats = vm::run(ruby, number::work(&shape), expand)?;
            return guard(|| nested::arrays(floats.dtype(), &shape, &floats.bytes()?));
        }
        let shape = if shape.is_empty() { &[1] } else { &*shape };
        guard(|| nested::arrays(dtype, shape, &this.bytes(ruby)?))
    }

    fn free(ruby: &Ruby, this: &Self) -> Result<()> {
        this.array.free()?;
        this.footprint.set(ruby, 0);
        Ok(())
    }

    fn is_freed(&self) -> bool {
        self.array.is_freed()
    }
}

pub fn arrays(tensors: RArray) -> Result<Vec<Array>> {
    tensors.into_iter().map(|tensor| Ok(<&Tensor>::try_convert(tensor)?.array.clone())).collect()
}

pub fn define(
    ruby: &Ruby,
    tannin: RModule,
    native: RModule,
) -> std::result::Result<(), magnus::Error> {
    native.define_singleton_method("snapshot", function!(Tensor::snapshot, 2))?;
    native.define_singleton_method("moved", function!(Tensor::moved, 2))?;
    native.define_singleton_method("version", function!(Tensor::version, 1))?;
    native.define_singleton_method("snapshot_all", function!(Tensor::snapshot_all, 2))?;
    native.define_singleton_method("assign_all", function!(Tensor::assign_all, 2))?;
    native.define_singleton_method("flat_nonzero", function!(Tensor::flat_nonzero, 1))?;
    native.define_singleton_method("take", function!(Tensor::take, 2))?;
    native.define_singleton_method("assign", function!(Tensor::assign, 2))?;
    native.define_singleton_method("close?", function!(Tensor::is_close, 4))?;

    let class = define_class::<Tensor>(ruby, tannin, "Tensor")?;
    class.define_method("shape", method!(Tensor::shape, 0))?;
    class.define_method("strides", method!(Tensor::strides, 0))?;
    class.define_method("dtype", method!(Tensor::dtype, 0))?;
    class.define_method("nbytes", method!(Tensor::nbytes, 0))?;
    class.define_method("tobytes", method!(Tensor::tobytes, 0))?;
    class.define_method("to_a", method!(Tensor::to_a, 0))?;
    class.define_method("free", method!(Tensor::free, 0))?;
    class.define_method("freed?", method!(Tensor::is_freed, 0))
}
