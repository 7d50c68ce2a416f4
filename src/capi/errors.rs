//! Error codes, the thread's last message, and the guard around every call.

use std::cell::RefCell;
use std::ffi::{c_char, c_int};

use crate::error::{Error, ErrorKind, Result, catch_panic};

/// Success.
pub const TNN_OK: c_int = 0;
/// A handle is NULL, freed, stale, from another session, or of the wrong kind.
pub const TNN_ERR_HANDLE: c_int = -1;
/// Another call has to come first. The message names it.
pub const TNN_ERR_STATE: c_int = -2;
/// Memory ran out, or a size is too large.
pub const TNN_ERR_MEMORY: c_int = -3;
/// An argument is out of range.
pub const TNN_ERR_ARGUMENT: c_int = -4;
/// Shapes or counts do not fit together.
pub const TNN_ERR_SHAPE: c_int = -5;
/// An element type is unknown, or wrong for the call.
pub const TNN_ERR_DTYPE: c_int = -6;
/// A back end is absent or badly configured.
pub const TNN_ERR_BACKEND: c_int = -7;
/// A fault in Tannin itself.
pub const TNN_ERR_INTERNAL: c_int = -8;
/// A file is damaged, or is not in a format that Tannin knows.
pub const TNN_ERR_FORMAT: c_int = -9;
/// The system could not read or write a file.
pub const TNN_ERR_IO: c_int = -10;
/// The interrupt of a tnn_interrupt_watch stopped the call.
pub const TNN_ERR_INTERRUPTED: c_int = -11;

fn code(error: &Error) -> c_int {
    match error.kind() {
        ErrorKind::Handle => TNN_ERR_HANDLE,
        ErrorKind::State => TNN_ERR_STATE,
        ErrorKind::Memory => TNN_ERR_MEMORY,
        ErrorKind::Argument => TNN_ERR_ARGUMENT,
        ErrorKind::Shape => TNN_ERR_SHAPE,
        ErrorKind::DType => TNN_ERR_DTYPE,
        ErrorKind::Backend => TNN_ERR_BACKEND,
        ErrorKind::Internal => TNN_ERR_INTERNAL,
        ErrorKind::Format => TNN_ERR_FORMAT,
        ErrorKind::Io => TNN_ERR_IO,
        ErrorKind::Interrupted => TNN_ERR_INTERRUPTED,
    }
}

// A fixed array has no destructor, so it still works in atexit handlers and as a thread ends.
thread_local!(static MESSAGE: RefCell<[u8; 1024]> = const { RefCell::new([0; 1024]) });

const NULL_HANDLE: &str = "a handle is NULL; check the call that should have returned it";

/// The error for a NULL handle. It is the echo of an earlier failure, whose message it spares.
pub fn null_handle() -> Error {
    Error::new(ErrorKind::Handle, NULL_HANDLE)
}

pub fn remember(error: &Error) {
    MESSAGE.with_borrow_mut(|message| {
        let text = error.to_string();
        if text != NULL_HANDLE || message[0] == 0 {
            let len = text.floor_char_boundary(message.len() - 1);
            message[..len].copy_from_slice(&text.as_bytes()[..len]);
            message[len] = 0;
        }
    });
}

/// Guards a call that returns a pointer, or NULL.
pub fn or_null<T>(call: impl FnOnce() -> Result<*mut T>) -> *mut T {
    or_zero(call)
}

/// Guards a call that has no room for an error code.
pub fn or_zero<T: Default>(call: impl FnOnce() -> Result<T>) -> T {
    catch_panic(call).inspect_err(remember).unwrap_or_default()
}

/// Guards a call that returns a number, or a negative code.
pub fn or_code<T: From<c_int>>(call: impl FnOnce() -> Result<T>) -> T {
    (catch_panic(call).inspect_err(remember)).unwrap_or_else(|error| code(&error).into())
}

/// Guards a call that returns `TNN_OK`, or a negative code.
pub fn status(call: impl FnOnce() -> Result<()>) -> c_int {
    or_code(|| call().map(|()| TNN_OK))
}

/// The message of this thread's last failure, or "". Never NULL. The text belongs to the library
/// and changes at the thread's next failure. A call that fails only because a handle is NULL
/// leaves an earlier message in place.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_last_error() -> *const c_char {
    MESSAGE.with(|message| message.as_ptr().cast_const().cast())
}
