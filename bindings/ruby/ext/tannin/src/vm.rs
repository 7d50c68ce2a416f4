//! Manners towards Ruby's VM: its global lock, its interrupts and its garbage collector.
#![allow(unsafe_code)]

mod job;

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{mem, process, ptr, thread};

use magnus::Ruby;
use magnus::rb_sys::AsRawValue;
use tannin::{
    Caller, ErrorKind, Interrupt, catch_panic, has_room_for_thread, take_implicit_copies,
    thread_has_arena, without_signals, without_waiting,
};

use self::job::Job;
use crate::error::{Result, refuse};

/// Work of some tens of microseconds. Getting the GVL back could take far longer.
const TINY: u64 = 1 << 21;
/// Work of some tens of milliseconds, which Ctrl-C can wait for.
pub const BRIEF: u64 = 1 << 31;
/// For work that is hard to count and has no place to stop at, such as realizing a plan.
pub const MIDDLING: u64 = TINY;
/// How often a thread that waits for longer work looks at Ruby's interrupts.
const POLL: Duration = Duration::from_millis(10);
/// Beside a longer call than this, the start of a thread costs little.
const QUICK: Duration = Duration::from_millis(50);
/// The stack of a call's thread.
const STACK: usize = 2 << 20;

/// Runs `call`, which must touch no Ruby object, in the way that suits its `work`, as
/// [`tannin::Session::work`] counts it. If it meets a lock, it is refused and then run again.
pub fn run<T: Send>(
    ruby: &Ruby,
    work: u64,
    mut call: impl FnMut() -> tannin::Result<T> + Send,
) -> Result<T> {
    add_pressure(ruby, take_implicit_copies());
    let outcome = match work {
        ..TINY => without_waiting(&mut call),
        TINY..BRIEF => without_gvl(ruby, || Ok(without_waiting(&mut call)))?,
        _ => None,
    };
    outcome.map_or_else(|| interruptibly(ruby, call), |outcome| Ok(outcome?))
}

/// What `work` amounts to on a kind of back end, for [`run`]. A GPU is no slower than the CPU, but
/// others may be using it. The speed of the rest is not known.
pub fn work_on(backend: &str, work: u64) -> u64 {
    match backend {
        _ if backend.eq_ignore_ascii_case("cpu") => work,
        _ if ["cuda", "metal", "vulkan"].iter().any(|gpu| backend.eq_ignore_ascii_case(gpu)) => {
            work.max(MIDDLING)
        }
        _ => work.saturating_mul(1024),
    }
}

/// The work of copying `bytes`, for [`run`].
pub fn copying(bytes: usize) -> u64 {
    (bytes as u64).saturating_mul(4)
}

/// Runs `call` on a thread of its own, while this one serves Ruby's interrupts. One that raises
/// stops the call. Any other, such as a trap handler, leaves it running.
pub fn interruptibly<T: Send>(
    ruby: &Ruby,
    call: impl FnOnce() -> tannin::Result<T> + Send,
) -> Result<T> {
    // SAFETY: the thread is joined.
    unsafe { on_thread(ruby, call, Stopping::Join) }
}

/// As [`interruptibly`], for a call that changes nothing and may be slow to stop. An exception
/// does not wait for it.
pub fn detachably<T: Send + 'static>(
    ruby: &Ruby,
    call: impl FnOnce() -> tannin::Result<T> + Send + 'static,
) -> Result<T> {
    // SAFETY: the call borrows nothing.
    unsafe { on_thread(ruby, call, Stopping::Detach) }
}

/// For a call of any length that loses nothing if it is stopped and made again. It needs no thread,
/// whose start would cost a small model's token a tenth. It gets one after an interrupt that raises
/// nothing, such as a trap handler, and whenever the main thread calls it beside other threads.
pub fn repeatable<T: Send>(ruby: &Ruby, call: impl Fn() -> tannin::Result<T> + Sync) -> Result<T> {
    Series::default().repeatable(ruby, call)
}

