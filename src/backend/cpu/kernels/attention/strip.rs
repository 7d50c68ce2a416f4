//! A strip of rows that lies across the lanes of two vectors. Everything is transposed: the scores
//! are `K Q'`, and the result `V' P'`. Keys and values then need no packing, and the softmax never
//! has to look across a vector.

use rten_simd::ops::{BitOps, NumOps};

use super::super::math::{self, stages};
use super::super::simd::Simd;
use super::super::softmax::{FLOOR, masked};
use super::block::{Block, transpose};
use super::block_mask::{BlockMask, Row};
use super::tile::Product;
use super::{Job, KEYS, MAX_LANES};

/// Some rows, and what they carry from block to block.
pub(super) struct Strip<'a, S: Simd> {
    simd: S,
    pub rows: &'a [Row],
    /// `[key size, strip]`.
    queries: &'a mut [f32],
    /// `[value size, strip]`.
    values: &'a mut [f32],
    max: [S::F32; 2],
    sum: [S::F32; 2],
}

impl<'a, S: Simd> Strip<'a, S> {
    pub const ROWS: usize = 2 * S::TRAITS.lanes;

    /// `staging` holds the padded query of each row, and keeps them.
    #[inline(always)]
    pub fn new(
        simd: S,
        rows: &'a [Row],
        staging: &mut [f32],
        [queries, values]: [&'a mut [f32]; 2],
    ) -> Self {
        let (ops, size) = (simd.f32(), queries.len() / Self::ROWS);
        staging[rows.len() * size..Self::ROWS * size].fill(0.0);
        transpose(simd, [Self::ROWS, size], (staging, size), (queries, Self::ROWS));
        values.fill(0.0);
        Self { simd, rows, queries, values, max: [ops.splat(FLOOR); 2], sum: [ops.zero(); 2] }
    }

    /// Fills `scores`, which is `[keys, strip]`.
    #[inline(always)]
    pub fn score(&self, block_mask: &BlockMask, k: Block, size: usize, scores: &mut [f32]) {
        let (a, a_strides, rows) =
            (k.from(block_mask.keys.start), [k.stride, 1], block_mask.keys.len());
        let (b, b_stride, columns) = (&*self.queries, Self::ROWS, Self::ROWS);
        Product { a, a_strides, b, b_stride, ahead: 0, rows, depth: size, columns, adds: false }
            .run(self.simd, scores);
    }

    /// Applies the mask, and then the rows' starts and ends.
    #[inline(always)]
    pub fn hide(
        &self,
        block_mask: &BlockMask,
        scores: &mut [f32],
        staging: &mut [f32],
        transposed: &mut [f32],
    ) {
        self.cover::<false>(block_mask, scores, staging, transposed);
    }

    /// Puts zeros in the positions that [`hide`](Self::hide) hides, and leaves the others alone.
    #[inline(always)]
    pub fn wipe(
        &self,
        block_mask: &BlockMask,
        values: &mut [f32],
        staging: &mut [f32],
        transposed: &mut [f32],
    ) {
        self.simd.enter(
            #[inline(always)]
            move || self.cover::<true>(block_mask, values, staging, transposed),
        );
    }

    #[inline(always)]
    fn cover<const WIPES: bool>(
        &self,
        block_mask: &BlockMask,
        scores: &mut [f32],
        staging: &mut [f32],
        transposed: &mut [f32],
    ) {
        let (simd, ops, lanes, keys) =
            (self.simd, self.simd.f32(), S::TRAITS.lanes, &block_mask.keys);
        let never = ops.splat(f32::NEG_INFINITY);
        let hidden = if WIPES { ops.zero() } else { never };
        if let Some(mask) = block_mask.mask {
            for (row, to) in self.rows.iter().zip(staging.chunks_exact_mut(KEYS)) {
                to[..keys.len()].copy_from_slice(&mask[row.mask..][keys.clone()]);
            }
            staging[self.rows.len() * KEYS..Self::ROWS * KEYS].fill(0.0);
            transpose(simd, [Self::ROWS, keys.len()], (staging, KEYS), (transposed, Self::ROWS));
            for (score, mask) in scores.chunks_exact_mut(lanes).zip(transposed.chunks_exact(lanes))
            {
                let (old, mask) = (ops.load(score), ops.load(mask));
                let new = match WIPES {
                    true => ops.select(hidden, old, ops.eq(mask, never)),
                    false => masked(simd, old, mask),
                };
                ops.store(new, score);
            }
        }
        if !block_mask.diagonal.is_empty() {
            let (ints, [mut starts, mut ends]) = (simd.i32(), [[0; 2 * MAX_LANES]; 2]);
            let in_block = |key: usize| key.saturating_sub(keys.start).min(KEYS) as i32;
            for ((start, end), row) in starts.iter_mut().zip(&mut ends).zip(self.rows) {
                (*start, *end) = (in_block(row.start), in_block(row.end));
            }
            for key in block_mask.diagonal.start - keys.start..keys.len() {
                for half in [0, lanes] {
                    let score = &mut scores[key * Self::ROWS + half..][..lanes];
                    let key = ints.splat(key as i32);
                    let early = ints.lt(key, ints.load(&starts[half..]));
                    let kept = ops.select(hidden, ops.load(score), early);
                    let shown = ints.lt(key, ints.load(&ends[half..]));
                    ops.store(ops.select(kept, hidden, shown), score);
                }
            }
        }
    }

    /// Turns `scores` into weights, and brings what is carried down to the new greatest scores.
    #[inline(always)]
    pub fn weigh(&mut self, scores: &mut [f32]) {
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
    pub fn accumulate(&mut self, block_mask: &BlockMask, v: Block, size: usize, weights: &[f32]) {
        if block_mask.needs_care(self.simd, v, size) {
            for (index, row) in self.rows.iter().enumerate() {
                let lane = (&weights[index..], &mut self.values[index..], Self::ROWS);
                block_mask.add_seen(self.simd, row, (v, size), lane);
            }
            return;
        }
        let (a, a_strides, depth) =
            (v.from(block_mask.keys.start), [1, v.stride], block_mask.keys.len());
        let (b, b_stride, columns) = (weights, Self::ROWS, Self::ROWS);
        Product { a, a_strides, b, b_stride, ahead: 0, rows: size, depth, columns, adds: true }
            .run(self.simd, self.values);
    }

    /// Fills `to` with the padded sums of each row.
    #[inline(always)]
    pub fn transpose_back(&self, to: &mut [f32]) {
        let size = self.values.len() / Self::ROWS;
        transpose(self.simd, [size, self.rows.len()], (self.values, Self::ROWS), (to, size));
    }

    /// # Safety
    /// No other thread may have these rows.
    #[inline(always)]
    pub unsafe fn finish(&self, job: &Job, staging: &mut [f32]) {
        let (simd, size) = (self.simd, self.values.len() / Self::ROWS);
        let mut sums = [0.0; 2 * MAX_LANES];
        stages! { i in 2 => simd.f32().store(self.sum[i], &mut sums[i * S::TRAITS.lanes..]); }
        self.transpose_back(staging);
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
