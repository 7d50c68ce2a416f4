//! Attention for many rows. A *strip* of rows lies across the lanes of two vectors, so everything
//! is transposed: the scores are `K Q'`, and the result `V' P'`. Keys and values then need no
//! packing, and the softmax never has to look across a vector.

use std::ops::Range;

use arrayvec::ArrayVec;
use rten_simd::ops::{BitOps, NumOps};

use super::super::Disjoint;
use super::super::math::{self, stages};
use super::super::simd::{Simd, with_simd};
use super::super::softmax::{FLOOR, masked};
use super::block::{Block, Source, transpose};
use super::sight::{Row, Sight};
use super::tile::Product;
use super::{FusedAttention, Job, KEYS, MAX_LANES, blocks, carve};

/// The most strips in a unit of work. They use each block in turn, while it is in cache.
const STRIPS: usize = 4;

/// The lengths of the pieces of a thread's scratch.
fn pieces(of: &FusedAttention) -> [usize; 7] {
    let (strip, [key, value]) = (2 * of.cpu.isa.traits().lanes, of.padded_sizes());
    let [queries, values] = [key, value].map(|size| STRIPS * strip * size);
    let staging = strip * key.max(value).max(KEYS);
    [queries, values, strip * KEYS, strip * KEYS, staging, KEYS * key, KEYS * value]
}

pub(super) fn scratch_len(of: &FusedAttention) -> usize {
    of.width().saturating_mul(pieces(of).iter().sum())
}

pub(super) fn run(job: &Job, longest: usize, scratch: &mut [f32]) {
    let (of, strip) = (job.of, 2 * job.of.cpu.isa.traits().lanes);
    let (width, groups, strips) =
        (of.width_for(longest), of.groups.count(), of.rows().div_ceil(strip));
    let unit_rows = strip * (groups * strips / (6 * width)).clamp(1, STRIPS);
    let group_units = of.rows().div_ceil(unit_rows);

    let (scratch, share) = (Disjoint::new(scratch), pieces(of).iter().sum::<usize>());
    of.cpu.pool.run(groups * group_units, width, &|units, thread| {
        // SAFETY: no two running tasks have the same thread index.
        let scratch = unsafe { scratch.part(thread * share..(thread + 1) * share) };
        for unit in units {
            // Later rows see more keys. Taking from both ends in turn evens out any run of units.
            let (group, turn) = (unit / group_units, unit % group_units);
            let index = if turn % 2 == 0 { group_units - 1 - turn / 2 } else { turn / 2 };
            let rows = index * unit_rows..of.rows().min((index + 1) * unit_rows);
            // SAFETY: the pool gives out each unit once.
            with_simd!(of.cpu.isa, simd => simd.enter(#[inline(always)] || unsafe {
                attend(simd, job, group, rows, scratch);
            }));
        }
    });
}

/// The rows that share a pair of vectors, and what they carry from block to block.
struct Strip<'a, S: Simd> {
    simd: S,
    rows: &'a [Row],
    /// `[key size, strip]`.
    queries: &'a mut [f32],
    /// `[value size, strip]`.
    values: &'a mut [f32],
    max: [S::F32; 2],
    sum: [S::F32; 2],
}

