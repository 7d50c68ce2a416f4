//! Arrays: values that belong to no session.

use std::ffi::{c_char, c_int, c_void};

use super::errors::{or_code, or_null, status};
use super::slots::Slots;
use super::{device, number, pointer, tnn_array};
use crate::backend::memory::Array;
use crate::error::{Result, ensure};
use crate::formats::{NumberFormat, NumberKind};
use crate::tensor::DType;

/// Sees the bytes of an array. The pointer lasts until it returns.
pub type tnn_read_callback =
    Option<unsafe extern "C" fn(context: *mut c_void, bytes: *const c_void, size: usize)>;

/// Sees the bytes of an array, and may change them. The pointer lasts until it returns.
pub type tnn_write_callback =
    Option<unsafe extern "C" fn(context: *mut c_void, bytes: *mut c_void, size: usize)>;

struct Named {
    array: Array,
    /// Whether the value ends with the handle.
    is_owned: bool,
}

static ARRAYS: Slots<Named> = Slots::new();

pub fn export(array: Array) -> Result<*mut tnn_array> {
    ARRAYS.insert(|| Ok(Named { array, is_owned: true }))
}

/// A handle to an array that something else owns.
pub fn lend(array: &Array) -> Result<*mut tnn_array> {
    ARRAYS.insert(|| Ok(Named { array: array.clone(), is_owned: false }))
}

/// A clone, so that threads use one handle side by side.
pub fn import(a: *mut tnn_array) -> Result<Array> {
    ARRAYS.with(a, |named, _| Ok(named.array.clone()))
}

/// Ends a handle, and its value unless that was lent.
pub fn free(a: *mut tnn_array) -> Result<()> {
    let owned = ARRAYS.with(a, |named, _| Ok(named.is_owned.then(|| named.array.clone())))?;
    ARRAYS.remove(a, |_| 1).map(|()| owned.iter().for_each(Array::free))
}

/// Makes an array of a copy of `size` bytes: all of its elements, in row-major order. `shape` holds
/// `rank` lengths, outermost first. The caller frees it with tnn_array_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_array_new(
    dtype: c_int,
    shape: *const i64,
    rank: usize,
    data: *const c_void,
    size: usize,
) -> *mut tnn_array {
    or_null(|| {
        // SAFETY: the caller passes `rank` lengths and `size` bytes.
        let (shape, data) =
            unsafe { (pointer::shape(shape, rank)?, pointer::slice("data", data.cast(), size)?) };
        export(Array::from_bytes(DType::from_code(dtype)?, &shape, data)?)
    })
}

/// Makes an array of `dtype` from `size` bytes of integers, such as an image's or a sound's. Each has
/// `bits` bits (8, 16, 32 or 64), in the machine's byte order, and is signed unless `is_signed` is 0.
/// One that the dtype cannot hold is an error. The caller frees it with tnn_array_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_array_from_integers(
    dtype: c_int,
    shape: *const i64,
    rank: usize,
    data: *const c_void,
    size: usize,
    bits: c_int,
    is_signed: c_int,
) -> *mut tnn_array {
    or_null(|| {
        // SAFETY: the caller passes `rank` lengths and `size` bytes.
        let (shape, data) =
            unsafe { (pointer::shape(shape, rank)?, pointer::slice("data", data.cast(), size)?) };
        ensure!(matches!(bits, 8 | 16 | 32 | 64), Argument, "bits is {bits}; give 8, 16, 32 or 64");
        let kind = if is_signed == 0 { NumberKind::Unsigned } else { NumberKind::Signed };
        let format = NumberFormat { kind, size: bits as usize / 8, big_endian: false };
        let (integers, read) = (data.chunks_exact(format.size), |bytes| format.decode(bytes));
        ensure!(
            integers.remainder().is_empty(),
            Shape,
            "{size} bytes are no whole number of {bits}-bit integers; check the size"
        );
        export(Array::from_numbers(DType::from_code(dtype)?, &shape, integers.map(read))?)
    })
}

/// tnn_array_new, with every element 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_array_zeros(
    dtype: c_int,
    shape: *const i64,
    rank: usize,
) -> *mut tnn_array {
    or_null(|| {
        // SAFETY: the caller passes `rank` lengths.
        let shape = unsafe { pointer::shape(shape, rank) }?;
        export(Array::zeros(DType::from_code(dtype)?, &shape)?)
    })
}

/// Makes another array with the present value of `a`. They share memory until one of them is
/// written. The caller frees it with tnn_array_free.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_array_snapshot(a: *mut tnn_array) -> *mut tnn_array {
    or_null(|| export(import(a)?.snapshot()?))
}

