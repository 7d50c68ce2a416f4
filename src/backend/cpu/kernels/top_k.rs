//! The positions of the greatest values in each row, in O(n + k log k).
//!
//! Values that beat the k-th best so far are collected as candidates, and whenever the room for
//! those runs out they are cut back to k. Most of a long row is dismissed a group at a time.

use std::cmp::Reverse;

use bytemuck::cast_slice_mut;

use super::fold::{Argmax, Fold, Ranked};
use super::simd::{Simd, with_simd};
use super::{Cpu, Disjoint, elementwise};

const GROUP: usize = 32;

pub struct TopK {
    pub rows: usize,
    /// The values in a row.
    pub len: usize,
    pub k: usize,
    /// The order of the `k` in the result.
    pub descending: bool,
}

impl TopK {
    pub fn width(&self, cpu: Cpu) -> usize {
        elementwise::width(cpu, self.rows * self.len).min(self.rows.max(1))
    }

    pub fn scratch_bytes(&self, cpu: Cpu) -> usize {
        self.width(cpu) * self.room() * size_of::<i64>()
    }

    pub fn run(&self, cpu: Cpu, x: &[f32], out: &mut [u32], scratch: &mut [u8]) {
        if out.is_empty() {
            return;
        }
        let (&Self { rows, len, k, descending }, room) = (self, self.room());
        let scratch = (cast_slice_mut(&mut scratch[..self.scratch_bytes(cpu)]), room);
        let out = Disjoint::new(out);
        cpu.with_scratch(rows, self.width(cpu), scratch, |rows, candidates| {
            // SAFETY: the pool gives out each row once.
            let out = unsafe { out.part(rows.start * k..rows.end * k) };
            for (row, out) in x[rows.start * len..].chunks(len).zip(out.chunks_mut(k)) {
                with_simd!(cpu.isa, simd => simd.enter(
                    #[inline(always)]
                    || collect(row, k, candidates)
                ));
                // The high half is the rank, so inverting that leaves equal values in their order.
                let flip = if descending { 0 } else { -1 << 32 };
                candidates[..k].sort_unstable_by_key(|&state| Reverse(state ^ flip));
                for (out, &state) in out.iter_mut().zip(&*candidates) {
                    *out = Argmax::<f32>::position(state);
                }
            }
        });
    }

    /// The candidates that one thread can hold, in whole cache lines.
    fn room(&self) -> usize {
        let wanted = if self.rows * self.k == 0 { 0 } else { self.len.min(2 * self.k) + GROUP };
        wanted.next_multiple_of(8)
    }
}

/// Leaves the `k` best of `row` at the front of `candidates`, as states of [`Argmax`].
#[inline(always)]
fn collect(row: &[f32], k: usize, candidates: &mut [i64]) {
    let (mut count, mut bar) = (0, i32::MIN);
    let (groups, rest) = row.as_chunks::<GROUP>();
    for index in 0..=groups.len() {
        let group = match groups.get(index) {
            Some(group) if !has_rank_above(group, bar) => continue,
            Some(group) => group,
            None => rest,
        };
        if count + GROUP > candidates.len() {
            (count, bar) = (k, keep_best(&mut candidates[..count], k));
        }
        for (lane, &value) in group.iter().enumerate() {
            candidates[count] = Argmax::<f32>::moved(Argmax::of(value), index * GROUP + lane);
            count += usize::from(value.rank() > bar);
        }
    }
    keep_best(&mut candidates[..count], k);
}

#[inline(always)]
fn has_rank_above(group: &[f32; GROUP], bar: i32) -> bool {
    let mut greatest = i32::MIN;
    for value in group {
        greatest = greatest.max(value.rank());
    }
    greatest > bar
}

/// Moves the `k` best to the front, and returns the rank of the least of them.
#[inline(never)]
fn keep_best(candidates: &mut [i64], k: usize) -> i32 {
    let (_, &mut least, _) = candidates.select_nth_unstable_by_key(k - 1, |&state| Reverse(state));
    (least >> 32) as i32
}
