//! Weights in buffers.

use std::ffi::c_int;

use super::buffer::{self, TNN_BUFFER_OWN};
use super::errors::{or_code, or_null, status};
use super::graph::with_tensor;
use super::{pointer, table, tnn_buffer, tnn_session, tnn_tensor};

/// The TNN_BUFFER_* type of the memory that a session computes in, or a negative error code.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_session_buffer_type(s: *mut tnn_session) -> c_int {
    or_code(|| table::with(s, |open| Ok(buffer::type_code(open.session.buffer_type()))))
}

/// Allocates one buffer, and moves into it every weight that is not yet placed. They keep their
/// values, and lie in the order of their declaration, each on a multiple of 64 bytes. The type is
/// TNN_BUFFER_OWN, TNN_BUFFER_HOST or TNN_BUFFER_PINNED_HOST. The caller frees the handle with
/// tnn_buffer_free, and may do so at once.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_session_allocate_weights(
    s: *mut tnn_session,
    buffer_type: c_int,
) -> *mut tnn_buffer {
    or_null(|| {
        table::with(s, |open| {
            let asked = (buffer_type != TNN_BUFFER_OWN).then(|| buffer::host_type(buffer_type));
            buffer::export(|| open.session.allocate_weights(asked.transpose()?.as_ref()))
        })
    })
}

/// Makes the bytes of `b` from `offset` the storage of a weight, and so its value. Any value that
/// it had is dropped. A weight is placed once, at an address that is aligned for its dtype. Weights
/// of one session may not overlap; those of different sessions may, and then share their values.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_tensor_place(
    weight: *mut tnn_tensor,
    b: *mut tnn_buffer,
    offset: usize,
) -> c_int {
    status(|| {
        // Held outside the lock, in case it is the last clone and its drop calls the caller.
        let buffer = buffer::import(b)?;
        with_tensor(weight, |s, weight| s.place(weight, &buffer, offset))
    })
}

/// Returns 1 if a weight is placed, 0 if not, or a negative error code. If it is, this stores its
/// offset and a new handle to its buffer, which the caller frees with tnn_buffer_free. Either
/// pointer may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_tensor_placement(
    weight: *mut tnn_tensor,
    b: *mut *mut tnn_buffer,
    offset: *mut usize,
) -> c_int {
    or_code(|| {
        let Some((buffer, start)) = with_tensor(weight, |s, weight| s.placement(weight))? else {
            return Ok(0);
        };
        // SAFETY: each pointer is NULL, or has room for its value.
        unsafe {
            if !b.is_null() {
                pointer::give(b, buffer::export(|| Ok(buffer))?);
            }
            pointer::give(offset, start);
        }
        Ok(1)
    })
}
