//! The memory of a session's scratch, which is read and written without taking the session's lock.
//!
//! toy reads results one call to a value, so a lock would cost more than all the rest. Instead each
//! slot of the session table has a pad, whose memory is cleared for its next session but is never
//! moved or unmapped. An access that races with a free therefore still touches valid memory, and
//! then finds that the pad has another owner.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize};
use std::{ptr, slice};

use once_cell::race::OnceBox;

use crate::capi::handle::{Handle, SLOTS, slot_of};
use crate::capi::tnn_session;
use crate::error::{Error, Result, ensure, error};

/// The first segment has 2^FIRST words, and each other one twice as many as the one before.
const FIRST: u32 = 10;
const SEGMENTS: usize = 23;
/// As many as an `int` can index.
const WORDS: usize = 1 << 31;
/// A segment of this many words is cleared by giving its pages back.
const RELEASE_FROM: usize = 16 << 10;
const PAGE: usize = 64;
/// What a failure leaves: NaN as a float32, a float16 and a bfloat16, and INT_MAX as an integer.
pub const POISON: u32 = i32::MAX as u32;

static PADS: [OnceBox<[Pad; PAGE]>; SLOTS / PAGE] = [const { OnceBox::new() }; SLOTS / PAGE];

#[derive(Default)]
#[repr(align(64))]
struct Pad {
    /// The handle of its session, or 0.
    owner: AtomicUsize,
    /// The writes that are under way without the lock.
    writers: AtomicU32,
    /// A bit for each segment that may hold something other than zeros.
    dirty: AtomicU32,
    /// What a word is until it is written: 0 or [`POISON`]. Words are stored XORed with this, so
    /// memory of zeros stands for either.
    blank: AtomicU32,
    segments: [AtomicPtr<AtomicU32>; SEGMENTS],
}

/// The segment that holds a word, and its place there.
#[inline]
fn locate(index: usize) -> (usize, usize) {
    let shifted = index + (1 << FIRST);
    let top = shifted.ilog2();
    ((top - FIRST) as usize, shifted - (1 << top))
}

#[inline]
fn find(s: *mut tnn_session) -> Option<&'static Pad> {
    let slot = slot_of(s);
    Some(&PADS[slot / PAGE].get()?[slot % PAGE])
}

/// A word of a live session, if it has memory.
#[inline]
pub fn peek(s: *mut tnn_session, index: u32) -> Option<u32> {
    let (pad, (segment, place)) = (find(s)?, locate(index as usize));
    let word = pad.segment(segment)?[place].load(Acquire) ^ pad.blank.load(Acquire);
    pad.is_owned_by(s).then_some(word)
}

/// Writes a word of a live session, and says so, if that session has written its segment before.
#[inline]
pub fn poke(s: *mut tnn_session, index: u32, word: u32) -> bool {
    let (Some(pad), (segment, place)) = (find(s), locate(index as usize)) else { return false };
    pad.writers.fetch_add(1, SeqCst);
    let is_ready = (index as usize) < WORDS && pad.dirty.load(Relaxed) >> segment & 1 == 1;
    let words = pad.segment(segment).filter(|_| is_ready && pad.is_owned_by(s));
    words.inspect(|words| words[place].store(word ^ pad.blank.load(Relaxed), Release));
    pad.writers.fetch_sub(1, Release);
    words.is_some()
}

impl Pad {
    #[inline]
    fn is_owned_by(&self, s: *mut tnn_session) -> bool {
        self.owner.load(SeqCst) == s.addr() && !s.is_null()
    }

    #[inline]
    fn segment(&self, segment: usize) -> Option<&'static [AtomicU32]> {
        let start = self.segments[segment].load(Acquire);
        // SAFETY: `map` made it with this length, and it is never unmapped.
        (!start.is_null()).then(|| unsafe { slice::from_raw_parts(start, 1 << FIRST << segment) })
    }

    /// Zeroes the memory of the segments whose bits are set.
    fn clear(&self, segments: u32) {
        for words in each_of(segments).filter_map(|segment| self.segment(segment)) {
            if words.len() < RELEASE_FROM || map(Some(words), words.len()).is_none() {
                words.iter().for_each(|word| word.store(0, Release));
            }
        }
    }

    fn writable_segment(&self, segment: usize) -> Result<&'static [AtomicU32]> {
        if self.segment(segment).is_none() {
            let start = map(None, 1 << FIRST << segment).unwrap_or_default();
            self.segments[segment].store(start, Release);
        }
        let words =
            self.segment(segment).ok_or_else(|| error!(Memory, "out of memory for scratch"));
        words.inspect(|_| _ = self.dirty.fetch_or(1 << segment, Relaxed))
    }
}

