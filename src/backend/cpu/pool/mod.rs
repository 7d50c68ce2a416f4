//! A thread pool with work stealing.
//!
//! A job is a range of units. Its caller hires a team of the workers that are free, and deals the
//! units out into one lane for each thread. A thread works through its own lane from the front,
//! which keeps the same data on the same core from one replay to the next, and then takes from the
//! backs of the others. Work is only ever claimed, never assigned, so the caller finishes the job
//! alone if no worker shows up.
#![allow(unsafe_code)]

mod lookahead;
mod roster;
mod share;
mod simulation;
#[cfg(test)]
mod tests;
mod throttle;

use std::fs::File;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, fence};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{hint, ptr, thread};

pub use lookahead::Stream;
use lookahead::{Cursor, Lookahead};
use roster::{Roster, Team};
use share::{End, MOST_UNITS, Share};
use simulation::Simulation;
pub use throttle::{Throttle, Timing};

use crate::error::{catch_panic, silence_guarded_panics};
use crate::process::{StandardFloats, fork_count, interrupt, spawn_background};

pub const MAX_THREADS: usize = 1024;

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
    simulation: Option<Simulation>,
}

struct Crew {
    /// The workers exist only in the process that started them.
    forks: u32,
    workers: Box<[Worker]>,
    roster: Apart<Roster>,
    lookahead: Apart<Lookahead>,
}

/// On cache lines of its own, so that writing it slows no reader of its neighbours.
#[derive(Default)]
#[repr(align(128))]
struct Apart<T>(T);

#[derive(Default)]
struct Worker {
    lane: Apart<Lane>,
    /// That of the caller whose team starts with this worker.
    leaders_lane: Apart<Lane>,
    asleep: AtomicBool,
    bed: Mutex<()>,
    alarm: Condvar,
}

#[derive(Default)]
struct Lane {
    /// An encoded [`Share`].
    share: AtomicU64,
    job: AtomicPtr<Job<'static>>,
}

struct Job<'a> {
    task: Task<'a>,
    /// The task's number for the unit that the lanes call 0.
    first: usize,
    panicked: AtomicBool,
    unfinished: Apart<AtomicUsize>,
}

impl Pool {
    /// A pool of `threads`, counting the caller's. None starts until there is work.
    pub const fn new(threads: usize) -> Self {
        assert!(threads <= MAX_THREADS);
        Self { threads, crew: AtomicPtr::new(ptr::null_mut()), simulation: None }
    }

    /// One whose threads take turns on the caller's, and which writes their times to `log`.
    pub fn simulated(threads: usize, log: File) -> Self {
        Self { simulation: Some(Simulation::new(log)), ..Self::new(threads) }
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Starts the workers now, so that the first job does not have to.
    pub fn start(&self) {
        self.crew();
    }

    /// For a plan whose steps ask for `widths` threads. A simulation's are never limited.
    pub fn throttle(&self, widths: impl Iterator<Item = usize> + Clone) -> Option<Throttle> {
        Throttle::new(widths).filter(|_| self.simulation.is_none())
    }

    /// Names the weights that idle threads should prefetch.
    pub fn expect(&self, stream: Stream) {
        // SAFETY: the pointer is null or a leaked crew.
        if let Some(crew) = unsafe { self.crew.load(Acquire).as_ref() } {
            crew.lookahead.0.expect(stream);
        }
    }

    /// Calls `task` on ranges that cover `0..units` once, on at most `width` threads. Calls that
    /// overlap in time get different thread indices, all below `width`.
    ///
    /// Inside [`interrupt::abandonable`], units are skipped once the interrupt is raised.
    pub fn run(&self, units: usize, width: usize, task: Task) {
        let Some(interrupt) = interrupt::abandoned_by() else {
            return self.share_out(units, width, task);
        };
        let slice = Apart(AtomicUsize::new(1));
        self.share_out(units, width, &|mut units, thread| {
            while !units.is_empty() && !interrupt.is_raised() {
                let count = units.len().min(slice.0.load(Relaxed));
                // Reading the clock stalls a core, so it is done only if a longer time slice would help.
                let start = (count < units.len()).then(Instant::now);
                task(units.start..units.start + count, thread);
                units.start += count;
                // All the threads learn this at about the same time, and only the first need say so.
                if start.is_some_and(|start| start.elapsed() < TIME_SLICE)
                    && slice.0.load(Relaxed) < 2 * count
                {
                    slice.0.store(2 * count, Relaxed);
                }
            }
        });
    }

    fn share_out(&self, units: usize, width: usize, task: Task) {
        let width = width.min(self.threads).min(units).min(throttle::limit());
        if width <= 1 {
            return task(0..units, 0);
        }
        if let Some(simulation) = &self.simulation {
            return simulation.run(units, width, task);
        }
        let (crew, mut first) = (self.crew(), 0);
        while first < units {
            let hired = crew.roster.0.hire(width);
            // A team that is short of workers does only its own lanes' worth, and then asks again.
            let own = match hired.team.width {
                all if all == width => units,
                fewer => units / width * fewer,
            };
            let piece = first..first + own.min(units - first).min(MOST_UNITS);
            first = piece.end;
            match hired.team.width.min(piece.len()) {
                1 => task(piece, 0),
                width => crew.lead(piece, Team { width, ..hired.team }, task),
            }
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
                workers: (1..self.threads).map(|_| Worker::default()).collect(),
                roster: Apart(Roster::new(self.threads)),
                lookahead: Apart::default(),
            }));
            let fresh = ptr::from_ref(crew).cast_mut();
            if (self.crew.compare_exchange(current, fresh, Release, Relaxed)).is_ok() {
                // The lane of a worker that cannot start is emptied by the others.
                let _ = (0..crew.workers.len())
                    .try_for_each(|worker| spawn_background("tannin", move || crew.serve(worker)));
            }
        }
    }
}

