//! Reading other libraries' views.

use std::ffi::{CStr, c_int};
use std::{mem, slice};

use magnus::prelude::*;
use magnus::rb_sys::{AsRawValue, protect};
use magnus::{Ruby, Value};
use rb_sys::ruby_memory_view_flags::{
    RUBY_MEMORY_VIEW_FORMAT as FORMAT, RUBY_MEMORY_VIEW_SIMPLE as SIMPLE,
    RUBY_MEMORY_VIEW_STRIDES as STRIDES,
};
use rb_sys::{Qfalse, Qtrue, VALUE, rb_memory_view_t};
use tannin::{Array, ErrorKind, Shape};

use crate::error::{Result, refuse};
use crate::packed::{Items, Target, parse_format};

pub fn is_offered(ruby: &Ruby, object: Value) -> Result<bool> {
    // Ruby's search for an exporter runs off the top of the hierarchy for a BasicObject.
    Ok(object.is_kind_of(ruby.class_object())
        // SAFETY: the object is alive.
        && ask(|| unsafe { rb_sys::rb_memory_view_available_p(object.as_raw()) })?)
}

/// Calls an exporter, which may raise.
fn ask(question: impl FnOnce() -> bool) -> Result<bool> {
    Ok(protect(|| if question() { Qtrue } else { Qfalse } as VALUE)? == Qtrue as VALUE)
}

/// Another library's view, which is released when dropped.
struct Borrowed(Box<rb_memory_view_t>);

impl Borrowed {
    fn new(object: Value) -> Result<Self> {
        // Some exporters answer only the simplest request.
        for flags in [FORMAT as c_int | STRIDES as c_int, SIMPLE as c_int] {
            // SAFETY: it is a C structure, for which zeros mean that nothing is set.
            let mut view = Box::new(unsafe { mem::zeroed() });
            // SAFETY: the object is alive, and the view is ours to fill.
            if ask(|| unsafe {
                rb_sys::rb_memory_view_get(object.as_raw(), &raw mut *view, flags)
            })? {
                return Ok(Self(view));
            }
        }
        refuse(ErrorKind::Argument, "the data refused to give a MemoryView; pass its to_a")
    }

    /// # Safety
    /// The range has to lie in the exporter's memory, and no Ruby code may run while it is in use.
    unsafe fn bytes(&self, start: isize, len: usize) -> &[u8] {
        // A view of nothing may have no address.
        if len == 0 {
            return &[];
        }
        // SAFETY: the caller's promise.
        unsafe { slice::from_raw_parts(self.0.data.byte_offset(start).cast(), len) }
    }

    fn per_axis(&self, numbers: *const rb_sys::ssize_t) -> Option<&[i64]> {
        let rank = usize::try_from(self.0.ndim).ok().filter(|_| !numbers.is_null())?;
        // SAFETY: a view's shape and strides have a number for each axis, and live as long as it.
        Some(unsafe { slice::from_raw_parts(numbers, rank) })
    }

    /// What the view says of its items, or nothing for plain bytes.
    fn items(&self) -> Result<Option<Items>> {
        let view = &*self.0;
        let has_no_gaps = self.per_axis(view.strides).is_none_or(|strides| strides == [1]);
        let directive = match view.format.is_null() {
            true if view.ndim == 1 && has_no_gaps => return Ok(None),
            true => "C".into(),
            // SAFETY: a format is a C string, which lives as long as its view.
            false => unsafe { CStr::from_ptr(view.format) }.to_string_lossy(),
        };
        let format = parse_format(&directive)?;
        let vector = [view.byte_size / format.size as i64];
        let shape = match (self.per_axis(view.shape), view.ndim) {
            (Some(lengths), _) => Shape::from_signed(lengths)?,
            (None, 0) => Shape::new(&[])?,
            (None, 1) => Shape::from_signed(&vector)?,
            (None, _) => return unreadable("it has no shape"),
        };
        let mut items = Items::contiguous(format, shape);
        if let Some(strides) = self.per_axis(view.strides) {
            items.strides = strides.iter().map(|&stride| stride as isize).collect();
        }
        if !view.sub_offsets.is_null() {
            unreadable("it is made of pointers to rows")
        } else if view.item_size != format.size as i64 {
            unreadable("its item size is not that of its format")
        } else if items.is_contiguous() && items.extent().end > view.byte_size as isize {
            unreadable("it is smaller than its shape")
        } else {
            Ok(Some(items))
        }
    }
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        // SAFETY: the view was granted, and this is its one release.
        let _ = ask(|| unsafe { rb_sys::rb_memory_view_release(&raw mut *self.0) });
    }
}

fn unreadable<T>(reason: &str) -> Result<T> {
    refuse(
        ErrorKind::Argument,
        format!("cannot read the data's MemoryView: {reason}; pass its to_a"),
    )
}

/// Copies what `object` exports. It keeps the GVL, since another thread could change the memory.
pub fn import(object: Value, target: &Target) -> Result<Array> {
    let view = Borrowed::new(object)?;
    match (view.items()?, usize::try_from(view.0.byte_size)) {
        (Some(items), _) => {
            let extent = items.extent();
            // SAFETY: the exporter vouches for its items, and reading them runs no Ruby code.
            Ok(items.read(unsafe { view.bytes(extent.start, extent.len()) }, target)?)
        }
        // SAFETY: likewise.
        (None, Ok(size)) => Ok(target.filled_with(unsafe { view.bytes(0, size) })?),
        (None, Err(_)) => unreadable("its size is negative"),
    }
}