/// Calls that each take about as long as the one before, such as those for the pieces of a reply.
#[derive(Default)]
pub struct Series {
    was_quick: AtomicBool,
}

impl Series {
    /// As [`repeatable`], but after a quick call even the main thread tries the next one itself.
    pub fn repeatable<T: Send>(
        &self,
        ruby: &Ruby,
        call: impl Fn() -> tannin::Result<T> + Sync,
    ) -> Result<T> {
        let start = Instant::now();
        // If the other threads are idle, Ruby 3.1 may never tell the main one of a signal.
        let must_poll =
            !ruby.thread_alone() && ruby.thread_current().as_raw() == ruby.thread_main().as_raw();
        let attempt = (!must_poll || self.was_quick.load(Ordering::Relaxed)).then(|| {
            let (interrupt, deadline) = (Interrupt::new(), must_poll.then(|| start + 2 * QUICK));
            released(|| interrupt.watch_until(deadline, || catch_panic(&call)), Some(&interrupt))
        });
        let outcome = match attempt.flatten() {
            Some(Ok(result)) => Ok(result),
            Some(Err(error)) if error.kind() != ErrorKind::Interrupted => Err(error.into()),
            _ => {
                ruby.thread_check_ints()?;
                interruptibly(ruby, &call)
            }
        };
        self.was_quick.store(start.elapsed() < QUICK, Ordering::Relaxed);
        outcome
    }
}

/// What becomes of a call's thread once it has been told to stop.
enum Stopping {
    Join,
    Detach,
}

/// It polls because an unblock function cannot tell an exception from a trap handler.
///
/// # Safety
/// To detach the thread, `call` and its result must be `'static`.
unsafe fn on_thread<T: Send>(
    ruby: &Ruby,
    call: impl FnOnce() -> tannin::Result<T> + Send,
    stopping: Stopping,
) -> Result<T> {
    let (job, parent, caller) = (Arc::new(Job::new(call)), process::id(), Caller::current());
    let shared = job.clone();
    let body = move || {
        caller.impersonate();
        // Without an arena it would need a hundred times the memory, so it leaves the call alone.
        if thread_has_arena() { shared.run() } else { shared.decline() }
    };
    let builder = thread::Builder::new().name("tannin-call".into()).stack_size(STACK);
    // SAFETY: the thread is joined below, unless a fork has left it behind or the caller allows.
    let spawn = || without_signals(|| unsafe { builder.spawn_unchecked(body) }).ok();
    let Some(worker) = has_room_for_thread(STACK).then(spawn).flatten() else {
        return in_place(ruby, &job);
    };

    while released(|| job.wait(POLL), None) != Some(true) {
        let served = ruby.thread_check_ints();
        if process::id() != parent {
            mem::forget((worker, job));
            served?;
            return refuse(ErrorKind::State, "a trap handler forked during this call; repeat it");
        } else if let Err(exception) = served {
            job.interrupt.raise();
            if let Stopping::Join = stopping {
                released(|| while !job.wait(POLL) {}, None);
                drop(worker.join());
            }
            return Err(exception.into());
        }
    }
    drop(worker.join());
    job.outcome().map_or_else(|| in_place(ruby, &job), |outcome| Ok(outcome?))
}

/// Runs a job that no thread could take. Any interrupt stops it, even one that does not raise.
fn in_place<T: Send>(
    ruby: &Ruby,
    job: &Job<impl FnOnce() -> tannin::Result<T> + Send, T>,
) -> Result<T> {
    while released(|| job.run(), Some(&job.interrupt)).is_none() {
        ruby.thread_check_ints()?;
    }
    match job.outcome() {
        Some(Err(error)) if error.kind() == ErrorKind::Interrupted => {
            ruby.thread_check_ints()?;
            let message = "a signal stopped this call, since memory or threads are too short \
                           to go on beside its handler; repeat the call";
            refuse(ErrorKind::Memory, message)
        }
        outcome => Ok(outcome.expect("the job has run")?),
    }
}