/// Maps `len` words of zeros, in place of the segment at `old` if that is given.
fn map(old: Option<&[AtomicU32]>, len: usize) -> Option<*mut AtomicU32> {
    let (start, fixed) = old.map_or((ptr::null(), 0), |old| (old.as_ptr(), libc::MAP_FIXED));
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
    // SAFETY: the pages are new, or are a whole segment, whose words may change at any time.
    let start =
        unsafe { libc::mmap(start.cast_mut().cast(), 4 * len, access, flags | fixed, -1, 0) };
    (start != libc::MAP_FAILED).then(|| start.cast())
}

/// A session's hold on its pad. Words that it has not written are zeros, or else poison.
#[derive(Default)]
pub struct Scratch {
    pad: Option<&'static Pad>,
    /// Why a value could not be staged, until an upload has reported it.
    pub lost: Option<Error>,
}

impl Scratch {
    pub fn read(&self, first: usize, words: &mut [u32]) {
        let blank = self.pad.map_or(0, |pad| pad.blank.load(Relaxed));
        words.fill(blank);
        for (segment, place, part) in pieces(first, words.len()) {
            let Some(own) = self.pad.and_then(|pad| pad.segment(segment)) else { continue };
            words[part]
                .iter_mut()
                .zip(&own[place..])
                .for_each(|(to, word)| *to ^= word.load(Relaxed));
        }
    }

    /// `own` is the handle of the session.
    pub fn write(&mut self, own: Handle, first: usize, words: &[u32]) -> Result<()> {
        Self::check_len(first + words.len())?;
        let pad = self.claim(own)?;
        let blank = pad.blank.load(Relaxed);
        for (segment, place, part) in pieces(first, words.len()) {
            let pairs = pad.writable_segment(segment)?[place..].iter().zip(&words[part]);
            pairs.for_each(|(to, &word)| to.store(word ^ blank, Release));
        }
        Ok(())
    }

    fn claim(&mut self, own: Handle) -> Result<&'static Pad> {
        let page = || Box::new(std::array::from_fn(|_| Pad::default()));
        let pad = *self.pad.insert(&PADS[own.slot / PAGE].get_or_init(page)[own.slot % PAGE]);
        pad.owner.store(own.encode::<tnn_session>()?.addr(), SeqCst);
        Ok(pad)
    }

    /// Makes every word [`POISON`], after a call that should have left values here has failed.
    pub fn poison(&mut self, own: Handle) {
        if let Ok(pad) = self.claim(own) {
            pad.clear(pad.dirty.load(Relaxed));
            pad.blank.store(POISON, Release);
        }
    }

    pub fn check_len(words: usize) -> Result<()> {
        ensure!(words <= WORDS, Memory, "scratch holds at most 2^31 values; use the array calls");
        Ok(())
    }

    /// Leaves the pad as zeros for the next session in its slot.
    pub fn vacate(&self) {
        let Some(pad) = self.pad else { return };
        pad.owner.store(0, SeqCst);
        let (is_quiet, dirty) = (pad.writers.load(SeqCst) == 0, pad.dirty.swap(0, Relaxed));
        pad.clear(dirty);
        pad.blank.store(0, Release);
        // A write that raced with the free may yet land here, so no one else gets these words.
        for segment in each_of(dirty).filter(|_| !is_quiet) {
            pad.segments[segment].store(ptr::null_mut(), Release);
        }
    }
}

/// The segments whose bits are set.
fn each_of(segments: u32) -> impl Iterator<Item = usize> {
    (0..SEGMENTS).filter(move |segment| segments >> segment & 1 == 1)
}

/// Cuts `len` words from `first` into a segment, a place there, and which of the words they are.
fn pieces(first: usize, len: usize) -> impl Iterator<Item = (usize, usize, Range<usize>)> {
    let (mut done, len) = (0, len.min(WORDS.saturating_sub(first)));
    std::iter::from_fn(move || {
        let (start, (segment, place)) = (done, locate(first + done));
        done = len.min(start + (1 << FIRST << segment) - place);
        (start < len).then_some((segment, place, start..done))
    })
}
