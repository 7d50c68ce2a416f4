//! The gradients of attention. A [`Strip`](super::strip::Strip) of queries at a time finds its
//! weights again, and holds no scores but its own.
//!
//! The gradient of a key is a sum over all the queries that it serves, so one unit of work has all
//! of those. Where that makes too few units, the strips are dealt into *parts*, whose sums are
//! added up afterwards. The shapes alone decide that.

mod sweep;
mod weights;

use super::super::batch::add_to;
use super::super::simd::{Simd, with_simd};
use super::super::walk::Walk;
use super::super::{Disjoint, elementwise};
use super::{FusedAttention, Job, MAX_LANES, Operands};
use sweep::Sweep;

/// Parts are added until there are this many units, each with at least `STRIPS`.
const UNITS: usize = 16;
const STRIPS: usize = 4;

pub struct AttentionBackward {
    pub forward: FusedAttention,
    /// For each matrix of keys, the first group that it serves.
    pub owners: Walk<1>,
    /// From there to each group that it serves. There are several if the keys are broadcast.
    pub sharers: Walk<1>,
    /// Where each row starts in the gradient of the result.
    pub gradient_rows: Walk<1>,
    /// Whether the result is the gradient of the scores, or those of `q`, `k` and `v`.
    pub of_scores: bool,
}

impl AttentionBackward {
    pub fn width(&self) -> usize {
        match self.is_flat() {
            true => 1,
            false => self.forward.width_for(3 * self.forward.keys).min(self.units()),
        }
    }

    /// The values of scratch that [`run`](Self::run) needs.
    pub fn scratch_len(&self) -> usize {
        if self.is_flat() {
            return 0;
        }
        let others =
            (self.parts() - 1) * self.owners.len * self.sum_lengths().iter().sum::<usize>();
        self.width()
            .saturating_mul(self.scratch_per_thread())
            .saturating_add(others.next_multiple_of(MAX_LANES))
    }

    pub fn run(&self, operands: &Operands, gradient: &[f32], out: &mut [f32], scratch: &mut [f32]) {
        if self.is_flat() {
            return out.fill(0.0);
        }
        let (of, parts, share) = (&self.forward, self.parts(), self.scratch_per_thread());
        let [of_k, of_v] = self.sum_lengths();
        let whole = self.owners.len * (of_k + of_v);
        let (rows, sums) = out.split_at_mut(out.len() - whole);
        let others = ((parts - 1) * whole).next_multiple_of(MAX_LANES);
        let (others, scratch) = scratch.split_at_mut(others);
        let others = &mut others[..(parts - 1) * whole];

        let job = Job::new(of, operands, rows);
        let (first, later) = (Disjoint::new(sums), Disjoint::new(others));
        of.cpu.with_scratch(self.units(), self.width(), (scratch, share), |units, scratch| {
            for unit in units {
                let (owner, part) = (unit / parts, unit % parts);
                let (all, start) =
                    if part == 0 { (&first, 0) } else { (&later, (part - 1) * whole) };
                let [k, v] = [start + owner * of_k, start + self.owners.len * of_k + owner * of_v];
                // SAFETY: the pool gives out each unit once.
                with_simd!(of.cpu.isa, simd => simd.enter(#[inline(always)] || unsafe {
                    let mut sweep = Sweep::new(simd, self, &job, gradient, scratch);
                    self.unit(&mut sweep, owner, part);
                    sweep.finish([all.part(k..k + of_k), all.part(v..v + of_v)]);
                }));
            }
        });
        if !others.is_empty() {
            self.add_up(others, sums);
        }
    }

    /// Later strips see more keys, so the parts take them in turn.
    ///
    /// # Safety
    /// No other thread may have this part of this owner.
    #[inline(always)]
    unsafe fn unit<S: Simd>(&self, sweep: &mut Sweep<S>, owner: usize, part: usize) {
        let ([first], strips) = (self.owners.start(owner), self.strips());
        for strip in (part..self.sharers.len * strips).step_by(self.parts()) {
            let [further] = self.sharers.start(strip / strips);
            // SAFETY: the caller's promise.
            unsafe { sweep.strip(first + further, strip % strips) };
        }
    }

    /// Adds the sums of the later parts to those of the first.
    fn add_up(&self, others: &[f32], sums: &mut [f32]) {
        let (cpu, whole) = (self.forward.cpu, sums.len());
        let width = elementwise::width(cpu, others.len()).min(self.width());
        cpu.for_each_part(width, sums, elementwise::CHUNK, |offset, sums| {
            with_simd!(cpu.isa, simd => simd.enter(#[inline(always)] || {
                for part in others.chunks_exact(whole) {
                    add_to(simd, &part[offset..][..sums.len()], sums);
                }
            }));
        });
    }

    /// Whether the result of the attention is empty or all zeros, whatever the operands.
    fn is_flat(&self) -> bool {
        let of = &self.forward;
        [of.groups.len, of.rows(), of.keys, of.value_size].contains(&0)
    }

    /// Those of one group.
    fn strips(&self) -> usize {
        self.forward.rows().div_ceil(2 * self.forward.cpu.isa.traits().lanes)
    }

    fn parts(&self) -> usize {
        (UNITS / self.owners.len).min(self.sharers.len * self.strips() / STRIPS).max(1)
    }

    fn units(&self) -> usize {
        self.owners.len * self.parts()
    }

    /// The keys whose gradients are summed.
    fn summed_keys(&self) -> usize {
        if self.of_scores { 0 } else { self.forward.keys }
    }

    /// Those of the gradients of one matrix of keys, and of values.
    fn sum_lengths(&self) -> [usize; 2] {
        [self.forward.key_size, self.forward.value_size].map(|size| self.summed_keys() * size)
    }

    fn scratch_per_thread(&self) -> usize {
        sweep::pieces(self).into_iter().fold(0, usize::saturating_add)
    }
}
