//! Keeping forks out of work that a child could not take up half done.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use once_cell::race::OnceBool;

use super::{interrupt::POLL, without_signals};

static TAKEN: AtomicBool = AtomicBool::new(false);

thread_local!(static DEPTH: std::cell::Cell<u32> = const { std::cell::Cell::new(0) });

/// It counts, since threads that race to register the handlers make a fork run them twice.
extern "C" fn lock() {
    if DEPTH.replace(DEPTH.get() + 1) == 0 {
        while TAKEN.swap(true, Ordering::Acquire) {
            thread::sleep(POLL);
        }
    }
}

extern "C" fn unlock() {
    if DEPTH.replace(DEPTH.get() - 1) == 1 {
        TAKEN.store(false, Ordering::Release);
    }
}

/// Runs a brief `call` while any fork, and any other such call, waits for it. No thread parks.
pub fn without_forks<T>(call: impl FnOnce() -> T) -> T {
    struct Guard;
    impl Drop for Guard {
        fn drop(&mut self) {
            unlock();
        }
    }

    static WATCHING: OnceBool = OnceBool::new();
    // SAFETY: in the child the handler only touches an atomic and this thread's counter.
    let watch = || unsafe { libc::pthread_atfork(Some(lock), Some(unlock), Some(unlock)) } == 0;
    WATCHING.get_or_init(watch);
    // A signal handler could fork on this very thread.
    without_signals(|| {
        lock();
        let _guard = Guard;
        call()
    })
}
