//! A thread pool with work stealing.
//!
//! A job is a range of units, dealt out into one lane for each thread. A thread works through its
//! own lane from the front, which keeps the same data on the same core from one replay to the
//! next, and then takes from the backs of the others. Work is only ever claimed, never assigned,
//! so the caller finishes the job alone if no worker shows up.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{hint, ptr, thread};

use crate::error::{catch_panic, silence_guarded_panics};
use crate::process::{StandardFloats, fork_count, interrupt, spawn_background};

/// A waiting thread spins this long, and then offers its core to others.
const SPIN: Duration = Duration::from_micros(10);
/// After this long it sleeps. It covers the gaps between steps, and between calls in a loop.
const STAY_AWAKE: Duration = Duration::from_micros(300);

/// Work that can be interrupted goes in time slices, which grow until they take this long.
const TIME_SLICE: Duration = Duration::from_millis(5);

/// Does some units of a job, on the thread with the given index.
type Task<'a> = &'a (dyn Fn(Range<usize>, usize) + Sync);

pub struct Pool {
    threads: usize,
    /// Null until first needed. A crew is never freed, because its workers never exit.
    crew: AtomicPtr<Crew>,
}

struct Crew {
    /// The workers exist only in the process that started them.
    forks: u32,
    lanes: Box<[Lane]>,
    busy: AtomicBool,
    job: AtomicPtr<Job<'static>>,
    unfinished: AtomicUsize,
}

struct Job<'a> {
    task: Task<'a>,
    width: usize,
    panicked: AtomicBool,
}

#[derive(Default)]
#[repr(align(128))]
struct Lane {
    /// The units that no one has claimed: the first in the low half, the end in the high half.
    units: AtomicU64,
    asleep: AtomicBool,
    bed: Mutex<()>,
    alarm: Condvar,
}

impl Pool {
    /// A pool of `threads`, counting the caller's. None starts until there is work.
    pub const fn new(threads: usize) -> Self {
        let crew = AtomicPtr::new(ptr::null_mut());
        Self { threads, crew }
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Starts the workers now, so that the first job does not have to.
    pub fn start(&self) {
        self.crew();
    }

    /// Calls `task` on ranges that cover `0..units` once, on at most `width` threads. Calls that
    /// overlap in time get different thread indices, all below `width`.
    ///
    /// Inside [`interrupt::abandonable`], units are skipped once the interrupt is raised.
    pub fn run(&self, units: usize, width: usize, task: Task) {
        let Some(interrupt) = interrupt::abandoned_by() else {
            return self.share_out(units, width, task);
        };
        let slice = AtomicUsize::new(1);
        self.share_out(units, width, &|mut units, thread| {
            while !units.is_empty() && !interrupt.is_raised() {
                let count = units.len().min(slice.load(Relaxed));
                // Reading the clock stalls a core, so it is done only if a longer time slice would help.
                let start = (count < units.len()).then(Instant::now);
                task(units.start..units.start + count, thread);
                units.start += count;
                if start.is_some_and(|start| start.elapsed() < TIME_SLICE) {
                    slice.fetch_max(2 * count, Relaxed);
                }
            }
        });
    }

    fn share_out(&self, units: usize, width: usize, task: Task) {
        let width = width.min(self.threads);
        if width <= 1 || units <= 1 {
            return task(0..units, 0);
        }
        let crew = self.crew();
        for first in 0..units {
            let rest = units - first;
            if rest <= u32::MAX as usize && !crew.busy.swap(true, Acquire) {
                let shifted = |units: Range<usize>, thread| {
                    task(first + units.start..first + units.end, thread);
                };
                return crew.lead(rest, width.min(rest), &shifted);
            }
            // Another session has the workers. Make progress rather than wait, and ask again.
            task(first..first + 1, 0);
        }
    }

    fn crew(&self) -> &'static Crew {
        let forks = fork_count();
        loop {
            let current = self.crew.load(Acquire);
            // SAFETY: the pointer is null or a leaked crew.
            if let Some(crew) = unsafe { current.as_ref() }.filter(|crew| crew.forks == forks) {
                return crew;
            }
            // Here, so that a job's first guard does not allocate the hook in a replay.
            silence_guarded_panics();
            let crew: &'static Crew = Box::leak(Box::new(Crew {
                forks,
                lanes: (0..self.threads).map(|_| Lane::default()).collect(),
                busy: AtomicBool::new(false),
                job: AtomicPtr::default(),
                unfinished: AtomicUsize::new(0),
            }));
            let fresh = ptr::from_ref(crew).cast_mut();
            if (self.crew.compare_exchange(current, fresh, Release, Relaxed)).is_ok() {
                // The lane of a worker that cannot start is emptied by the others.
                let _ = (1..self.threads)
                    .try_for_each(|index| spawn_background("tannin", move || crew.serve(index)));
            }
        }
    }
}

impl Crew {
    /// Runs a job from the caller's thread, which has set `busy`.
    fn lead(&self, units: usize, width: usize, task: Task) {
        let panicked = AtomicBool::new(false);
        let job = Job { task, width, panicked };
        (self.job).store(ptr::from_ref(&job).cast_mut().cast(), Relaxed);
        self.unfinished.store(units, Relaxed);
        for (index, lane) in self.lanes[..width].iter().enumerate().rev() {
            lane.fill(units * index / width..units * (index + 1) / width);
        }

        let done = self.take_part(&job, 0, 0..0);
        self.unfinished.fetch_sub(done, Release);
        while !wait_briefly(|| self.unfinished.load(Acquire) == 0) {
            thread::sleep(SPIN);
        }
        self.busy.store(false, Release);
        assert!(!job.panicked.into_inner(), "a kernel panicked");
    }

