//! Moving values in and out.

use std::ffi::{c_int, c_void};

use super::errors::status;
use super::graph::with_tensor;
use super::{pointer, table, tnn_session, tnn_tensor};
use crate::tensor::Element;

// Both go through bytes, so that data inside a packed string need not be aligned.

unsafe fn upload<T: Element>(
    s: *mut tnn_session,
    t: *mut tnn_tensor,
    data: *const T,
    count: usize,
) -> c_int {
    status(|| {
        table::with(s, |open| {
            let tensor = open.tensor(t)?;
            open.session.check_values::<T>("upload", tensor, count)?;
            // SAFETY: the caller passes `count` values.
            let bytes = unsafe { pointer::slice("data", data.cast(), count * size_of::<T>()) }?;
            open.session.set_bytes(tensor, 0, bytes)
        })
    })
}

unsafe fn download<T: Element>(
    s: *mut tnn_session,
    t: *mut tnn_tensor,
    data: *mut T,
    count: usize,
) -> c_int {
    status(|| {
        table::with(s, |open| {
            let tensor = open.tensor(t)?;
            open.session.check_values::<T>("download", tensor, count)?;
            // SAFETY: the caller has room for `count` values.
            let bytes = unsafe { pointer::slice_mut("data", data.cast(), count * size_of::<T>()) }?;
            open.session.get_bytes(tensor, 0, bytes)
        })
    })
}

/// Writes all of a TNN_F32 input, weight, or view of one, in row-major order, before or after
/// realizing. `count` is the number of values in the tensor. The data is copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_upload_f32(
    s: *mut tnn_session,
    t: *mut tnn_tensor,
    data: *const f32,
    count: usize,
) -> c_int {
    // SAFETY: the caller passes `count` values.
    unsafe { upload(s, t, data, count) }
}

/// Reads all of a TNN_F32 input, weight, computed root or pin, or view of one of those, in
/// row-major order. `count` is the number of values in the tensor.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_download_f32(
    s: *mut tnn_session,
    t: *mut tnn_tensor,
    data: *mut f32,
    count: usize,
) -> c_int {
    // SAFETY: the caller has room for `count` values.
    unsafe { download(s, t, data, count) }
}

/// tnn_upload_f32 for a TNN_I32 or TNN_BOOL tensor.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_upload_i32(
    s: *mut tnn_session,
    t: *mut tnn_tensor,
    data: *const i32,
    count: usize,
) -> c_int {
    // SAFETY: the caller passes `count` values.
    unsafe { upload(s, t, data, count) }
}

/// tnn_download_f32 for a TNN_I32 or TNN_BOOL tensor.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_download_i32(
    s: *mut tnn_session,
    t: *mut tnn_tensor,
    data: *mut i32,
    count: usize,
) -> c_int {
    // SAFETY: the caller has room for `count` values.
    unsafe { download(s, t, data, count) }
}

/// Writes `size` bytes of an input, a weight or a view of one, from byte `offset` of its row-major
/// form. An input that had no value counts as written afterwards, with zeros elsewhere.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_tensor_set(
    t: *mut tnn_tensor,
    data: *const c_void,
    offset: usize,
    size: usize,
) -> c_int {
    status(|| {
        with_tensor(t, |s, t| {
            // SAFETY: the caller passes `size` bytes.
            s.set_bytes(t, offset, unsafe { pointer::slice("data", data.cast(), size) }?)
        })
    })
}

/// Reads `size` bytes from byte `offset` of the row-major form of anything that can be downloaded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_tensor_get(
    t: *mut tnn_tensor,
    data: *mut c_void,
    offset: usize,
    size: usize,
) -> c_int {
    status(|| {
        with_tensor(t, |s, t| {
            // SAFETY: the caller has room for `size` bytes.
            s.get_bytes(t, offset, unsafe { pointer::slice_mut("data", data.cast(), size) }?)
        })
    })
}
