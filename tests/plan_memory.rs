//! What cached plans really take. The count is the whole process's, so this file has one test.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tannin::{AttentionOptions, DType, Result, Session};

static LIVE: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: it hands everything on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LIVE.fetch_add(layout.size(), SeqCst);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), SeqCst);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn the_plans_of_a_deep_model_stay_within_256_mib() -> Result<()> {
    let mut s = Session::new()?;
    let input = s.input(DType::F32, &[1, 16])?;
    let mut x = input;
    let project = |s: &mut Session, x| s.weight(DType::F32, &[16, 16]).and_then(|w| s.linear(x, w));
    for _ in 0..100 {
        let gain = s.weight(DType::F32, &[16])?;
        let normed = s.layer_norm(x, gain, None, 1e-5)?;
        let q = project(&mut s, normed)?;
        let mixed = s.attention(q, normed, normed, AttentionOptions::default().causal(true))?;
        let hidden = project(&mut s, mixed).and_then(|x| s.gelu(x))?;
        x = project(&mut s, hidden).and_then(|out| s.add(x, out))?;
    }
    let before = LIVE.load(SeqCst);
    for length in 1..=700 {
        s.resize(input, &[length, 16])?;
        s.realize(x)?;
    }
    let (plans, mib) = (s.stats().plans, (LIVE.load(SeqCst) - before) >> 20);
    assert!((200..700).contains(&plans) && (64..256).contains(&mib), "{plans} plans in {mib} MiB");
    Ok(())
}
