//! Manners towards Ruby's VM: its global lock and its garbage collector.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering};

use magnus::Ruby;

use crate::error::Result;

/// Runs `work` while other Ruby threads run too. It must touch no Ruby object.
pub fn without_gvl<T: Send>(
    ruby: &Ruby,
    work: impl FnOnce() -> tannin::Result<T> + Send,
) -> Result<T> {
    unsafe extern "C" fn trampoline(call: *mut c_void) -> *mut c_void {
        // SAFETY: this is the closure below, which lives until Ruby returns from calling it.
        unsafe { (*call.cast::<&mut dyn FnMut()>())() };
        ptr::null_mut()
    }

    let (mut work, mut outcome) = (Some(work), None);
    loop {
        let mut call: &mut dyn FnMut() = &mut || outcome = work.take().map(tannin::catch_panic);
        let data = (&raw mut call).cast();
        // SAFETY: the closure cannot unwind, and this variant never jumps over Rust's frames.
        unsafe {
            rb_sys::rb_thread_call_without_gvl2(Some(trampoline), data, None, ptr::null_mut())
        };
        match outcome.take() {
            Some(outcome) => return Ok(outcome?),
            // Ruby skips the call while an interrupt is pending.
            None => ruby.thread_check_ints()?,
        }
    }
}

/// Native memory that the garbage collector has been told about, until this is dropped.
#[derive(Default)]
pub struct Footprint(AtomicUsize);

impl Footprint {
    pub fn bytes(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    pub fn set(&self, ruby: &Ruby, bytes: usize) {
        let growth = bytes as isize - self.0.swap(bytes, Ordering::Relaxed) as isize;
        ruby.gc_adjust_memory_usage(growth);
        if growth > 4096 {
            // Ruby looks at its count only in its own malloc, which a numeric loop may never call.
            // SAFETY: this thread has the GVL, and the block goes straight back.
            unsafe { rb_sys::ruby_xfree(rb_sys::ruby_xmalloc(1)) };
        }
    }
}

impl Drop for Footprint {
    fn drop(&mut self) {
        // SAFETY: it only lowers a counter, and footprints are dropped while the VM lives.
        unsafe { rb_sys::rb_gc_adjust_memory_usage(-(self.bytes() as isize) as _) };
    }
}
