//! What each back end runs on.

use std::ffi::{c_char, c_int};

use super::buffer::type_code;
use super::errors::{or_code, status};
use super::pointer;
use crate::backend::registry::Device;
use crate::error::Result;

/// # Safety
/// As for [`pointer::text`].
pub unsafe fn named(backend: *const c_char) -> Result<Device> {
    // SAFETY: the caller's promise.
    Device::named(&unsafe { pointer::text("backend", backend) }?)
}

/// Describes, in a line of text, the device of a back end. `backend` is a name as for
/// tnn_session_open; to go by index, pass what tnn_backend_name_at returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_device_description(
    backend: *const c_char,
    text: *mut c_char,
    capacity: usize,
) -> i64 {
    // SAFETY: the caller passes a C string, and has room for `capacity` bytes.
    or_code(|| unsafe { pointer::give_text(&named(backend)?.description, text, capacity) })
}

/// Stores how many bytes of the memory that a back end computes in are free just now, and how many
/// there are. Either pointer may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_device_memory(
    backend: *const c_char,
    free_bytes: *mut u64,
    total_bytes: *mut u64,
) -> c_int {
    status(|| {
        // SAFETY: the caller passes a C string, and each pointer is NULL or has room for a number.
        unsafe {
            let device = named(backend)?;
            pointer::give(free_bytes, device.free_bytes);
            pointer::give(total_bytes, device.total_bytes);
        }
        Ok(())
    })
}

/// The TNN_BUFFER_* type of the memory that a back end computes in, or a negative error code.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_device_buffer_type(backend: *const c_char) -> c_int {
    // SAFETY: the caller passes a C string.
    or_code(|| Ok(type_code(&unsafe { named(backend) }?.buffer_type)))
}
