//! `Tannin::Buffer`, and the kinds of memory.

use magnus::prelude::*;
use magnus::{DataTypeFunctions, RModule, RString, Ruby, Symbol, TypedData, Value};
use tannin::{BufferType, Device, ErrorKind};

use crate::entry::{define_class, function, method};
use crate::error::{Result, guard, refuse};
use crate::vm::{self, Footprint};
use crate::{borrow, convert};

#[derive(TypedData)]
#[magnus(class = "Tannin::Buffer", free_immediately, size, wb_protected)]
pub struct Buffer {
    buffer: tannin::Buffer,
    footprint: Footprint,
}

impl DataTypeFunctions for Buffer {
    fn size(&self) -> usize {
        self.footprint.bytes()
    }
}

impl Buffer {
    /// For new memory, which the collector has to hear of.
    pub fn allocated(ruby: &Ruby, buffer: tannin::Buffer) -> Self {
        let footprint = Footprint::default();
        footprint.set(ruby, buffer.size());
        Self { buffer, footprint }
    }

    pub fn counted_elsewhere(buffer: tannin::Buffer) -> Self {
        Self { buffer, footprint: Footprint::default() }
    }

    pub fn inside(value: Value) -> Result<tannin::Buffer> {
        <&Self>::try_convert(value).map(|this| this.buffer.clone()).or_else(|_| {
            let given = convert::describe(value);
            let message =
                format!("expected a Buffer, not {given}; use Buffer.new or Buffer.borrow");
            refuse(ErrorKind::Argument, message)
        })
    }

    fn allocate(ruby: &Ruby, size: Value, kind: Value) -> Result<Self> {
        let (size, kind) = (convert::count("size", size)?, buffer_type(kind)?);
        Ok(Self::allocated(ruby, vm::run(ruby, vm::copying(size), || kind.allocate(size))?))
    }

    fn borrow(ruby: &Ruby, string: Value) -> Result<Self> {
        guard(|| borrow::frozen_string(ruby, string)).map(Self::counted_elsewhere)
    }

    fn set(ruby: &Ruby, this: &Self, data: Value, offset: Value) -> Result<()> {
        let (offset, data) = (convert::count("offset", offset)?, convert::copied_bytes(data)?);
        vm::run(ruby, vm::copying(data.len()), || this.buffer.set_bytes(offset, &data))
    }

    fn get(ruby: &Ruby, this: &Self, offset: Value, size: Option<Value>) -> Result<RString> {
        let offset = convert::count("offset", offset)?;
        let rest = this.buffer.size().saturating_sub(offset);
        let mut data = convert::zeroed(size.map_or(Ok(rest), |n| convert::count("size", n))?)?;
        vm::run(ruby, vm::copying(data.len()), || this.buffer.get_bytes(offset, &mut data))?;
        convert::string_meanwhile(ruby, &data)
    }

    fn bytes(&self) -> usize {
        self.buffer.size()
    }

    fn kind(ruby: &Ruby, this: &Self) -> Symbol {
        ruby.to_symbol(this.buffer.buffer_type().name())
    }

    fn is_same(&self, other: Value) -> bool {
        <&Self>::try_convert(other).is_ok_and(|other| self.buffer == other.buffer)
    }
}

/// A kind of host memory by its name, or a device's own by the name of the device.
pub fn buffer_type(value: Value) -> Result<BufferType> {
    match &*convert::text(value)? {
        "host" => Ok(BufferType::host()),
        "pinned_host" => Ok(BufferType::pinned_host()),
        name => guard(|| {
            Device::named(name).map(|device| device.buffer_type).or_else(|error| {
                refuse(error.kind(), format!("type is :host, :pinned_host or a device: {error}"))
            })
        }),
    }
}

pub fn define(
    ruby: &Ruby,
    tannin: RModule,
    native: RModule,
) -> std::result::Result<(), magnus::Error> {
    borrow::define(ruby, native)?;
    native.define_singleton_method("allocate_buffer", function!(Buffer::allocate, 2))?;
    native.define_singleton_method("borrow_buffer", function!(Buffer::borrow, 1))?;
    native.define_singleton_method("buffer_set", function!(Buffer::set, 3))?;
    native.define_singleton_method("buffer_get", function!(Buffer::get, 3))?;

    let class = define_class::<Buffer>(ruby, tannin, "Buffer")?;
    class.define_method("size", method!(Buffer::bytes, 0))?;
    class.define_method("type", method!(Buffer::kind, 0))?;
    class.define_method("==", method!(Buffer::is_same, 1))
}