/// # Safety
/// No other thread may have these `rows` of this `group`.
#[inline(always)]
unsafe fn attend<S: Simd>(
    simd: S,
    job: &Job,
    group: usize,
    rows: Range<usize>,
    scratch: &mut [f32],
) {
    let (of, ops, across, group) = (job.of, simd.f32(), Strip::<S>::ROWS, job.group(group));
    let rows: ArrayVec<Row, { STRIPS * 2 * MAX_LANES }> = job.rows(&group, rows).collect();
    let [mut queries, mut values, scores, turned, staging, k_room, v_room] =
        carve(scratch, pieces(of));
    let [key_size, value_size] = of.padded_sizes();

    let mut strips = ArrayVec::<Strip<S>, STRIPS>::new();
    for rows in rows.chunks(across) {
        let (own_queries, own_values);
        (own_queries, queries) = queries.split_at_mut(across * key_size);
        (own_values, values) = values.split_at_mut(across * value_size);
        let (max, sum) = ([ops.splat(FLOOR); 2], [ops.zero(); 2]);
        let mut strip = Strip { simd, rows, queries: own_queries, values: own_values, max, sum };
        strip.start(job, staging);
        strips.push(strip);
    }

    for block in blocks(0..rows[rows.len() - 1].end) {
        let mut sights = [const { None }; STRIPS];
        for (sight, strip) in sights.iter_mut().zip(&strips) {
            *sight = Sight::of(strip.rows, job.operands.mask, &block);
        }
        if sights.iter().all(Option::is_none) {
            continue;
        }
        let (k, v) = (read(simd, &group.k, &block, k_room), read(simd, &group.v, &block, v_room));
        for (strip, sight) in strips.iter_mut().zip(&sights) {
            let Some(sight) = sight else { continue };
            let scores = &mut scores[..sight.keys.len() * across];
            strip.score(sight, k, of.key_size, scores);
            strip.hide(sight, scores, staging, turned);
            strip.weigh(scores);
            strip.accumulate(sight, v, of.value_size, scores);
        }
    }
    for strip in &strips {
        // SAFETY: the caller's promise.
        unsafe { strip.finish(job, staging) };
    }
}

#[inline(always)]
fn read<'a, S: Simd>(
    simd: S,
    source: &Source<'a>,
    keys: &Range<usize>,
    room: &'a mut [f32],
) -> Block<'a> {
    match source.in_place(keys) {
        // Rows that are a multiple of 1 KB apart share a few sets of the cache, and evict each other.
        Some(block) if !block.stride.is_multiple_of(256) || block.stride <= source.size => block,
        _ => source.copy(simd, keys, room),
    }
}

