//! The caller's pointers, checked as far as a pointer can be.

use std::borrow::Cow;
use std::ffi::{CStr, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::NonNull;

use arrayvec::ArrayVec;

use crate::error::{Result, ensure, error};
use crate::tensor::{MAX_RANK, Shape};

/// `len` values from `pointer`, which may be anything if `len` is 0.
pub fn region<T>(name: &str, pointer: *const T, len: usize) -> Result<NonNull<[T]>> {
    let start = if len == 0 { Some(NonNull::dangling()) } else { NonNull::new(pointer.cast_mut()) };
    let start = start.ok_or_else(|| error!(Argument, "{name} is NULL"))?;
    ensure!(start.is_aligned(), Argument, "{name} is not aligned for its type");
    ensure!(
        len <= isize::MAX as usize / size_of::<T>(),
        Argument,
        "{name} cannot have a length of {len}"
    );
    Ok(NonNull::slice_from_raw_parts(start, len))
}

/// # Safety
/// Unless it is NULL or `len` is 0, `pointer` must point to `len` values that outlive the call.
pub unsafe fn slice<'a, T>(name: &str, pointer: *const T, len: usize) -> Result<&'a [T]> {
    // SAFETY: the checks, and the caller's promise.
    Ok(unsafe { region(name, pointer, len)?.as_ref() })
}

/// # Safety
/// As for [`slice()`], and nothing else may use the values during the call.
pub unsafe fn slice_mut<'a, T>(name: &str, pointer: *mut T, len: usize) -> Result<&'a mut [T]> {
    // SAFETY: the checks, and the caller's promise.
    Ok(unsafe { region(name, pointer, len)?.as_mut() })
}

/// # Safety
/// Unless it is NULL, `pointer` must point to a NUL-terminated string.
pub unsafe fn bytes<'a>(name: &str, pointer: *const c_char) -> Result<&'a [u8]> {
    region(name, pointer, 1)?;
    // SAFETY: the check, and the caller's promise.
    Ok(unsafe { CStr::from_ptr(pointer) }.to_bytes())
}

/// # Safety
/// As for [`bytes()`].
pub unsafe fn text<'a>(name: &str, pointer: *const c_char) -> Result<Cow<'a, str>> {
    // SAFETY: the caller's promise.
    unsafe { bytes(name, pointer) }.map(String::from_utf8_lossy)
}

/// # Safety
/// As for [`bytes()`].
pub unsafe fn path<'a>(pointer: *const c_char) -> Result<&'a Path> {
    // SAFETY: the caller's promise.
    unsafe { bytes("path", pointer) }.map(|bytes| OsStr::from_bytes(bytes).as_ref())
}

/// Text that is refused, and not mended, unless it is UTF-8.
///
/// # Safety
/// As for [`bytes()`].
pub unsafe fn exact_text<'a>(name: &str, pointer: *const c_char) -> Result<&'a str> {
    // SAFETY: the caller's promise.
    str::from_utf8(unsafe { bytes(name, pointer) }?)
        .map_err(|_| error!(Argument, "{name} is not UTF-8; convert it"))
}

/// # Safety
/// `text` must be a C string, or NULL.
#[cfg(feature = "models")]
pub unsafe fn optional_text<'a>(name: &str, text: *const c_char) -> Result<Option<&'a str>> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| unsafe { exact_text(name, text) }).transpose()
}

/// # Safety
/// `all` must point to `count` C strings.
#[cfg(feature = "models")]
pub unsafe fn texts<'a>(
    name: &str,
    all: *const *const c_char,
    count: usize,
) -> Result<Vec<&'a str>> {
    // SAFETY: the caller's promise.
    let all = unsafe { slice(name, all, count) }?;
    let mut texts = crate::fallible::with_capacity(count)?;
    for (index, &text) in all.iter().enumerate() {
        // SAFETY: the caller's promise.
        let text = unsafe { exact_text(name, text) };
        texts.push(text.map_err(|error| error.within(format_args!("text {index}")))?);
    }
    Ok(texts)
}

/// # Safety
/// As for [`slice()`]. Nothing is read if the rank is too high.
pub unsafe fn shape(lengths: *const i64, rank: usize) -> Result<Shape> {
    Shape::check_rank(rank)?;
    // SAFETY: the caller's promise.
    Shape::from_signed(unsafe { slice("shape", lengths, rank) }?)
}

/// A list of axes, or of lengths that may be negative.
///
/// # Safety
/// As for [`shape()`].
pub unsafe fn per_axis<T: Copy + Into<i64>>(
    name: &str,
    values: *const T,
    count: usize,
) -> Result<ArrayVec<isize, MAX_RANK>> {
    Shape::check_rank(count)?;
    // SAFETY: the caller's promise.
    Ok(unsafe { slice(name, values, count) }?.iter().map(|&value| value.into() as isize).collect())
}

/// A function that has to be given.
pub fn callback<F>(name: &str, function: Option<F>) -> Result<F> {
    function.ok_or_else(|| error!(Argument, "{name} is NULL; give a function"))
}

/// Stores a result that the caller may not want.
///
/// # Safety
/// Unless it is NULL, `pointer` must have room for a value.
pub unsafe fn give<T>(pointer: *mut T, value: T) {
    if !pointer.is_null() {
        // SAFETY: the check, and the caller's promise.
        unsafe { pointer.write_unaligned(value) }
    }
}

/// Stores the lengths of `shape`, and returns its rank.
///
/// # Safety
/// As for [`slice_mut()`].
pub unsafe fn give_shape(shape: Shape, pointer: *mut i64, capacity: usize) -> Result<c_int> {
    let rank = shape.len();
    ensure!(rank <= capacity, Argument, "shape {shape} needs a capacity of {rank}, not {capacity}");
    // SAFETY: the caller has room for `capacity` lengths.
    let lengths = unsafe { slice_mut("shape", pointer, rank) }?;
    (lengths.iter_mut().zip(&*shape)).for_each(|(to, &length)| *to = length as i64);
    Ok(rank as c_int)
}

/// Stores as much of `text` as fits, in whole characters and with a NUL, and returns its length.
///
/// # Safety
/// As for [`slice_mut()`].
pub unsafe fn give_text(text: &str, pointer: *mut c_char, capacity: usize) -> Result<i64> {
    if let Some(room) = capacity.checked_sub(1) {
        let kept = &text.as_bytes()[..text.floor_char_boundary(room)];
        // SAFETY: the caller has room for `capacity` bytes, which is at least this many.
        let bytes = unsafe { slice_mut("text", pointer.cast::<u8>(), kept.len() + 1) }?;
        bytes[..kept.len()].copy_from_slice(kept);
        bytes[kept.len()] = 0;
    }
    Ok(text.len() as i64)
}
