//! What counts as a fault: a panic, an internal error or a huge allocation. libFuzzer itself sees
//! crashes and hangs.

use std::alloc::{GlobalAlloc, Layout, System};
use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Mutex;
use std::{env, fs, mem, panic, process, ptr};

use tannin::{ErrorKind, Result};

const MAX_ALLOCATION: usize = 256 << 20;

/// libFuzzer's own limit works only under a sanitizer.
struct Limited;

#[global_allocator]
static ALLOCATOR: Limited = Limited;

fn check_size(bytes: usize) {
    if bytes > MAX_ALLOCATION {
        eprintln!("an allocation of {bytes} bytes");
        process::abort();
    }
}

// SAFETY: it only passes each call on.
unsafe impl GlobalAlloc for Limited {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        check_size(layout.size());
        unsafe { System.alloc(layout) }
    }

    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        check_size(size);
        unsafe { System.realloc(old, layout, size) }
    }

    unsafe fn dealloc(&self, old: *mut u8, layout: Layout) {
        unsafe { System.dealloc(old, layout) }
    }
}

/// Where the present input has panicked.
static PLACES: Mutex<Vec<String>> = Mutex::new(Vec::new());

pub fn watch() {
    // Tannin adds its hook on the first call, and this one takes its place.
    tannin::catch_panic(|| Ok(())).unwrap();
    panic::set_hook(Box::new(|info| {
        PLACES.lock().unwrap().extend(info.location().map(ToString::to_string));
    }));
    // libFuzzer can save the input that overflows the stack only from another stack.
    let stack = vec![0u8; 1 << 18].leak();
    let stack =
        libc::stack_t { ss_sp: stack.as_mut_ptr().cast(), ss_size: stack.len(), ss_flags: 0 };
    // SAFETY: the memory lasts as long as the process.
    unsafe { libc::sigaltstack(&stack, ptr::null_mut()) };
}

/// Saves in the folder `TANNIN_FUZZ_FAULTS` the first input for each panic, and goes on, so that a
/// common one hides no other. Without that variable, a panic ends the process.
pub fn run(input: &[u8], target: impl FnOnce() -> Result<()>) {
    static SEEN: Mutex<BTreeSet<Option<String>>> = Mutex::new(BTreeSet::new());
    let outcome = tannin::catch_panic(target);
    let places = mem::take(&mut *PLACES.lock().unwrap());
    // Tannin reports another crate's panic on a damaged file as that damage, but may not hide its own.
    let is_own = places.iter().any(|place| place.starts_with(own_sources()));
    if !is_own && !outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Internal) {
        return;
    }
    let mut seen = SEEN.lock().unwrap();
    if seen.insert(places.first().cloned()) {
        eprintln!("fault {}: {:.500} {places:?}", seen.len(), format!("{outcome:?}"));
        let Some(folder) = env::var_os("TANNIN_FUZZ_FAULTS") else { process::abort() };
        fs::write(Path::new(&folder).join(format!("panic-{}", seen.len())), input).unwrap();
    }
}

fn own_sources() -> &'static str {
    env!("CARGO_MANIFEST_DIR").trim_end_matches("fuzz")
}

/// For a call after whose refusal there is more to try.
pub fn plainly<T>(result: Result<T>) -> Option<T> {
    result.inspect_err(|error| assert_ne!(error.kind(), ErrorKind::Internal, "{error}")).ok()
}
