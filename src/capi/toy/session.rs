//! Sessions.

use std::ffi::{c_int, c_void};

use crate::backend::registry;
use crate::capi::errors::{or_null, status};
use crate::capi::session::tnn_session_new;
use crate::capi::{table, tnn_session};
use crate::error::{ensure, error};
use crate::session::Session;

/// 73, which shows that the library is linked.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_link_check() -> c_int {
    73
}

/// NULL.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_null_ptr() -> *mut c_void {
    std::ptr::null_mut()
}

/// tnn_session_new, on one of several CUDA devices. The other kinds ignore `device`.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_session_new_on(kind: c_int, device: c_int) -> *mut tnn_session {
    match (kind, device) {
        (1, 1..8) => match or_null(|| table::insert(Session::open(&format!("CUDA{device}"))?)) {
            absent if absent.is_null() => tnn_session_new(0),
            session => session,
        },
        (1, ..=-1 | 8..) => or_null(|| Err(error!(Argument, "device {device} is not from 0 to 7"))),
        _ => tnn_session_new(kind),
    }
}

/// The number of CUDA back ends.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_cuda_get_device_count() -> c_int {
    registry::count_of("cuda") as c_int
}

/// Checks that `nodes` is above 0. Graphs grow as they need, so there is no limit to raise.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_session_set_graph_capacity(s: *mut tnn_session, nodes: c_int) -> c_int {
    status(|| {
        table::with(s, |_| {
            ensure!(nodes > 0, Argument, "the capacity is {nodes}; give at least 1");
            Ok(())
        })
    })
}
