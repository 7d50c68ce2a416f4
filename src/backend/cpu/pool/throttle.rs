//! Finds how many threads a plan of short steps is quickest on.
//!
//! Whether a step of a few microseconds gains from another core depends on how far away that core
//! is, which differs between machines, and on a virtual one from minute to minute. So such a plan now
//! and then tries half or twice as many threads, and keeps what is quicker. No result depends on it.

use std::cell::Cell;
use std::time::{Duration, SystemTime};

/// Trials take one *slot* in so many. The clock says which, so that the plans of a model's layers
/// have theirs together, and keep the workers awake for each other.
const SLOT: Duration = Duration::from_millis(2);
const PERIOD: u128 = 32;
/// The seconds of a step that surely gains from a second thread. More threads need longer ones.
const LONG_STEP: f32 = 16e-6;
/// What each run counts for in the running averages.
const WEIGHT: f32 = 0.25;
/// A trial wins if its runs take less than this share of the usual time.
const WINNING: f32 = 0.95;

thread_local!(static LIMIT: Cell<usize> = const { Cell::new(usize::MAX) });

/// The most threads that a job of this thread may have.
pub fn limit() -> usize {
    LIMIT.get()
}

#[derive(Clone, Copy)]
enum Trial {
    More,
    Fewer,
}

pub struct Throttle {
    /// The threads of the widest step, and how many times that is halved.
    widest: usize,
    halvings: u32,
    /// The seconds from which a run is too long to need trials.
    long_run: f32,
    /// The seconds that a run takes, and by [`Trial`] the share of them that it took in one.
    usual: f32,
    shares: [f32; 2],
}

/// A run, whose jobs are limited until this is dropped.
pub struct Timing<'a> {
    throttle: &'a mut Throttle,
    trial: Option<Trial>,
    start: SystemTime,
    outer_limit: usize,
}

impl Timing<'_> {
    /// Counts a run that has not failed.
    pub fn finish(self) {
        if let Ok(time) = self.start.elapsed() {
            self.throttle.note(self.trial, time.as_secs_f32().max(f32::MIN_POSITIVE));
        }
    }
}

impl Drop for Timing<'_> {
    fn drop(&mut self) {
        LIMIT.set(self.outer_limit);
    }
}

impl Throttle {
    /// For steps that ask for `widths` threads, unless they all run alone.
    pub fn new(widths: impl Iterator<Item = usize> + Clone) -> Option<Self> {
        let shared = widths.filter(|&width| width > 1);
        let (widest, steps) = (shared.clone().max()?, shared.count());
        let long_run = steps as f32 * LONG_STEP * (1 + widest.ilog2()) as f32 / 2.0;
        Some(Self { widest, halvings: 0, long_run, usual: f32::INFINITY, shares: [1.0; 2] })
    }

    /// Begins a run.
    pub fn start(&mut self) -> Timing<'_> {
        let start = SystemTime::now();
        let trial = self.trial_at(start.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default());
        Timing { outer_limit: LIMIT.replace(self.threads(trial)), throttle: self, trial, start }
    }

    fn trial_at(&self, now: Duration) -> Option<Trial> {
        match now.as_millis() / SLOT.as_millis() % (2 * PERIOD) {
            0 if self.halvings > 0 => Some(Trial::More),
            PERIOD if self.threads(None) > 1 && self.usual < self.long_run => Some(Trial::Fewer),
            _ => None,
        }
    }

    fn halvings(&self, trial: Option<Trial>) -> u32 {
        match trial {
            None => self.halvings,
            Some(Trial::More) => self.halvings - 1,
            Some(Trial::Fewer) => self.halvings + 1,
        }
    }

    fn threads(&self, trial: Option<Trial>) -> usize {
        self.widest.div_ceil(1 << self.halvings(trial))
    }

    /// A run that the system has held up counts only as a slow one.
    fn note(&mut self, trial: Option<Trial>, seconds: f32) {
        let Some(own) = trial else {
            let seconds = seconds.min(1.25 * self.usual);
            // The first runs are far slower than the rest, and must be forgotten at once.
            self.usual = (1.25 * seconds).min(self.usual * (1.0 - WEIGHT) + seconds * WEIGHT);
            return;
        };
        let share =
            self.shares[own as usize] * (1.0 - WEIGHT) + (seconds / self.usual).min(1.5) * WEIGHT;
        self.shares[own as usize] = share;
        if share < WINNING {
            (self.halvings, self.usual) = (self.halvings(trial), self.usual * share);
            self.shares = [1.0; 2];
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A plan of ten steps on a made-up machine, whose clock is `now`.
    struct Machine {
        throttle: Throttle,
        now: Duration,
    }

    impl Machine {
        fn new(threads: usize) -> Self {
            let throttle = Throttle::new([threads; 10].into_iter()).unwrap();
            Self { throttle, now: Duration::from_millis(5) }
        }

        /// The threads of each run in two seconds, in which every 47th is held up.
        fn runs(&mut self, microseconds: impl Fn(usize) -> u64) -> Vec<usize> {
            let (end, mut all) = (self.now + Duration::from_secs(2), Vec::new());
            while self.now < end {
                let trial = self.throttle.trial_at(self.now);
                let threads = self.throttle.threads(trial);
                let delay = if all.len() % 47 == 0 { 3000 } else { 0 };
                let time = Duration::from_micros(microseconds(threads) + delay);
                self.throttle.note(trial, time.as_secs_f32());
                self.now += time;
                all.push(threads);
            }
            all
        }

        fn settles_on(&mut self, best: usize, microseconds: impl Fn(usize) -> u64) {
            self.runs(&microseconds);
            let runs = self.runs(&microseconds);
            let others = runs.iter().filter(|&&threads| threads != best).count();
            assert!(20 * others < runs.len(), "{others} of {} were not on {best}", runs.len());
        }
    }

    #[test]
    fn it_follows_the_quickest_number_of_threads_as_that_changes() {
        let mut machine = Machine::new(16);
        for best in [4, 16, 1, 8] {
            machine.settles_on(best, |threads| {
                60 + 20 * u64::from(threads.ilog2().abs_diff(best.ilog2()))
            });
        }
    }

    #[test]
    fn long_steps_always_have_all_their_threads() {
        assert!(Machine::new(6).runs(|_| 1000).iter().all(|&threads| threads == 6));
    }

    #[test]
    fn the_limit_ends_with_the_run_even_if_that_fails() {
        assert!(Throttle::new([1, 1].into_iter()).is_none());
        let mut throttle = Throttle::new([1, 3, 2].into_iter()).unwrap();
        let unfinished = throttle.start();
        assert_eq!(limit(), 3);
        drop(unfinished);
        assert_eq!(limit(), usize::MAX);
    }
}
