//! Files of tensors: `Native::TensorFile`, and saving.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use magnus::prelude::*;
use magnus::{IntoValue, RArray, RModule, RString, Ruby, Symbol, Value};
use tannin::{Array, Format, Metadata, SaveOptions, TensorFile, TensorInfo};

use crate::entry::{define_class, function, method};
use crate::error::Result;
use crate::tensor::Tensor;
use crate::vm::Footprint;
use crate::{convert, metadata, vm};

#[magnus::wrap(class = "Tannin::Native::TensorFile", free_immediately)]
struct File(TensorFile, Footprint);

pub fn path(value: Value) -> Result<PathBuf> {
    convert::with_bytes(value, |bytes| Ok(OsStr::from_bytes(bytes).into()))
}

/// About what the Ruby objects for one tensor take.
const PER_TENSOR: usize = 1 << 10;

/// Comes before making many Ruby objects. Ruby ends the process if its heap cannot grow.
fn check_room(bytes: usize) -> Result<()> {
    Ok(Metadata::reserve::<u8>(bytes).map(drop)?)
}

impl File {
    fn open(ruby: &Ruby, value: Value) -> Result<Self> {
        let path = path(value)?;
        let file = Self(vm::interruptibly(ruby, || TensorFile::open(path))?, Footprint::default());
        // A vocabulary takes megabytes.
        file.1.set(ruby, file.0.metadata().iter().map(|entry| metadata::size(&entry.1)).sum());
        check_room(file.count() * PER_TENSOR).map(|()| file)
    }

    fn format(ruby: &Ruby, this: &Self) -> Symbol {
        ruby.to_symbol(this.0.format().name())
    }

    fn count(&self) -> usize {
        self.0.tensors().len()
    }

    /// A tensor's name, its shape, the type that it is read as, and the stored type.
    fn info(ruby: &Ruby, this: &Self, index: usize) -> Value {
        let info = &this.0.tensors()[index];
        let dtype = info.dtype().map(|dtype| ruby.to_symbol(dtype.name()));
        let shape = ruby.ary_from_iter(info.shape().iter().copied());
        (info.name(), shape, dtype, info.stored_type()).into_value_with(ruby)
    }

    /// The tensors from `first`, or `most` of them, none of which has been read yet.
    fn tensors(ruby: &Ruby, this: &Self, first: usize, most: usize) -> Result<RArray> {
        check_room((this.count() - first) * PER_TENSOR)?;
        let arrays = this.0.tensors()[first..].iter().take(most).map(TensorInfo::deferred);
        Ok(ruby.ary_from_iter(Tensor::many(ruby, arrays.collect::<tannin::Result<_>>()?)))
    }

    fn metadata(ruby: &Ruby, this: &Self) -> Result<RArray> {
        this.export(ruby, metadata::to_ruby)
    }

    fn metadata_types(ruby: &Ruby, this: &Self) -> Result<RArray> {
        this.export(ruby, metadata::type_of)
    }

    fn export(&self, ruby: &Ruby, convert: metadata::Convert) -> Result<RArray> {
        check_room(4 * self.1.bytes())?;
        metadata::export(ruby, self.0.metadata(), convert)
    }
}

fn read_ahead(ruby: &Ruby) -> Result<()> {
    vm::interruptibly(ruby, TensorInfo::read_ahead)
}

/// Takes pairs of a name and a tensor, and triples of a key, a value and its type or nil.
fn save(ruby: &Ruby, to: Value, tensors: RArray, entries: RArray, format: Value) -> Result<()> {
    let format: Option<Format> =
        if format.is_nil() { None } else { Some(convert::text(format)?.parse()?) };
    let options = SaveOptions::default().format(format);
    let options = options.with_metadata(metadata::import(ruby, entries)?);
    SaveOptions::check_count(tensors.len())?;
    let mut owned: Vec<(String, Array)> = Vec::new();
    for pair in tensors {
        ruby.thread_check_ints()?;
        let (name, tensor) = <(RString, &Tensor)>::try_convert(pair)?;
        owned.push((metadata::name(name)?, tensor.array.clone()));
    }
    let named: Vec<_> = owned.iter().map(|(name, array)| (name.as_str(), array)).collect();
    let path = path(to)?;
    vm::interruptibly(ruby, || tannin::save(path, &named, &options))
}

pub fn define(ruby: &Ruby, native: RModule) -> std::result::Result<(), magnus::Error> {
    native.define_singleton_method("save", function!(save, 4))?;
    let class = define_class::<File>(ruby, native, "TensorFile")?;
    class.define_singleton_method("open", function!(File::open, 1))?;
    class.define_method("format", method!(File::format, 0))?;
    class.define_singleton_method("read_ahead?", function!(TensorInfo::can_read_ahead, 0))?;
    class.define_singleton_method("read_ahead", function!(read_ahead, 0))?;
    class.define_method("count", method!(File::count, 0))?;
    class.define_method("info", method!(File::info, 1))?;
    class.define_method("tensors", method!(File::tensors, 2))?;
    class.define_method("metadata", method!(File::metadata, 0))?;
    class.define_method("metadata_types", method!(File::metadata_types, 0))
}
