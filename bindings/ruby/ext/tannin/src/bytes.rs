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

/// The object owns the loan, so the collector ends one whose block never does, as in a Fiber that
/// is dropped.
#[derive(TypedData)]
#[magnus(class = "Tannin::Bytes", free_immediately, wb_protected)]
pub struct Lent(RefCell<Loan>);

impl DataTypeFunctions for Lent {}

enum Loan {
    Read(Bytes),
    Write(BytesMut),
    Ended,
}

impl Loan {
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

impl Lent {
    /// Yields the bytes. Nothing that Ruby can raise comes between the block and the loan's end.
    fn lend(ruby: &Ruby, tensor: &Tensor, writable: bool) -> Result<Value> {
        let loan = match writable {
            true => Loan::Write(tensor.run(ruby, Array::bytes_mut)?),
            false => Loan::Read(tensor.bytes(ruby)?),
        };
        let lent = ruby.obj_wrap(Self(loan.into()));
        let outcome = ruby.yield_value(lent);
        lent.0.replace(Loan::Ended);
        Ok(outcome?)
    }

    /// The bytes, if they can safely outlive the block.
    pub fn shared(&self) -> Option<Bytes> {
        match &*self.0.borrow() {
            Loan::Read(bytes) => Some(bytes.clone()),
            Loan::Write(_) | Loan::Ended => None,
        }
    }

    fn len(&self) -> Result<usize> {
        Ok(self.0.borrow().bytes()?.len())
    }

    fn address(&self) -> Result<usize> {
        match &mut *self.0.borrow_mut() {
            Loan::Write(bytes) => Ok(bytes.as_mut_ptr().expose_provenance()),
            loan => Ok(loan.bytes()?.as_ptr().expose_provenance()),
        }
    }

    fn is_writable(&self) -> bool {
        matches!(*self.0.borrow(), Loan::Write(_))
    }

    // A refused argument is described by Ruby code, so the loan is borrowed only after that.
    fn get(ruby: &Ruby, this: &Self, offset: Value, size: Option<Value>) -> Result<RString> {
        let offset = convert::count("offset", offset)?;
        let size = size.map(|size| convert::count("size", size)).transpose()?;
        guard(|| {
            let loan = this.0.borrow();
            let rest = loan.bytes()?.len().saturating_sub(offset);
            convert::string(ruby, &loan.bytes()?[loan.range(offset, size.unwrap_or(rest))?])
        })
    }

    fn set(&self, data: Value, offset: Value) -> Result<()> {
        let offset = convert::count("offset", offset)?;
        let size = convert::with_bytes(data, |data| Ok(data.len()))?;
        guard(|| {
            let mut loan = self.0.borrow_mut();
            let range = loan.range(offset, size)?;
            let target = &mut loan.bytes_mut()?[range];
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
    native.define_singleton_method("lend_bytes", function!(Lent::lend, 2))?;
    native.define_singleton_method("bytes_get", function!(Lent::get, 3))?;
    native.define_singleton_method("bytes_set", function!(Lent::set, 3))?;

    let class = define_class::<Lent>(ruby, tannin, "Bytes")?;
    class.define_method("size", method!(Lent::len, 0))?;
    class.define_method("address", method!(Lent::address, 0))?;
    class.define_method("writable?", method!(Lent::is_writable, 0))
}
