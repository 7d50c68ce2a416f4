//! Flash attention (Dao et al., 2022). Keys come a block at a time, and the softmax is online: each
//! query carries its greatest score, the sum of its weights and its weighted sum of values from one
//! block to the next.
//!
//! The heads of a *group* share keys and values (GQA), so all their queries are the *rows* of one
//! problem. A lone query goes to [`decode`], and more to [`prefill`]. Blocks start at multiples of
//! [`KEYS`], and what is summed together never depends on the number of threads. A packed sequence
//! is a group of its own, so its bits do not depend on its neighbours either.

mod backward;
mod block;
mod block_mask;
mod decode;
mod prefill;
mod strip;
mod tile;

use std::ops::Range;

pub use backward::AttentionBackward;
pub use block::Floats;
use block::Source;
use block_mask::Row;

use super::batch::copy_scaled;
use super::simd::Simd;
use super::softmax::causal_end;
use super::walk::Walk;
use super::{Cpu, Disjoint, carve};
use crate::process::interrupt::{self, Interrupt};

/// The keys in a block, which lies within one page of a paged cache.
const KEYS: usize = crate::graph::PAGE_LEN;
/// The lanes of the widest vector.
const MAX_LANES: usize = 16;

pub struct FusedAttention {
    pub cpu: Cpu,
    /// Where each group starts in `q`, `k`, `v`, the mask or the pages, and the lengths.
    pub groups: Walk<5>,
    /// The heads in a group.
    pub heads: usize,
    pub queries: usize,
    pub keys: usize,
    pub key_size: usize,
    pub value_size: usize,
    /// From head to head, and from query to query.
    pub q_strides: [usize; 2],
    pub mask_strides: [usize; 2],
    /// From key to key, and along a key.
    pub k_strides: [usize; 2],
    pub v_strides: [usize; 2],
    pub scale: f32,
    pub causal: bool,
    pub window: Option<usize>,
    /// How many there are, if they are packed.
    pub sequences: Option<usize>,
    /// The groups of one sequence, if the cache is paged.
    pub paged_groups: Option<usize>,
}

pub struct Operands<'a> {
    pub q: &'a [f32],
    pub k: Floats<'a>,
    pub v: Floats<'a>,
    pub mask: Option<&'a [f32]>,
    /// None lies outside the cache.
    pub pages: Option<&'a [i32]>,
    pub lengths: Option<&'a [i32]>,
}

/// What the units of one run share.
struct Job<'a> {
    of: &'a FusedAttention,
    operands: &'a Operands<'a>,
    out: Disjoint<'a>,
    interrupt: Option<Interrupt>,
}

/// One group's share of the operands.
struct Group<'a> {
    /// Its first row, if that saw all the keys in use.
    first: Row,
    queries: usize,
    k: Source<'a>,
    v: Source<'a>,
}

impl FusedAttention {
    /// The most threads that it uses.
    pub fn width(&self) -> usize {
        self.width_for(self.keys)
    }

    /// The values of scratch that [`run`](Self::run) needs.
    pub fn scratch_len(&self) -> usize {
        if self.groups.len * self.rows() * self.value_size == 0 {
            0
        } else if self.decodes() {
            decode::scratch_len(self)
        } else {
            prefill::scratch_len(self)
        }
    }

    pub fn run(&self, operands: &Operands, out: &mut [f32], scratch: &mut [f32]) {
        if out.is_empty() {
            return;
        }
        let longest = operands.lengths.and_then(|lengths| lengths.iter().max());
        let longest = longest.map_or(self.keys, |&length| self.used(length));
        let job = Job::new(self, operands, out);
        match self.decodes() {
            true => decode::run(&job, longest, scratch),
            false => prefill::run(&job, longest, scratch),
        }
    }

    fn rows(&self) -> usize {
        self.heads * self.queries
    }

    fn used(&self, length: i32) -> usize {
        self.keys.min(length.max(0) as usize)
    }

    /// The two kernels differ in their last bits, so a short prompt is still prefill.
    fn decodes(&self) -> bool {
        let is_prompt = self.sequences.is_some() || self.queries > 1;
        !is_prompt && self.rows() <= self.cpu.isa.traits().lanes
    }

    fn width_for(&self, length: usize) -> usize {
        // Below a few rows the time goes on loading keys and values, not on arithmetic.
        let seen = self.window.map_or(length, |window| length.min(2 * window));
        let sizes = [self.groups.len, self.rows().max(4), seen, self.key_size + self.value_size];
        // A token's weights push the cache out to memory, so decoding repays a thread sooner.
        let grain = if self.decodes() { 3 << 13 } else { 1 << 17 };
        self.cpu.width(sizes.into_iter().fold(1, usize::saturating_mul), grain)
    }

