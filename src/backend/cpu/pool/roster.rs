//! Which workers are taken, so that sessions that run at the same time share them.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// The bits that say who is taken. Each stands for one worker, or in a large pool for a few.
const SEATS: usize = 48;

pub struct Roster {
    /// The seats that are taken. Above them is the *demand*: the sum of the widths that the jobs at
    /// hand have asked for. If that wraps round, the shares are merely unfair.
    state: AtomicU64,
    threads: usize,
    workers_per_seat: usize,
    all_seats: u64,
}

/// A caller, which is thread 0, and the `width - 1` workers from the `first`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Team {
    pub first: usize,
    pub width: usize,
}

/// Lets its team go when dropped.
pub struct Hired<'a> {
    pub team: Team,
    roster: &'a Roster,
    /// What it added to the state.
    ticket: u64,
}

impl Roster {
    pub fn new(threads: usize) -> Self {
        let workers_per_seat = (threads - 1).div_ceil(SEATS).max(1);
        let all_seats = (1 << (threads - 1).div_ceil(workers_per_seat)) - 1;
        Self { state: AtomicU64::new(0), threads, workers_per_seat, all_seats }
    }

    /// A team of at most `width`, which may be the caller alone. It never waits. If the jobs at hand
    /// ask for more threads than there are, each gets a share in proportion to its width.
    pub fn hire(&self, width: usize) -> Hired<'_> {
        let mut state = self.state.load(Relaxed);
        loop {
            let share = match width + (state >> SEATS) as usize {
                demand if demand <= self.threads => width,
                demand => ((self.threads * width + (demand - 1) / 2) / demand).max(1),
            };
            let wanted = (share - 1).div_ceil(self.workers_per_seat);
            let (seat, seats) = longest_run(self.all_seats & !state, wanted);
            let ticket = (width as u64) << SEATS | ((1 << seats) - 1) << seat;
            match self.state.compare_exchange(state, state.wrapping_add(ticket), Acquire, Relaxed) {
                Ok(_) => {
                    let [first, workers] = [seat, seats].map(|n| n * self.workers_per_seat);
                    let width = share.min(1 + workers).min(self.threads - first);
                    return Hired { team: Team { first, width }, roster: self, ticket };
                }
                Err(changed) => state = changed,
            }
        }
    }
}

/// The position and length of the first longest run of ones, counting no more than `most` of each.
fn longest_run(mut bits: u64, most: usize) -> (usize, usize) {
    let mut best = (0, 0);
    while bits != 0 && best.1 < most {
        let at = bits.trailing_zeros() as usize;
        let len = (bits >> at).trailing_ones() as usize;
        if len > best.1 {
            best = (at, len.min(most));
        }
        bits &= u64::MAX << (at + len);
    }
    best
}

impl Drop for Hired<'_> {
    fn drop(&mut self) {
        self.roster.state.fetch_sub(self.ticket, Release);
    }
}

impl Team {
    /// The worker that is `thread`, which is not 0.
    pub fn worker(self, thread: usize) -> usize {
        self.first + thread - 1
    }

    pub fn thread_of(self, worker: usize) -> Option<usize> {
        Some(worker.checked_sub(self.first)? + 1).filter(|&thread| thread < self.width)
    }

    /// The other threads, in the order in which `thread` steals from them.
    pub fn others(self, thread: usize) -> impl Iterator<Item = usize> {
        (thread + 1..self.width).chain(0..thread)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn team(first: usize, width: usize) -> Team {
        Team { first, width }
    }

    #[test]
    fn a_job_takes_only_the_workers_that_it_needs() {
        let roster = Roster::new(16);
        let [a, b, c] = [3, 5, 8].map(|width| roster.hire(width));
        assert_eq!([a.team, b.team, c.team], [team(0, 3), team(2, 5), team(6, 8)]);
        drop(b);
        assert_eq!(roster.hire(4).team, team(2, 4));
    }

    #[test]
    fn wide_jobs_come_to_share_the_threads_evenly() {
        let roster = Roster::new(16);
        let [a, b] = [16; 2].map(|width| roster.hire(width));
        assert_eq!([a.team.width, b.team.width], [16, 1]);
        drop(a);
        let a = roster.hire(16);
        drop(b);
        assert_eq!([a.team, roster.hire(16).team], [team(0, 8), team(7, 8)]);
    }

    #[test]
    fn a_lone_job_gets_its_width_and_a_second_no_worker_of_the_first() {
        for threads in [1, 2, 49, 50, 64, 97, 98, 1023, 1024] {
            let roster = Roster::new(threads);
            for width in 1..=threads {
                let (a, b) = (roster.hire(width), roster.hire(threads));
                assert_eq!(a.team, team(0, width));
                assert!(b.team.width == 1 || b.team.first >= width - 1, "{:?}", b.team);
                assert!(b.team.first + b.team.width <= threads, "{:?}", b.team);
            }
        }
    }
}