/// Releases every copy of an array now. Any later use is an error, also by a plan with a weight
/// that is bound to it, but a call that is using the value finishes. NULL is ignored, and a second
/// call is harmless.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_array_free(a: *mut tnn_array) {
    if !a.is_null() {
        status(|| free(a));
    }
}

/// An array's dtype, or a negative error code.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_array_dtype(a: *mut tnn_array) -> c_int {
    or_code(|| Ok(import(a)?.dtype().code()))
}

/// tnn_tensor_shape for an array.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_array_shape(
    a: *mut tnn_array,
    shape: *mut i64,
    capacity: usize,
) -> c_int {
    // SAFETY: the caller has room for `capacity` lengths.
    or_code(|| unsafe { pointer::give_shape(import(a)?.shape(), shape, capacity) })
}

/// The size of an array's elements in bytes, or a negative error code.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_array_nbytes(a: *mut tnn_array) -> i64 {
    or_code(|| Ok(import(a)?.nbytes() as i64))
}

/// Writes `size` bytes from byte `offset` of an array's row-major form. It waits for any plan that
/// is using the array.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_array_set(
    a: *mut tnn_array,
    data: *const c_void,
    offset: usize,
    size: usize,
) -> c_int {
    // SAFETY: the caller passes `size` bytes.
    status(|| import(a)?.set_bytes(offset, unsafe { pointer::slice("data", data.cast(), size) }?))
}

/// Reads `size` bytes from byte `offset` of an array's row-major form.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_array_get(
    a: *mut tnn_array,
    data: *mut c_void,
    offset: usize,
    size: usize,
) -> c_int {
    status(|| {
        // SAFETY: the caller has room for `size` bytes.
        import(a)?.get_bytes(offset, unsafe { pointer::slice_mut("data", data.cast(), size) }?)
    })
}

/// Overwrites `a` with a value of the same shape and dtype.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_array_assign(a: *mut tnn_array, value: *mut tnn_array) -> c_int {
    status(|| import(a)?.assign(&import(value)?))
}

/// Calls `read` with an array's bytes on the host, in row-major order and aligned for their type.
/// They are not copied, unless a plan has packed them. Whatever happens to the array meanwhile,
/// they stay as they were.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_array_with_bytes(
    a: *mut tnn_array,
    read: tnn_read_callback,
    context: *mut c_void,
) -> c_int {
    status(|| {
        let (read, bytes) = (pointer::callback("read", read)?, import(a)?.bytes()?);
        // SAFETY: the caller gave this callback and this context together.
        unsafe { read(context, bytes.as_ptr().cast(), bytes.len()) };
        Ok(())
    })
}

/// Calls `write` with those bytes, to change them where they lie. Until it returns, other threads'
/// uses of the value wait and this thread's fail, so it must not wait for such a thread or for its
/// session. Bytes that a plan had packed are unpacked first, so for a matmul's weights prefer
/// tnn_array_set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_array_with_writable_bytes(
    a: *mut tnn_array,
    write: tnn_write_callback,
    context: *mut c_void,
) -> c_int {
    status(|| {
        let (write, mut bytes) = (pointer::callback("write", write)?, import(a)?.bytes_mut()?);
        let size = bytes.len();
        // SAFETY: the caller gave this callback and this context together.
        unsafe { write(context, bytes.as_mut_ptr().cast(), size) };
        Ok(())
    })
}

/// Makes sure now that an array has a copy which the back end of this name can use. Otherwise that
/// happens when a plan first needs it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_array_copy_to(a: *mut tnn_array, backend: *const c_char) -> c_int {
    // SAFETY: the caller passes a C string.
    status(|| import(a)?.copy_to(&unsafe { device::named(backend) }?.buffer_type))
}

/// 1 if the back end of this name could use an array without moving it, 0 if not, or a negative
/// error code.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_array_is_on(a: *mut tnn_array, backend: *const c_char) -> c_int {
    // SAFETY: the caller passes a C string.
    or_code(|| Ok(import(a)?.is_in(&unsafe { device::named(backend) }?.buffer_type)?.into()))
}

/// 1 if two arrays have the same shape and each |a - b| is at most absolute + relative * |b|, 0 if
/// not, or a negative error code. NaN is close to nothing, and an infinity only to itself.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_array_is_close(
    a: *mut tnn_array,
    b: *mut tnn_array,
    relative: f64,
    absolute: f64,
) -> c_int {
    or_code(|| {
        let relative = number::tolerance("relative", relative)?;
        let absolute = number::tolerance("absolute", absolute)?;
        Ok(import(a)?.is_close(&import(b)?, relative, absolute)?.into())
    })
}
