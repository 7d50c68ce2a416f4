//! `Tannin::Bytes`: a tensor's own memory, for the length of a block.

use std::cell::RefCell;
use std::ops::Range;

use magnus::prelude::*;
use magnus::{DataTypeFunctions, RModule, RString, Ruby, TypedData, Value};
use tannin::{Array, Bytes, BytesMut, ErrorKind};

use crate::convert;
use crate::entry::{define_class, function, method};
use crate::error::{Result, guard, refuse};
use crate::tensor::Tensor;

/// The object owns the access, so the collector ends one whose block never does, as in a Fiber that
/// is dropped.
#[derive(TypedData)]
#[magnus(class = "Tannin::Bytes", free_immediately, wb_protected)]
pub struct RubyBytes(RefCell<Access>);

impl DataTypeFunctions for RubyBytes {}

enum Access {
    Read(Bytes),
    Write(BytesMut),
    Ended,
}

impl Access {
    fn bytes(&self) -> Result<&[u8]> {
        match self {
            Self::Read(bytes) => Ok(bytes),
            Self::Write(bytes) => Ok(bytes),
            Self::Ended => ended(),
        }
    }

    fn bytes_mut(&mut self) -> Result<&mut [u8]> {
        match self {
            Self::Read(_) => refuse(
                ErrorKind::State,
                "these bytes are read-only; use with_writable_bytes on a Tannin.parameter",
            ),
            Self::Write(bytes) => Ok(bytes),
            Self::Ended => ended(),
        }
    }

    fn range(&self, offset: usize, size: usize) -> Result<Range<usize>> {
        let len = self.bytes()?.len();
        match offset.checked_add(size).filter(|&end| end <= len) {
            Some(end) => Ok(offset..end),
            None => refuse(
                ErrorKind::Argument,
                format!("{size} bytes from offset {offset} do not fit in the {len} that there are"),
            ),
        }
    }
}

fn ended<T>() -> Result<T> {
    refuse(ErrorKind::Handle, "these bytes were lent to a block that has ended; use them inside it")
}

impl RubyBytes {
    /// Yields the bytes. Nothing that Ruby can raise comes between the block and the access's end.
    fn lend(ruby: &Ruby, tensor: &Tensor, writable: bool) -> Result<Value> {
        let access = match writable {
            true => Access::Write(tensor.run(ruby, Array::bytes_mut)?),
            false => Access::Read(tensor.bytes(ruby)?),
        };
        let lent = ruby.obj_wrap(Self(access.into()));
        let outcome = ruby.yield_value(lent);
        lent.0.replace(Access::Ended);
        Ok(outcome?)
    }

    /// The bytes, if they can safely outlive the block.
    pub fn shared(&self) -> Option<Bytes> {
        match &*self.0.borrow() {
            Access::Read(bytes) => Some(bytes.clone()),
            Access::Write(_) | Access::Ended => None,
        }
    }

    fn len(&self) -> Result<usize> {
        Ok(self.0.borrow().bytes()?.len())
    }

    fn address(&self) -> Result<usize> {
        match &mut *self.0.borrow_mut() {
            Access::Write(bytes) => Ok(bytes.as_mut_ptr().expose_provenance()),
            access => Ok(access.bytes()?.as_ptr().expose_provenance()),
        }
    }

    fn is_writable(&self) -> bool {
        matches!(*self.0.borrow(), Access::Write(_))
    }

    // A refused argument is described by Ruby code, so the access is borrowed only after that.
    fn get(ruby: &Ruby, this: &Self, offset: Value, size: Option<Value>) -> Result<RString> {
        let offset = convert::count("offset", offset)?;
        let size = size.map(|size| convert::count("size", size)).transpose()?;
        guard(|| {
            let access = this.0.borrow();
            let rest = access.bytes()?.len().saturating_sub(offset);
            convert::string(ruby, &access.bytes()?[access.range(offset, size.unwrap_or(rest))?])
        })
    }

    fn set(&self, data: Value, offset: Value) -> Result<()> {
        let offset = convert::count("offset", offset)?;
        let size = convert::with_bytes(data, |data| Ok(data.len()))?;
        guard(|| {
            let mut access = self.0.borrow_mut();
            let range = access.range(offset, size)?;
            let target = &mut access.bytes_mut()?[range];
            convert::with_bytes(data, |data| {
                target.copy_from_slice(data);
                Ok(())
            })
        })
    }
}

pub fn define(
    ruby: &Ruby,
    tannin: RModule,
    native: RModule,
) -> std::result::Result<(), magnus::Error> {
    native.define_singleton_method("lend_bytes", function!(RubyBytes::lend, 2))?;
    native.define_singleton_method("bytes_get", function!(RubyBytes::get, 3))?;
    native.define_singleton_method("bytes_set", function!(RubyBytes::set, 3))?;

    let class = define_class::<RubyBytes>(ruby, tannin, "Bytes")?;
    class.define_method("size", method!(RubyBytes::len, 0))?;
    class.define_method("address", method!(RubyBytes::address, 0))?;
    class.define_method("writable?", method!(RubyBytes::is_writable, 0))
}
