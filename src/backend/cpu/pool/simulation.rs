//! Many threads on one core, for `benches/simulation.py`. Each has a clock that counts only its own
//! work. The one that is furthest behind claims next, by the pool's rules, and its units are really
//! run and timed.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use super::{End, Share, Task, Team};

/// The log, and when the last job ended.
pub struct Simulation(Mutex<(BufWriter<File>, Instant)>);

impl Simulation {
    pub fn new(log: File) -> Self {
        Self(Mutex::new((BufWriter::with_capacity(2048, log), Instant::now())))
    }

    /// Logs six 64-bit numbers: the time of day, the time since the last job, the units, the width,
    /// the time of all the threads, and that of the slowest. Times are in nanoseconds.
    #[cold]
    pub fn run(&self, units: usize, width: usize, task: Task) {
        // A job within a task is part of that task's time.
        let Ok(mut state) = self.0.try_lock() else { return task(0..units, 0) };
        let (before, team) = (state.1.elapsed(), Team { first: 0, width });
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let mut lanes: Vec<_> = (0..width).map(|at| Share::dealt(units, team, at)).collect();
        let mut clocks = vec![Duration::ZERO; width];

        while let Some(thread) = (0..width).min_by_key(|&thread| clocks[thread]) {
            let own = lanes[thread].take(End::Front);
            let stolen = || team.others(thread).find_map(|other| lanes[other].take(End::Back));
            let Some(units) = own.or_else(stolen) else { break };
            let start = Instant::now();
            task(units, thread);
            clocks[thread] += start.elapsed();
        }

        let times =
            [now, before, clocks.iter().sum(), clocks.into_iter().max().unwrap_or_default()];
        let [now, before, all, slowest] = times.map(|time| time.as_nanos() as u64);
        let record = [now, before, units as u64, width as u64, all, slowest];
        // The benchmark notices a log that is cut short.
        let _ = state.0.write_all(record.map(u64::to_ne_bytes).as_flattened());
        state.1 = Instant::now();
    }
}
