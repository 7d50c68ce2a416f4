//! Stopping a call from another thread or a signal handler.
//!
//! A handler can take no lock, so it cannot look up a handle. An interrupt is instead one word of
//! the caller's: a state, or the address of the core's [`Interrupt`] while a watch lasts.

use std::ffi::{c_int, c_void};
use std::ptr::{self, null_mut};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::SeqCst;

use super::errors::or_code;
use super::pointer;
use crate::error::{Result, ensure};
use crate::process::interrupt::Interrupt;

/// A flag that stops the calls which watch it. Unlike a handle it is the caller's own memory: start
/// it as {0}, and do not copy or move it while it is watched.
#[repr(C)]
pub struct tnn_interrupt {
    /// For the library alone.
    pub state: *mut c_void,
}

/// Makes the calls that an interrupt may stop.
pub type tnn_watch_callback = Option<unsafe extern "C" fn(context: *mut c_void) -> c_int>;

const IDLE: *mut c_void = null_mut();
const RAISED: *mut c_void = ptr::without_provenance_mut(1);
/// Someone is using the address that was here, so its watch must not end yet.
const RAISING: *mut c_void = ptr::without_provenance_mut(2);

/// # Safety
/// Unless it is NULL, `interrupt` must point to one that outlives the call.
unsafe fn state_of<'a>(interrupt: *mut tnn_interrupt) -> Result<&'a AtomicPtr<c_void>> {
    pointer::region("interrupt", interrupt, 1)?;
    // SAFETY: the checks, and the caller's promise. Only atomic operations touch the word.
    Ok(unsafe { AtomicPtr::from_ptr(interrupt.cast()) })
}

/// Returns what `body(context)` returns, or a negative error code. Once `interrupt` is raised, any
/// compute that `body` makes on this thread, and any wait for a session, an array or a buffer, ends
/// with TNN_ERR_INTERRUPTED, as a rule within milliseconds. The results of that compute are
/// unreadable, each of its writes has happened whole or not at all, and the session goes on working.
///
/// An interrupt serves one watch at a time. `body` must return, not jump or throw.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_interrupt_watch(
    interrupt: *mut tnn_interrupt,
    body: tnn_watch_callback,
    context: *mut c_void,
) -> c_int {
    or_code(|| {
        // SAFETY: the caller passes an interrupt.
        let (state, body) = (unsafe { state_of(interrupt) }?, pointer::callback("body", body)?);
        let watched = Interrupt::new();
        let address = ptr::from_ref(&watched).cast_mut().cast();
        if let Err(seen) = state.compare_exchange(IDLE, address, SeqCst, SeqCst) {
            ensure!(
                seen == RAISED || seen == RAISING,
                State,
                "this interrupt is being watched already; give each watch its own, set to {{0}}"
            );
            watched.raise();
        }
        let _end = EndOfWatch(state, address);
        // SAFETY: the caller gave this callback and this context together.
        Ok(watched.watch(|| unsafe { body(context) }))
    })
}

/// Takes an address back when it is dropped, and waits until no one is using it.
struct EndOfWatch<'a>(&'a AtomicPtr<c_void>, *mut c_void);

impl Drop for EndOfWatch<'_> {
    fn drop(&mut self) {
        while self.0.compare_exchange(self.1, IDLE, SeqCst, SeqCst) == Err(RAISING) {
            std::thread::yield_now();
        }
    }
}

/// Stops the watch of `interrupt`, and every later one until tnn_interrupt_clear. Any thread may
/// call it, and so may a signal handler. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_interrupt_raise(interrupt: *mut tnn_interrupt) {
    // An error would allocate its message.
    if interrupt.is_null() || !interrupt.is_aligned() {
        return;
    }
    // SAFETY: the caller passes an interrupt.
    let Ok(state) = (unsafe { state_of(interrupt) }) else { return };
    let claim = |seen| match seen {
        IDLE => Some(RAISED),
        RAISED | RAISING => None,
        _ => Some(RAISING),
    };
    if let Ok(address) = state.fetch_update(SeqCst, SeqCst, claim)
        && address != IDLE
    {
        // SAFETY: it is the address of a watch's interrupt, and RAISING keeps that watch going.
        unsafe { &*address.cast::<Interrupt>() }.raise();
        state.store(RAISED, SeqCst);
    }
}

/// Lowers `interrupt` for the next watch; one that it has stopped stays stopped. Returns 1 if it
/// was raised, 0 if not, or a negative error code.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_interrupt_clear(interrupt: *mut tnn_interrupt) -> c_int {
    or_code(|| {
        // SAFETY: the caller passes an interrupt.
        let state = unsafe { state_of(interrupt) }?;
        Ok(state.compare_exchange(RAISED, IDLE, SeqCst, SeqCst).is_ok().into())
    })
}
