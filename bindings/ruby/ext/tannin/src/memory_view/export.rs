//! Read-only views of tensors, and of their lent bytes.

use std::ffi::{CStr, c_int};
use std::{mem, ptr};

use magnus::prelude::*;
use magnus::rb_sys::{FromRawValue, resume_error};
use magnus::{Ruby, Value};
use rb_sys::ruby_memory_view_flags::{
    RUBY_MEMORY_VIEW_ANY_CONTIGUOUS as ANY_CONTIGUOUS,
    RUBY_MEMORY_VIEW_COLUMN_MAJOR as COLUMN_MAJOR, RUBY_MEMORY_VIEW_WRITABLE as WRITABLE,
};
use rb_sys::{VALUE, rb_memory_view_entry_t, rb_memory_view_t};
use tannin::{Array, Bytes, DType};

use crate::bytes::RubyBytes;
use crate::error::{Failure, Result, guard};
use crate::number;
use crate::tensor::Tensor;

/// What a view of ours points into. It owns the bytes, so nothing that happens to the tensor
/// changes them.
struct Export {
    bytes: Bytes,
    /// None for plain bytes.
    format: Option<&'static CStr>,
    item_size: usize,
    shape: Vec<isize>,
    strides: Vec<isize>,
}

impl Export {
    fn new(bytes: Bytes, format: Option<&'static CStr>, item_size: usize, shape: &[usize]) -> Self {
        let strides = number::strides(shape, item_size);
        let shape = shape.iter().map(|&len| len as isize).collect();
        Self { bytes, format, item_size, shape, strides }
    }

    fn of(ruby: &Ruby, object: Value) -> Result<Option<Self>> {
        let Ok(tensor) = <&Tensor>::try_convert(object) else {
            let bytes = <&RubyBytes>::try_convert(object)?.shared();
            return Ok(bytes.map(|bytes| Self::new(bytes.clone(), None, 1, &[bytes.len()])));
        };
        let Some(format) = directive(&tensor.array) else { return Ok(None) };
        let size = number::size(tensor.array.dtype())?;
        Ok(Some(Self::new(tensor.bytes(ruby)?, Some(format), size, &tensor.array.shape())))
    }

    fn satisfies(&self, flags: c_int) -> bool {
        let by_columns = flags & ANY_CONTIGUOUS as c_int == COLUMN_MAJOR as c_int;
        let has_one_order = self.shape.iter().filter(|&&len| len > 1).count() <= 1;
        flags & WRITABLE as c_int == 0 && (!by_columns || has_one_order)
    }

    fn into_view(self: Box<Self>, object: VALUE) -> rb_memory_view_t {
        rb_memory_view_t {
            obj: object,
            data: self.bytes.as_ptr().cast_mut().cast(),
            byte_size: self.bytes.len() as _,
            readonly: true,
            format: self.format.map_or(ptr::null(), CStr::as_ptr),
            item_size: self.item_size as _,
            ndim: self.shape.len() as _,
            shape: self.shape.as_ptr().cast(),
            strides: self.strides.as_ptr().cast(),
            private_data: Box::into_raw(self).cast(),
            // SAFETY: it is a C structure, for which zeros mean that nothing is set.
            ..unsafe { mem::zeroed() }
        }
    }
}

/// The protocol has no format for 16-bit floats, bools or blocks.
fn directive(array: &Array) -> Option<&'static CStr> {
    match array.dtype() {
        DType::F32 => Some(c"f"),
        DType::I32 => Some(c"l"),
        _ => None,
    }
}

unsafe extern "C" fn get(object: VALUE, view: *mut rb_memory_view_t, flags: c_int) -> bool {
    // SAFETY: Ruby calls this with the GVL, a live object, and a view to fill. Nothing here is left
    // to drop when an exception, such as Ctrl-C's during a wait, goes on its way.
    unsafe {
        let interruption =
            match guard(|| Export::of(&Ruby::get_unchecked(), Value::from_raw(object))) {
                Ok(Some(export)) if export.satisfies(flags) => {
                    view.write(Box::new(export).into_view(object));
                    return true;
                }
                Ok(_) | Err(Failure::Core(_)) => return false,
                Err(Failure::Ruby(exception)) => exception,
            };
        resume_error(interruption)
    }
}

unsafe extern "C" fn release(_: VALUE, view: *mut rb_memory_view_t) -> bool {
    // SAFETY: `get` filled this view, and a second release finds the null that the first leaves.
    unsafe {
        let export = mem::replace(&mut (*view).private_data, ptr::null_mut()).cast::<Export>();
        drop((!export.is_null()).then(|| Box::from_raw(export)));
    }
    true
}

unsafe extern "C" fn is_available(object: VALUE) -> bool {
    // SAFETY: Ruby passes a live object.
    let object = unsafe { Value::from_raw(object) };
    match <&Tensor>::try_convert(object) {
        Ok(Tensor { array, .. }) => directive(array).is_some() && !array.is_freed(),
        Err(_) => <&RubyBytes>::try_convert(object).is_ok_and(|lent| lent.shared().is_some()),
    }
}

pub static ENTRY: rb_memory_view_entry_t = rb_memory_view_entry_t {
    get_func: Some(get),
    release_func: Some(release),
    available_p_func: Some(is_available),
};