    fn serve(&self, index: usize) {
        let (lane, _floats) = (&self.lanes[index], StandardFloats::enter());
        loop {
            if !wait_briefly(|| lane.has_work()) {
                lane.sleep();
            }
            if let Some(units) = lane.claim(End::Front) {
                // SAFETY: the claim saw the job published, and `lead` keeps the job alive until
                // these units are reported finished, which is after its last use here.
                let job = unsafe { &*self.job.load(Relaxed) };
                let done = self.take_part(job, index, units);
                self.unfinished.fetch_sub(done, Release);
            }
        }
    }

    /// Does the units already `claimed`, then all that are left; returns how many it did.
    fn take_part(&self, job: &Job, index: usize, claimed: Range<usize>) -> usize {
        let mut done = 0;
        let mut perform = |units: Range<usize>| {
            done += units.len();
            let outcome = catch_panic(|| {
                (job.task)(units, index);
                Ok(())
            });
            if outcome.is_err() {
                job.panicked.store(true, Relaxed);
            }
        };
        if !claimed.is_empty() {
            perform(claimed);
        }
        for offset in 0..job.width {
            let lane = &self.lanes[(index + offset) % job.width];
            let end = if offset == 0 { End::Front } else { End::Back };
            while let Some(units) = lane.claim(end) {
                perform(units);
            }
        }
        done
    }
}

#[derive(Clone, Copy)]
enum End {
    Front,
    Back,
}

fn encode(units: Range<usize>) -> u64 {
    (units.end as u64) << 32 | units.start as u64
}

fn decode(word: u64) -> Range<usize> {
    word as u32 as usize..(word >> 32) as usize
}

impl Lane {
    fn has_work(&self) -> bool {
        !decode(self.units.load(SeqCst)).is_empty()
    }

    /// With `sleep`: each stores its own word before it loads the other's, so no wake-up is lost.
    fn fill(&self, units: Range<usize>) {
        self.units.store(encode(units), SeqCst);
        if self.asleep.load(SeqCst) {
            drop(self.bed.lock());
            self.alarm.notify_one();
        }
    }

    fn sleep(&self) {
        let bed = self.bed.lock().unwrap_or_else(PoisonError::into_inner);
        self.asleep.store(true, SeqCst);
        if !self.has_work() {
            drop(self.alarm.wait(bed));
        }
        self.asleep.store(false, SeqCst);
    }

    /// Takes a third of what is left: few claims early on, and small ones near the finish.
    fn claim(&self, end: End) -> Option<Range<usize>> {
        let split = |word| {
            let left = decode(word);
            let share = left.len().div_ceil(3);
            match end {
                End::Front => (left.start..left.start + share, left.start + share..left.end),
                End::Back => (left.end - share..left.end, left.start..left.end - share),
            }
        };
        let before = self.units.fetch_update(Acquire, Relaxed, |word| {
            let (taken, rest) = split(word);
            (!taken.is_empty()).then(|| encode(rest))
        });
        before.ok().map(|word| split(word).0)
    }
}

/// Waits up to [`STAY_AWAKE`] for `ready`, and says whether it came.
fn wait_briefly(ready: impl Fn() -> bool) -> bool {
    let mut start = None;
    loop {
        for _ in 0..16 {
            if ready() {
                return true;
            }
            hint::spin_loop();
        }
        match start.get_or_insert_with(Instant::now).elapsed() {
            waited if waited > STAY_AWAKE => return false,
            waited if waited > SPIN => thread::yield_now(),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU8;

    use super::*;

    fn assert_covers_once(pool: &Pool, units: usize, width: usize) {
        let visits: Vec<_> = (0..units).map(|_| AtomicU8::new(0)).collect();
        let in_use: Vec<_> = (0..width).map(|_| AtomicBool::new(false)).collect();
        pool.run(units, width, &|range, thread| {
            assert!(!in_use[thread].swap(true, SeqCst));
            range.for_each(|unit| _ = visits[unit].fetch_add(1, SeqCst));
            in_use[thread].store(false, SeqCst);
        });
        assert!(visits.iter().all(|count| count.load(SeqCst) == 1));
    }

    #[test]
    fn every_unit_runs_once_while_several_callers_compete() {
        let pool = Pool::new(4);
        thread::scope(|scope| {
            for _ in 0..3 {
                scope
                    .spawn(|| (0..2000).for_each(|i| assert_covers_once(&pool, i % 97, 1 + i % 5)));
            }
        });
    }

    #[test]
    fn a_sleeping_worker_is_woken_and_takes_part() {
        let pool = Pool::new(2);
        pool.start();
        while !pool.crew().lanes[1].asleep.load(SeqCst) {
            thread::yield_now();
        }
        // Neither unit can finish unless the other is running.
        let both = std::sync::Barrier::new(2);
        let leaders = AtomicUsize::new(0);
        pool.run(2, 2, &|_, _| {
            leaders.fetch_add(usize::from(both.wait().is_leader()), SeqCst);
        });
        assert_eq!(leaders.into_inner(), 1);
    }

    #[test]
    fn a_stalled_thread_holds_back_only_what_it_claimed() {
        let pool = Pool::new(2);
        let done = AtomicUsize::new(0);
        pool.run(100, 2, &|range, _| {
            while range.contains(&50) && done.load(SeqCst) < 100 - range.len() {
                thread::yield_now();
            }
            done.fetch_add(range.len(), SeqCst);
        });
        assert_eq!(done.into_inner(), 100);
    }

    #[test]
    fn a_panicking_task_fails_its_job_and_leaves_the_pool_working() {
        let pool = Pool::new(3);
        let failed = catch_panic(|| {
            pool.run(64, 3, &|range, _| assert!(!range.contains(&40)));
            Ok(())
        });
        assert!(failed.is_err());
        assert_covers_once(&pool, 64, 3);
    }
}