impl Crew {
    /// Runs a job from the thread of the caller, which has hired `team`.
    fn lead(&self, units: Range<usize>, team: Team, task: Task) {
        let (first, units) = (units.start, units.len());
        let job = Job { task, first, panicked: false.into(), unfinished: Apart(units.into()) };
        for thread in (0..team.width).rev() {
            let lane = self.lane(team, thread);
            lane.job.store(ptr::from_ref(&job).cast_mut().cast(), Relaxed);
            lane.share.store(Share::dealt(units, team, thread).encode(), Release);
        }

        let is_finished = || job.unfinished.0.load(Acquire) == 0;
        self.take_part(team, 0, |_| Some(0), is_finished);
        let mut cursor = Cursor::default();
        while !wait_briefly(is_finished, || self.lookahead.0.advance(0, &mut cursor)) {
            thread::sleep(SPIN);
        }
        assert!(!job.panicked.load(Relaxed), "a kernel panicked");
    }

    fn serve(&self, worker: usize) {
        let (own, _floats) = (&self.workers[worker], StandardFloats::enter());
        let (has_work, mut cursor) = (|| own.lane.0.has_work(), Cursor::default());
        loop {
            if !wait_briefly(has_work, || self.lookahead.0.advance(worker + 1, &mut cursor)) {
                self.sleep(own);
            }
            // Its team may break up at any time, so each claim looks at whose the units are.
            let (team, thread_in) = (own.lane.0.share().team, |team: Team| team.thread_of(worker));
            if let Some(thread) = thread_in(team) {
                self.take_part(team, thread, thread_in, has_work);
            }
        }
    }

    fn lane(&self, team: Team, thread: usize) -> &Lane {
        match thread {
            0 => &self.workers[team.first].leaders_lane.0,
            _ => &self.workers[team.worker(thread)].lane.0,
        }
    }

    /// Empties its own lane, and then the others until the job `is_over`, so that looking through
    /// empty lanes delays neither the end of this job nor the start of the next.
    fn take_part(
        &self,
        team: Team,
        thread: usize,
        thread_in: impl Fn(Team) -> Option<usize>,
        is_over: impl Fn() -> bool,
    ) {
        self.wake_followers(team, thread);
        self.lane(team, thread).empty(End::Front, &thread_in);
        for other in team.others(thread).take_while(|_| !is_over()) {
            self.lane(team, other).empty(End::Back, &thread_in);
        }
    }

    /// Waking a thread takes microseconds, so each wakes only two others, as in a binary tree.
    ///
    /// With `sleep`: each has a fence between its own store and its look at the other's, so no
    /// wake-up is lost.
    fn wake_followers(&self, team: Team, thread: usize) {
        if 2 * thread + 1 < team.width {
            fence(SeqCst);
        }
        for follower in (2 * thread + 1..team.width).take(2) {
            let worker = &self.workers[team.worker(follower)];
            if worker.asleep.load(Relaxed) && worker.lane.0.has_work() {
                drop(worker.bed.lock());
                worker.alarm.notify_one();
            }
        }
    }

    fn sleep(&self, worker: &Worker) {
        let bed = worker.bed.lock().unwrap_or_else(PoisonError::into_inner);
        worker.asleep.store(true, Relaxed);
        fence(SeqCst);
        if !worker.lane.0.has_work() {
            drop(worker.alarm.wait(bed));
        }
        worker.asleep.store(false, Relaxed);
    }
}

impl Lane {
    fn share(&self) -> Share {
        Share::decode(self.share.load(Acquire))
    }

    fn has_work(&self) -> bool {
        !self.share().units.is_empty()
    }

    /// Does what is left here, and reports it at once, so that the job can end.
    fn empty(&self, end: End, thread_in: impl Fn(Team) -> Option<usize>) {
        let (mut done, mut job) = (0, ptr::null());
        while let Some((units, thread)) = self.claim(end, &thread_in) {
            job = self.job.load(Relaxed);
            // SAFETY: the claim saw the job published, and `lead` keeps the job alive and in this
            // lane until these units are reported finished.
            let Job { task, first, panicked, .. } = unsafe { &*job };
            done += units.len();
            let outcome = catch_panic(|| {
                task(first + units.start..first + units.end, thread);
                Ok(())
            });
            if outcome.is_err() {
                panicked.store(true, Relaxed);
            }
        }
        if done > 0 {
            // SAFETY: as above, and this is its last use.
            unsafe { &(*job).unfinished.0 }.fetch_sub(done, Release);
        }
    }

    /// Some units, and the thread's index in their team. One that is not in it gets nothing.
    fn claim(
        &self,
        end: End,
        thread_in: impl Fn(Team) -> Option<usize>,
    ) -> Option<(Range<usize>, usize)> {
        let mut taken = None;
        let claimed = self.share.fetch_update(Acquire, Relaxed, |word| {
            let mut share = Share::decode(word);
            taken = Some((share.take(end)?, thread_in(share.team)?));
            Some(share.encode())
        });
        claimed.ok().and(taken)
    }
}

/// Waits up to [`STAY_AWAKE`] for `ready`, and says whether it came. `meanwhile` must be quick.
fn wait_briefly(ready: impl Fn() -> bool, mut meanwhile: impl FnMut()) -> bool {
    let mut start = None;
    loop {
        for _ in 0..16 {
            if ready() {
                return true;
            }
            meanwhile();
            hint::spin_loop();
        }
        match start.get_or_insert_with(Instant::now).elapsed() {
            waited if waited > STAY_AWAKE => return false,
            waited if waited > SPIN => thread::yield_now(),
            _ => {}
        }
    }
}
