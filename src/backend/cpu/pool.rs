//! A thread pool with work stealing.
//!
//! A job is a range of units, dealt out into one lane for each thread. A thread works through its
//! own lane from the front, which keeps the same data on the same core from one replay to the
//! next, and then takes from the backs of the others. Work is only ever claimed, never assigned,
//! so the caller finishes the job alone if no worker shows up.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, fence};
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

/// The bits for a unit's number in a [`Share`]. A longer job is run in pieces.
const UNIT_BITS: u32 = 26;
const MOST_UNITS: usize = (1 << UNIT_BITS) - 1;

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
    busy: Apart<AtomicBool>,
    job: Apart<AtomicPtr<Job<'static>>>,
    unfinished: Apart<AtomicUsize>,
    sleepers: Apart<AtomicUsize>,
}

/// On cache lines of its own, so that writing it slows no reader of its neighbours.
#[derive(Default)]
#[repr(align(128))]
struct Apart<T>(T);

struct Job<'a> {
    task: Task<'a>,
    panicked: AtomicBool,
}

#[derive(Default)]
struct Lane {
    /// An encoded [`Share`].
    share: Apart<AtomicU64>,
    asleep: AtomicBool,
    bed: Mutex<()>,
    alarm: Condvar,
}

/// The units in a lane that no one has claimed, and the width of their job.
struct Share {
    units: Range<usize>,
    width: usize,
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
        let (crew, mut first) = (self.crew(), 0);
        while first < units {
            // If another session has the workers, make progress rather than wait, and ask again.
            let is_free = !crew.busy.0.load(Relaxed) && !crew.busy.0.swap(true, Acquire);
            let count = if is_free { MOST_UNITS.min(units - first) } else { 1 };
            let shifted = move |units: Range<usize>, thread| {
                task(first + units.start..first + units.end, thread);
            };
            match is_free {
                true => crew.lead(count, width.min(count), &shifted),
                false => shifted(0..1, 0),
            }
            first += count;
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
                busy: Apart::default(),
                job: Apart::default(),
                unfinished: Apart::default(),
                sleepers: Apart::default(),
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
        let job = Job { task, panicked: AtomicBool::new(false) };
        self.job.0.store(ptr::from_ref(&job).cast_mut().cast(), Relaxed);
        self.unfinished.0.store(units, Relaxed);
        for (index, lane) in self.lanes[..width].iter().enumerate().rev() {
            let units = units * index / width..units * (index + 1) / width;
            lane.share.0.store(Share { units, width }.encode(), Release);
        }

        self.take_part(0, width);
        while !wait_briefly(|| self.unfinished.0.load(Acquire) == 0) {
            thread::sleep(SPIN);
        }
        self.busy.0.store(false, Release);
        assert!(!job.panicked.into_inner(), "a kernel panicked");
    }

    fn serve(&self, index: usize) {
        let (lane, _floats) = (&self.lanes[index], StandardFloats::enter());
        loop {
            if !wait_briefly(|| lane.has_work()) {
                self.sleep(lane);
            }
            self.take_part(index, lane.share().width);
        }
    }

    /// Empties its own lane, and then the others.
    fn take_part(&self, index: usize, width: usize) {
        self.wake_followers(index);
        self.empty(index, index);
        for other in (index + 1..width).chain(0..index) {
            // The next job may have begun meanwhile.
            if self.lanes[index].has_work() {
                return;
            }
            self.empty(other, index);
        }
    }

    /// Does what is left in a lane, and reports it at once, so that the job can end.
    fn empty(&self, lane: usize, index: usize) {
        let (end, mut done) = (if lane == index { End::Front } else { End::Back }, 0);
        while let Some(units) = self.lanes[lane].claim(end, index) {
            // SAFETY: the claim saw the job published, and `lead` keeps the job alive until these
            // units are reported finished, which is after its last use here.
            let job = unsafe { &*self.job.0.load(Relaxed) };
            done += units.len();
            let outcome = catch_panic(|| {
                (job.task)(units, index);
                Ok(())
            });
            if outcome.is_err() {
                job.panicked.store(true, Relaxed);
            }
        }
        if done > 0 {
            self.unfinished.0.fetch_sub(done, Release);
        }
    }

