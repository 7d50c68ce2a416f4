//! Sessions and back ends.

use std::ffi::{c_char, c_int};

use super::errors::{or_code, or_null, remember, status};
use super::{pointer, table, tnn_session};
use crate::backend::registry;
use crate::error::error;
use crate::session::Session;

/// For tnn_session_stat: realizes and computes that found their plan ready.
pub const TNN_STAT_HITS: c_int = 0;
/// For tnn_session_stat: realizes and computes that had to build their plan.
pub const TNN_STAT_MISSES: c_int = 1;
/// For tnn_session_stat: plans now in the cache.
pub const TNN_STAT_PLANS: c_int = 2;
/// For tnn_session_stat: bytes of tensor memory that the session holds, with the arena and what
/// it keeps for calls of functions.
pub const TNN_STAT_BYTES: c_int = 3;
/// For tnn_session_stat: bytes of the arena, which holds the temporaries of every plan.
pub const TNN_STAT_ARENA_BYTES: c_int = 4;

/// The library's version, such as "0.1.0". The string is static.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// The number of back ends that tnn_session_open accepts on this machine.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_backend_count() -> usize {
    registry::entries().count()
}

/// The name of a back end ("CPU", "REF"), or NULL past the last. The string is static.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_backend_name_at(index: usize) -> *const c_char {
    or_null(|| match registry::entries().nth(index) {
        Some(entry) => Ok(entry.name.as_ptr().cast_mut()),
        None => Err(error!(
            Argument,
            "there is no back end {index}; the count is {}",
            registry::entries().count()
        )),
    })
}

/// Opens a session, which the caller frees with tnn_session_free. Kind 0 is the CPU. Kinds 1 and 2
/// are CUDA and Metal if there is such a back end, and otherwise the CPU, with the reason in
/// tnn_last_error.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_session_new(kind: c_int) -> *mut tnn_session {
    let or_cpu = |name| Session::open(name).inspect_err(remember).or_else(|_| Session::new());
    or_null(|| {
        table::insert(match kind {
            0 => Session::new(),
            1 => or_cpu("CUDA0"),
            2 => or_cpu("METAL0"),
            _ => Err(error!(Argument, "there is no session kind {kind}; use 0 for the CPU")),
        }?)
    })
}

/// Opens a session on the back end of this name, in any case. An absent one is an error that
/// lists the others. The caller frees the session with tnn_session_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_session_open(backend: *const c_char) -> *mut tnn_session {
    // SAFETY: the caller passes a C string.
    or_null(|| table::insert(Session::open(&unsafe { pointer::text("backend", backend) }?)?))
}

/// Frees a session with all its tensors and plans, once no other thread is using it. NULL is
/// ignored.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_session_free(s: *mut tnn_session) {
    if !s.is_null() {
        status(|| table::remove(s));
    }
}

/// The kind of a session's back end ("cpu", "ref"), or NULL. The string is static.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_backend_name(s: *mut tnn_session) -> *const c_char {
    or_null(|| table::with(s, |open| Ok(open.session.backend_kind().as_ptr().cast_mut())))
}

/// Empties the graph. Weights keep their handles and values, and the plan cache stays, so a graph
/// that is built again the same way finds its plan. All other tensors and plans become stale.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_session_reset(s: *mut tnn_session) -> c_int {
    status(|| {
        table::with(s, |open| {
            open.reset();
            Ok(())
        })
    })
}

/// The counter that a TNN_STAT_* names, or a negative error code.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_session_stat(s: *mut tnn_session, stat: c_int) -> i64 {
    or_code(|| {
        let (stats, for_calls) =
            table::with(s, |open| Ok((open.session.stats(), open.functions.workspace.bytes())))?;
        match stat {
            TNN_STAT_HITS => Ok(stats.hits as i64),
            TNN_STAT_MISSES => Ok(stats.misses as i64),
            TNN_STAT_PLANS => Ok(stats.plans as i64),
            TNN_STAT_BYTES => Ok((stats.bytes + for_calls) as i64),
            TNN_STAT_ARENA_BYTES => Ok(stats.arena_bytes as i64),
            _ => Err(error!(Argument, "there is no statistic {stat}; use a TNN_STAT_* constant")),
        }
    })
}

/// Bounds the plan cache by a number of plans. Otherwise it keeps 32, and up to 1,024 while
/// they take under 256 MiB. The plan that was used longest ago goes first, and is built again if
/// it is needed.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_session_set_plan_capacity(s: *mut tnn_session, plans: usize) -> c_int {
    status(|| table::with(s, |open| open.session.set_plan_capacity(plans)))
}