impl<S: Simd> Strip<'_, S> {
    const ROWS: usize = 2 * S::TRAITS.lanes;

    #[inline(always)]
    fn start(&mut self, job: &Job, staging: &mut [f32]) {
        let size = self.queries.len() / Self::ROWS;
        for (index, row) in self.rows.iter().enumerate() {
            job.read_query(self.simd, row, &mut staging[index * size..][..size]);
        }
        staging[self.rows.len() * size..Self::ROWS * size].fill(0.0);
        transpose(self.simd, [Self::ROWS, size], (staging, size), (self.queries, Self::ROWS));
        self.values.fill(0.0);
    }

    /// Fills `scores`, which is `[keys, strip]`.
    #[inline(always)]
    fn score(&self, sight: &Sight, k: Block, size: usize, scores: &mut [f32]) {
        let (a, a_strides, rows) = (k.from(sight.keys.start), [k.stride, 1], sight.keys.len());
        let (b, b_stride, columns) = (&*self.queries, Self::ROWS, Self::ROWS);
        Product { a, a_strides, b, b_stride, rows, depth: size, columns, adds: false }
            .run(self.simd, scores);
    }

    /// Applies the mask, and then the rows' ends.
    #[inline(always)]
    fn hide(&self, sight: &Sight, scores: &mut [f32], staging: &mut [f32], turned: &mut [f32]) {
        let (simd, ops, lanes, keys) = (self.simd, self.simd.f32(), S::TRAITS.lanes, &sight.keys);
        if let Some(mask) = sight.mask {
            for (row, to) in self.rows.iter().zip(staging.chunks_exact_mut(KEYS)) {
                to[..keys.len()].copy_from_slice(&mask[row.mask..][keys.clone()]);
            }
            staging[self.rows.len() * KEYS..Self::ROWS * KEYS].fill(0.0);
            transpose(simd, [Self::ROWS, keys.len()], (staging, KEYS), (turned, Self::ROWS));
            for (score, mask) in scores.chunks_exact_mut(lanes).zip(turned.chunks_exact(lanes)) {
                ops.store(masked(simd, ops.load(score), ops.load(mask)), score);
            }
        }
        if !sight.diagonal.is_empty() {
            let (ints, mut seen) = (simd.i32(), [0; 2 * MAX_LANES]);
            for (seen, row) in seen.iter_mut().zip(self.rows) {
                *seen = row.end.saturating_sub(keys.start).min(KEYS) as i32;
            }
            for key in sight.diagonal.start - keys.start..keys.len() {
                for half in [0, lanes] {
                    let score = &mut scores[key * Self::ROWS + half..][..lanes];
                    let shown = ints.lt(ints.splat(key as i32), ints.load(&seen[half..]));
                    ops.store(
                        ops.select(ops.load(score), ops.splat(f32::NEG_INFINITY), shown),
                        score,
                    );
                }
            }
        }
    }

    /// Turns `scores` into weights, and brings what is carried down to the new greatest scores.
    #[inline(always)]
    fn weigh(&mut self, scores: &mut [f32]) {
        let (simd, ops, lanes) = (self.simd, self.simd.f32(), S::TRAITS.lanes);
        let (mut max, mut fading, mut sum) = (self.max, self.max, [ops.zero(); 2]);
        for key in scores.chunks_exact(Self::ROWS) {
            stages! { i in 2 => max[i] = ops.max(ops.load(&key[i * lanes..]), max[i]); }
        }
        stages! { i in 2 => fading[i] = ops.sub(self.max[i], max[i]); }
        let fading = math::exp(simd, fading);

        let mut twos = scores.chunks_exact_mut(2 * Self::ROWS);
        for two in &mut twos {
            exponentiate::<S, 4>(simd, two, max, &mut sum);
        }
        if let last @ [_, ..] = twos.into_remainder() {
            exponentiate::<S, 2>(simd, last, max, &mut sum);
        }

        for column in self.values.chunks_exact_mut(Self::ROWS) {
            for (values, fading) in column.chunks_exact_mut(lanes).zip(fading) {
                ops.store(ops.mul(ops.load(values), fading), values);
            }
        }
        stages! { i in 2 => self.sum[i] = ops.mul_add(self.sum[i], fading[i], sum[i]); }
        self.max = max;
    }

    #[inline(always)]
    fn accumulate(&mut self, sight: &Sight, v: Block, size: usize, weights: &[f32]) {
        if sight.needs_care(self.simd, v, size) {
            for (index, row) in self.rows.iter().enumerate() {
                let lane = (&weights[index..], &mut self.values[index..], Self::ROWS);
                sight.add_seen(self.simd, row, (v, size), lane);
            }
            return;
        }
        let (a, a_strides, depth) = (v.from(sight.keys.start), [1, v.stride], sight.keys.len());
        let (b, b_stride, columns) = (weights, Self::ROWS, Self::ROWS);
        Product { a, a_strides, b, b_stride, rows: size, depth, columns, adds: true }
            .run(self.simd, self.values);
    }

    /// # Safety
    /// No other thread may have these rows.
    #[inline(always)]
    unsafe fn finish(&self, job: &Job, staging: &mut [f32]) {
        let (simd, size) = (self.simd, self.values.len() / Self::ROWS);
        let mut sums = [0.0; 2 * MAX_LANES];
        stages! { i in 2 => simd.f32().store(self.sum[i], &mut sums[i * S::TRAITS.lanes..]); }
        transpose(simd, [size, self.rows.len()], (self.values, Self::ROWS), (staging, size));
        for (index, row) in self.rows.iter().enumerate() {
            // SAFETY: the caller's promise.
            unsafe { job.finish(simd, row, &staging[index * size..], sums[index]) };
        }
    }
}

/// Replaces `N` vectors of `scores` with `e^(score - max)`, and adds those to `sum`.
#[inline(always)]
fn exponentiate<S: Simd, const N: usize>(
    simd: S,
    scores: &mut [f32],
    max: [S::F32; 2],
    sum: &mut [S::F32; 2],
) {
    let (ops, lanes) = (simd.f32(), S::TRAITS.lanes);
    let mut shifted = [ops.zero(); N];
    stages! { i in N => shifted[i] = ops.sub(ops.load(&scores[i * lanes..]), max[i % 2]); }
    let weights = math::exp(simd, shifted);
    stages! { i in N =>
        ops.store(weights[i], &mut scores[i * lanes..]);
        sum[i % 2] = ops.add(sum[i % 2], weights[i]);
    }
}