    /// Waking a thread takes microseconds, so each wakes only two others, as in a binary tree.
    ///
    /// With `sleep`: each has a fence between its own store and its look at the other's, so no
    /// wake-up is lost.
    fn wake_followers(&self, index: usize) {
        fence(SeqCst);
        if self.sleepers.0.load(Acquire) == 0 {
            return;
        }
        for lane in self.lanes.iter().skip(2 * index + 1).take(2) {
            if lane.asleep.load(Relaxed) && lane.has_work() {
                drop(lane.bed.lock());
                lane.alarm.notify_one();
            }
        }
    }

    fn sleep(&self, lane: &Lane) {
        let bed = lane.bed.lock().unwrap_or_else(PoisonError::into_inner);
        lane.asleep.store(true, Relaxed);
        self.sleepers.0.fetch_add(1, Release);
        fence(SeqCst);
        if !lane.has_work() {
            drop(lane.alarm.wait(bed));
        }
        lane.asleep.store(false, Relaxed);
        self.sleepers.0.fetch_sub(1, Relaxed);
    }
}

#[derive(Clone, Copy)]
enum End {
    Front,
    Back,
}

impl Share {
    fn encode(self) -> u64 {
        let [start, end, width] = [self.units.start, self.units.end, self.width].map(|n| n as u64);
        (width << UNIT_BITS | end) << UNIT_BITS | start
    }

    fn decode(word: u64) -> Self {
        let field = |at: u32| (word >> (at * UNIT_BITS)) as usize & MOST_UNITS;
        Self { units: field(0)..field(1), width: field(2) }
    }
}

impl Lane {
    fn share(&self) -> Share {
        Share::decode(self.share.0.load(Acquire))
    }

    fn has_work(&self) -> bool {
        !self.share().units.is_empty()
    }

    /// Takes a third of what is left: few claims early on, and small ones near the finish. A thread
    /// whose `index` is beyond the job's width gets nothing.
    fn claim(&self, end: End, index: usize) -> Option<Range<usize>> {
        let mut taken = 0..0;
        let claimed = self.share.0.fetch_update(Acquire, Relaxed, |word| {
            let Share { units: Range { start, end: stop }, width } = Share::decode(word);
            let third = (stop - start).div_ceil(3);
            let units;
            (taken, units) = match end {
                End::Front => (start..start + third, start + third..stop),
                End::Back => (stop - third..stop, start..stop - third),
            };
            (third > 0 && index < width).then(|| Share { units, width }.encode())
        });
        claimed.ok().map(|_| taken)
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
    fn sleeping_workers_are_all_woken_and_take_part() {
        let pool = Pool::new(9);
        for width in [2, 9, 5] {
            while pool.crew().sleepers.0.load(SeqCst) < 8 {
                thread::yield_now();
            }
            // No unit can finish unless all the others are running.
            let all = std::sync::Barrier::new(width);
            let leaders = AtomicUsize::new(0);
            pool.run(width, width, &|_, _| {
                leaders.fetch_add(usize::from(all.wait().is_leader()), SeqCst);
            });
            assert_eq!(leaders.into_inner(), 1);
        }
    }

    #[test]
    fn a_job_may_have_more_units_than_a_lane_can_count() {
        let (units, done, last) = (3 * MOST_UNITS + 5, AtomicUsize::new(0), AtomicUsize::new(0));
        Pool::new(2).run(units, 2, &|range, _| {
            done.fetch_add(range.len(), SeqCst);
            last.fetch_max(range.end, SeqCst);
        });
        assert_eq!([done.into_inner(), last.into_inner()], [units; 2]);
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
