//! The calls of the C interface whose answer depends on there being a device.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};

unsafe extern "C" {
    safe fn tnn_session_new(kind: c_int) -> *mut c_void;
    safe fn tnn_session_free(session: *mut c_void);
    safe fn tnn_backend_name(session: *mut c_void) -> *const c_char;
    safe fn tnn_last_error() -> *const c_char;
}

/// The back end that `tnn_session_new(kind)` opens, and the last error after it.
pub fn session_new(kind: c_int) -> [String; 2] {
    let session = tnn_session_new(kind);
    assert!(!session.is_null());
    let texts = [tnn_backend_name(session), tnn_last_error()];
    // SAFETY: both are C strings, and no call has failed since.
    let texts = texts.map(|text| unsafe { CStr::from_ptr(text) }.to_string_lossy().into());
    tnn_session_free(session);
    texts
}
