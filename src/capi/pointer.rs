//! The caller's pointers, checked as far as a pointer can be.

use std::borrow::Cow;
use std::ffi::{CStr, c_char};
use std::slice;

use crate::error::{Result, ensure};
use crate::tensor::Shape;

fn check<T>(name: &str, pointer: *const T, len: usize) -> Result<()> {
    ensure!(!pointer.is_null(), Argument, "{name} is NULL");
    ensure!(pointer.is_aligned(), Argument, "{name} is not aligned for its type");
    ensure!(
        len <= isize::MAX as usize / size_of::<T>(),
        Argument,
        "{name} cannot have a length of {len}"
    );
    Ok(())
}

/// # Safety
/// Unless it is NULL or `len` is 0, `pointer` must point to `len` values that outlive the call.
pub unsafe fn slice<'a, T>(name: &str, pointer: *const T, len: usize) -> Result<&'a [T]> {
    if len == 0 {
        return Ok(&[]);
    }
    check(name, pointer, len)?;
    // SAFETY: the checks, and the caller's promise.
    Ok(unsafe { slice::from_raw_parts(pointer, len) })
}

/// # Safety
/// As for [`slice()`], and nothing else may use the values during the call.
pub unsafe fn slice_mut<'a, T>(name: &str, pointer: *mut T, len: usize) -> Result<&'a mut [T]> {
    if len == 0 {
        return Ok(&mut []);
    }
    check(name, pointer, len)?;
    // SAFETY: the checks, and the caller's promise.
    Ok(unsafe { slice::from_raw_parts_mut(pointer, len) })
}

/// # Safety
/// Unless it is NULL, `pointer` must point to a NUL-terminated string.
pub unsafe fn text<'a>(name: &str, pointer: *const c_char) -> Result<Cow<'a, str>> {
    check(name, pointer, 1)?;
    // SAFETY: the check, and the caller's promise.
    Ok(unsafe { CStr::from_ptr(pointer) }.to_string_lossy())
}

/// # Safety
/// As for [`slice()`]. Nothing is read if the rank is too high.
pub unsafe fn shape(lengths: *const i64, rank: usize) -> Result<Shape> {
    Shape::check_rank(rank)?;
    // SAFETY: the caller's promise.
    Shape::from_signed(unsafe { slice("shape", lengths, rank) }?)
}
