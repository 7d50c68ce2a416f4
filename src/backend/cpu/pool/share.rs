//! The units in a lane that no one has claimed, as one word.

use std::ops::Range;

use super::{MAX_THREADS, Team};

/// The bits for a unit's number. A longer job is run in pieces.
const UNIT_BITS: u32 = 21;
pub const MOST_UNITS: usize = (1 << UNIT_BITS) - 1;
const WORKER_BITS: u32 = MAX_THREADS.next_power_of_two().ilog2();
// A team's width may be `MAX_THREADS` itself, which takes one more bit.
const _: () = assert!(2 * UNIT_BITS + 2 * WORKER_BITS < u64::BITS);

pub struct Share {
    pub units: Range<usize>,
    /// Those who may claim them.
    pub team: Team,
}

#[derive(Clone, Copy)]
pub enum End {
    Front,
    Back,
}

impl Share {
    /// What one `thread` starts with, of a job of `units`.
    pub fn dealt(units: usize, team: Team, thread: usize) -> Self {
        Self { units: units * thread / team.width..units * (thread + 1) / team.width, team }
    }

    /// Takes a third of what is left: few claims early on, and small ones near the finish.
    pub fn take(&mut self, end: End) -> Option<Range<usize>> {
        let (Range { start, end: stop }, third) =
            (self.units.clone(), self.units.len().div_ceil(3));
        let taken;
        (taken, self.units) = match end {
            End::Front => (start..start + third, start + third..stop),
            End::Back => (stop - third..stop, start..stop - third),
        };
        (third > 0).then_some(taken)
    }

    pub fn encode(self) -> u64 {
        let Self { units: Range { start, end }, team: Team { first, width } } = self;
        let [start, end, first, width] = [start, end, first, width].map(|n| n as u64);
        ((width << WORKER_BITS | first) << UNIT_BITS | end) << UNIT_BITS | start
    }

    pub fn decode(word: u64) -> Self {
        let [start, end, team] = [0, 1, 2].map(|at| (word >> (at * UNIT_BITS)) as usize);
        let team = Team { first: team % (1 << WORKER_BITS), width: team >> WORKER_BITS };
        Self { units: start & MOST_UNITS..end & MOST_UNITS, team }
    }
}