/// Runs `call` while other Ruby threads run too. Nothing interrupts it.
pub fn without_gvl<T: Send>(
    ruby: &Ruby,
    call: impl FnOnce() -> tannin::Result<T> + Send,
) -> Result<T> {
    let mut call = Some(call);
    loop {
        match released(|| call.take().map(catch_panic), None).flatten() {
            Some(outcome) => return Ok(outcome?),
            None => ruby.thread_check_ints()?,
        }
    }
}

/// Runs `call`, which must not panic, without the GVL. Ruby skips it if an interrupt is pending,
/// and raises `unblock` if one comes meanwhile.
fn released<T: Send>(mut call: impl FnMut() -> T + Send, unblock: Option<&Interrupt>) -> Option<T> {
    unsafe extern "C" fn raise(interrupt: *mut c_void) {
        // SAFETY: this is `unblock`, which outlives the call.
        unsafe { (*interrupt.cast::<Interrupt>()).raise() };
    }

    unsafe extern "C" fn trampoline(call: *mut c_void) -> *mut c_void {
        // SAFETY: this is the closure below, which lives until Ruby returns from calling it.
        unsafe { (*call.cast::<&mut dyn FnMut()>())() };
        ptr::null_mut()
    }

    let mut outcome = None;
    let mut call: &mut dyn FnMut() = &mut || outcome = Some(call());
    let data = (&raw mut call).cast();
    let interrupt = unblock.map_or(ptr::null_mut(), |own| ptr::from_ref(own).cast_mut().cast());
    let flags = (rb_sys::RB_NOGVL_INTR_FAIL | rb_sys::RB_NOGVL_UBF_ASYNC_SAFE) as _;
    // SAFETY: the closure does not unwind, and a signal handler may raise an interrupt. With these
    // flags Ruby neither serves interrupts nor joins a thread, so it never jumps over Rust's frames.
    unsafe { rb_sys::rb_nogvl(Some(trampoline), data, unblock.and(Some(raise)), interrupt, flags) };
    outcome
}

/// Native memory that the garbage collector has been told about, until this is dropped.
#[derive(Default)]
pub struct Footprint(AtomicUsize);

impl Footprint {
    pub fn bytes(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    /// Like [`set`](Self::set), but never collects now. It gives the growth.
    pub fn note(&self, ruby: &Ruby, bytes: usize) -> isize {
        // The GVL keeps other writers out.
        let growth = bytes as isize - self.bytes() as isize;
        if growth != 0 {
            self.0.store(bytes, Ordering::Relaxed);
            ruby.gc_adjust_memory_usage(growth);
        }
        growth
    }

    /// Makes some of the bytes another footprint's.
    pub fn split_off(&self, bytes: usize) -> Self {
        self.0.store(self.bytes() - bytes, Ordering::Relaxed);
        Self(bytes.into())
    }

    pub fn set(&self, ruby: &Ruby, bytes: usize) {
        collect_if_due(self.note(ruby, bytes));
    }
}

/// Brings the next collection nearer, for memory that no one object accounts for.
fn add_pressure(ruby: &Ruby, bytes: usize) {
    if bytes > 0 {
        ruby.gc_adjust_memory_usage(bytes as isize);
        collect_if_due(bytes as isize);
    }
}

/// Ruby looks at its count only in its own malloc, which a numeric loop may never call.
fn collect_if_due(growth: isize) {
    if growth > 4096 {
        // SAFETY: this thread has the GVL, and the block goes straight back.
        unsafe { rb_sys::ruby_xfree(rb_sys::ruby_xmalloc(1)) };
    }
}

impl Drop for Footprint {
    fn drop(&mut self) {
        // SAFETY: it only lowers a counter, and footprints are dropped while the VM lives.
        unsafe { rb_sys::rb_gc_adjust_memory_usage(-(self.bytes() as isize) as _) };
    }
}
