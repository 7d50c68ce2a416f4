//! The calls into the C library that keep the host process safe from our threads.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{io, ptr, thread};

use once_cell::race::OnceBool;

static FORKS: AtomicU32 = AtomicU32::new(0);

/// A number that changes in the child of every fork, and at no other time.
#[inline]
pub(crate) fn fork_count() -> u32 {
    extern "C" fn count_fork() {
        FORKS.fetch_add(1, Ordering::Relaxed);
        super::headroom::RESERVED.store(0, Ordering::Relaxed);
    }
    // A racing cell, because a blocking one could be copied into a child while it is held.
    static WATCHING: OnceBool = OnceBool::new();
    // SAFETY: the handler only touches atomics, which is allowed in a forked child.
    WATCHING.get_or_init(|| unsafe { libc::pthread_atfork(None, None, Some(count_fork)) } == 0);
    FORKS.load(Ordering::Relaxed)
}

/// The most bytes that this process may write to one file.
pub(crate) fn file_size_limit() -> u64 {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: it writes only to `limit`.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
    limit.rlim_cur
}

/// Starts a thread that lives as long as the process and receives none of the host's signals.
pub(crate) fn spawn_background(name: &str, body: impl FnOnce() + Send + 'static) -> io::Result<()> {
    const STACK: usize = 2 << 20;
    if !super::has_room_for_thread(STACK) {
        return Err(io::ErrorKind::OutOfMemory.into());
    }
    stay_loaded();
    let builder = thread::Builder::new().name(name.into()).stack_size(STACK);
    without_signals(|| builder.spawn(body)).map(drop)
}

/// Runs `spawn` with every signal blocked, which the threads that it starts inherit.
pub fn without_signals<T>(spawn: impl FnOnce() -> T) -> T {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each call fills the set that a later one reads.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let spawned = spawn();
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
        spawned
    }
}

/// Keeps `dlclose` from unmapping the code that a background thread is running.
fn stay_loaded() {
    let mut image = MaybeUninit::<libc::Dl_info>::uninit();
    let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
    // SAFETY: `dladdr` fills `image` when it succeeds, and RTLD_NOLOAD loads nothing new.
    unsafe {
        let found = libc::dladdr(stay_loaded as *const libc::c_void, image.as_mut_ptr()) != 0;
        if found && libc::dlopen(image.assume_init().dli_fname, flags).is_null() {
            // Linked into the executable, which is never unloaded. Leave no error for the host.
            libc::dlerror();
        }
    }
}