    /// The sizes of a key and of a value, rounded up to whole pairs of vectors.
    fn padded_sizes(&self) -> [usize; 2] {
        let pair = 2 * self.cpu.isa.traits().lanes;
        [self.key_size, self.value_size].map(|size| size.next_multiple_of(pair))
    }
}

impl<'a> Job<'a> {
    fn new(of: &'a FusedAttention, operands: &'a Operands<'a>, out: &'a mut [f32]) -> Self {
        Self { of, operands, out: Disjoint::new(out), interrupt: interrupt::abandoned_by() }
    }

    /// The blocks that cover `keys`.
    fn blocks(&self, keys: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let end = keys.end;
        let blocks = (keys.start / KEYS * KEYS..end)
            .step_by(KEYS)
            .map(move |start| start..end.min(start + KEYS));
        interrupt::until_raised(self.interrupt.as_ref(), blocks)
    }

    fn group(&self, index: usize) -> Group<'a> {
        let (of, [.., length]) = (self.of, self.of.groups.start(index));
        let keys = self.operands.lengths.map_or(of.keys, |lengths| of.used(lengths[length]));
        self.part(index, 0..of.queries, keys)
    }

    /// Some `queries` of a group, with `end` keys that start where they do.
    fn part(&self, index: usize, queries: Range<usize>, end: usize) -> Group<'a> {
        let (of, operands, skipped) = (self.of, self.operands, queries.start);
        let [q, k, v, mask, _] = of.groups.start(index);
        let pages = operands.pages.map(|pages| &pages[mask..]);
        let q = q + skipped * of.q_strides[1];
        Group {
            first: Row { q, mask, index: index * of.rows() + skipped, start: 0, end },
            queries: queries.len(),
            k: Source {
                all: operands.k,
                pages,
                start: k + skipped * of.k_strides[0],
                strides: of.k_strides,
                size: of.key_size,
                length: end,
            },
            v: Source {
                all: operands.v,
                pages,
                start: v + skipped * of.v_strides[0],
                strides: of.v_strides,
                size: of.value_size,
                length: end,
            },
        }
    }

    /// Rows go by query and then by head, so that neighbours see nearly the same keys.
    fn rows(&self, group: &Group, rows: Range<usize>) -> impl Iterator<Item = Row> {
        let (of, &Group { first, queries, .. }) = (self.of, group);
        let window = of.window.unwrap_or(usize::MAX);
        let mut next = (rows.start / of.heads, rows.start % of.heads);
        rows.map(move |_| {
            let (query, head) = next;
            next = if head + 1 == of.heads { (query + 1, 0) } else { (query, head + 1) };
            // Just after the key at which the query stands.
            let after = if of.causal { causal_end(query, queries, first.end) } else { query + 1 };
            Row {
                q: first.q + head * of.q_strides[0] + query * of.q_strides[1],
                mask: first.mask + head * of.mask_strides[0] + query * of.mask_strides[1],
                index: first.index + head * of.queries + query,
                start: after.saturating_sub(window),
                end: if of.causal { after } else { first.end.min(query.saturating_add(window)) },
            }
        })
    }

    /// Fills `to` with the query of `row`, scaled, and then zeros.
    #[inline(always)]
    fn read_query<S: Simd>(&self, simd: S, row: &Row, to: &mut [f32]) {
        let size = self.of.key_size;
        if size > 0 {
            pad(simd, &self.operands.q[row.q..][..size], self.of.scale, to);
        }
    }

    /// Stores the result of `row`, from its weighted `values` and the `sum` of its weights.
    ///
    /// # Safety
    /// No other thread may finish this row.
    #[inline(always)]
    unsafe fn finish<S: Simd>(&self, simd: S, row: &Row, values: &[f32], sum: f32) {
        let size = self.of.value_size;
        // SAFETY: the caller's promise.
        let out = unsafe { self.out.part(row.index * size..(row.index + 1) * size) };
        // With no weight the values are zeros, unless a key that was seen held NaN or an infinity.
        copy_scaled(simd, &values[..out.len()], if sum == 0.0 { 1.0 } else { 1.0 / sum }, out);
    }
}

/// Fills `to` with `from * factor`, and then zeros.
#[inline(always)]
fn pad<S: Simd>(simd: S, from: &[f32], factor: f32, to: &mut [f32]) {
    copy_scaled(simd, from, factor, to);
    if from.len() < to.len() {
        to[from.len()..].fill(0.0);
    }
}

#[cfg(test)]
mod tests;
