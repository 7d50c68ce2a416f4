//! One unit of work: some strips, each taken through all the keys that it sees.

use std::ops::Range;

use arrayvec::ArrayVec;
use rten_simd::ops::{BitOps, NumOps};

use super::super::super::batch::{Batch, copy_scaled, for_each_batch};
use super::super::super::math::stages;
use super::super::super::simd::Simd;
use super::super::block::Block;
use super::super::block_mask::{BlockMask, Row};
use super::super::strip::Strip;
use super::super::tile::Product;
use super::super::{Job, KEYS, MAX_LANES, carve, pad};
use super::AttentionBackward;
use super::weights::Weights;

/// The lengths of the pieces of a thread's scratch: the sums, and then the rest, in the order that
/// [`Sweep::strip`] names them.
pub(super) fn pieces(of: &AttentionBackward) -> [usize; 12] {
    let (strip, [key, value]) = (2 * of.forward.cpu.isa.traits().lanes, of.forward.padded_sizes());
    let [of_k, of_v] = [key, value].map(|size| of.summed_keys().saturating_mul(size));
    let (q, dy, scores) = (strip * key, strip * value, of.forward.keys.saturating_mul(strip));
    let (mask, room) = (strip * KEYS, KEYS * key.max(value));
    [of_k, of_v, q, q, q, dy, dy, scores, scores, mask, mask, room]
}

pub(super) struct Sweep<'a, S: Simd> {
    simd: S,
    of: &'a AttentionBackward,
    job: &'a Job<'a>,
    gradient: &'a [f32],
    /// The gradients of the keys and of the values so far, in padded rows.
    sums: [&'a mut [f32]; 2],
    scratch: &'a mut [f32],
}

impl<'a, S: Simd> Sweep<'a, S> {
    const ROWS: usize = Strip::<S>::ROWS;

    #[inline(always)]
    pub fn new(
        simd: S,
        of: &'a AttentionBackward,
        job: &'a Job,
        gradient: &'a [f32],
        scratch: &'a mut [f32],
    ) -> Self {
        let [of_k, of_v, ..] = pieces(of);
        let (sums, scratch) = scratch.split_at_mut(of_k + of_v);
        sums.fill(0.0);
        Self { simd, of, job, gradient, sums: carve(sums, [of_k, of_v]), scratch }
    }

    /// Stores the gradients of a strip's queries or scores, and adds to those of keys and values.
    ///
    /// # Safety
    /// No other thread may have this strip of this group.
    #[inline(always)]
    pub unsafe fn strip(&mut self, group: usize, index: usize) {
        let Self { simd, of, job, gradient, .. } = *self;
        let (sizes, group, [_, _, lengths @ ..]) = (job.of, job.group(group), pieces(of));
        let rows = index * Self::ROWS..sizes.rows().min((index + 1) * Self::ROWS);
        let rows: ArrayVec<Row, { 2 * MAX_LANES }> = job.rows(&group, rows).collect();
        let [q, q_across, dq, dy, dy_across, scores, dp, staging, transposed, room] =
            carve(self.scratch, lengths);

        let [key_size, value_size] = sizes.padded_sizes();
        // This deep in a function the compiler would not inline the vector ops, so each loop over
        // them is entered as a function of its own.
        simd.enter(
            #[inline(always)]
            || {
                for (index, row) in rows.iter().enumerate() {
                    let [start] = of.gradient_rows.start(row.index);
                    job.read_query(simd, row, &mut q[index * key_size..][..key_size]);
                    let own = &gradient[start..][..sizes.value_size];
                    pad(simd, own, 1.0, &mut dy[index * value_size..][..value_size]);
                }
            },
        );
        let mut queries = Strip::new(simd, &rows, q, [q_across, dq]);
        let gradients = Strip::new(simd, &rows, dy, [dy_across, &mut []]);

        // The same block masks each time, which take less to find than to keep.
        macro_rules! for_each_block_mask {
            ($block_mask:ident, $at:ident => $body:block) => {
                for block in job.blocks(rows[0].start..rows[rows.len() - 1].end) {
                    let Some($block_mask) = BlockMask::of(&rows, job.operands.mask, &block) else {
                        continue;
                    };
                    let $at =
                        $block_mask.keys.start * Self::ROWS..$block_mask.keys.end * Self::ROWS;
                    $body
                }
            };
        }
        let (mut weights, [k_room, v_room]) =
            (Weights::new(simd), [key_size, value_size].map(|size| KEYS * size));
        for_each_block_mask!(block_mask, at => {
            let (scores, dp) = (&mut scores[at.clone()], &mut dp[at]);
            let k = group.k.read(simd, &block_mask.keys, &mut room[..k_room]);
            queries.score(&block_mask, k, sizes.key_size, scores);
            queries.hide(&block_mask, scores, staging, transposed);
            simd.enter(#[inline(always)] || weights.survey(scores));
            let v = group.v.read(simd, &block_mask.keys, &mut room[..v_room]);
            gradients.score(&block_mask, v, sizes.value_size, dp);
            gradients.wipe(&block_mask, dp, staging, transposed);
        });
        for_each_block_mask!(_block_mask, at => {
            simd.enter(#[inline(always)] || weights.exponentiate(&mut scores[at.clone()], &dp[at]));
        });

        let len = if of.of_scores { sizes.keys } else { sizes.key_size };
        // SAFETY: the caller's promise, and one row is borrowed at a time.
        let result = |row: &Row| unsafe { job.out.part(row.index * len..(row.index + 1) * len) };
        if of.of_scores {
            rows.iter().for_each(|row| result(row).fill(0.0));
        }
        let sources = [Sources::new(simd, &rows, q), Sources::new(simd, &rows, dy)];
        for_each_block_mask!(block_mask, at => {
            let (shares, grads) = (&mut scores[at.clone()], &mut dp[at]);
            simd.enter(#[inline(always)] || weights.differentiate(shares, grads));
            // In a row that is NaN, even the hidden keys are by now.
            queries.wipe(&block_mask, shares, staging, transposed);
            queries.wipe(&block_mask, grads, staging, transposed);
            if of.of_scores {
                for (lane, row) in rows.iter().enumerate() {
                    let outs = result(row)[block_mask.keys.clone()].iter_mut();
                    outs.zip(grads.chunks(Self::ROWS)).for_each(|(out, grads)| *out = grads[lane]);
                }
                continue;
            }
            let k = group.k.read(simd, &block_mask.keys, &mut room[..k_room]);
            queries.accumulate(&block_mask, k, sizes.key_size, grads);
            sources[0].add_to_keys(simd, &block_mask, grads, self.sums[0]);
            sources[1].add_to_keys(simd, &block_mask, shares, self.sums[1]);
        });
        if !of.of_scores {
            queries.transpose_back(q);
            simd.enter(
                #[inline(always)]
                || {
                    for (index, row) in rows.iter().enumerate() {
                        copy_scaled(simd, &q[index * key_size..][..len], sizes.scale, result(row));
                    }
                },
            );
        }
    }

    /// Stores the gradients of the keys and of the values.
    #[inline(always)]
    pub fn finish(self, outs: [&mut [f32]; 2]) {
        let keys = self.of.forward.keys;
        for (out, sums) in outs.into_iter().zip(self.sums).filter(|(out, _)| !out.is_empty()) {
            let (size, padded) = (out.len() / keys, sums.len() / keys);
            for (out, sums) in out.chunks_exact_mut(size).zip(sums.chunks_exact(padded)) {
                out.copy_from_slice(&sums[..size]);
            }
        }
    }
}

/// A padded vector for each row of a strip, of which each key takes a weighted sum.
#[derive(Clone, Copy)]
struct Sources<'a> {
    rows: &'a [Row],
    values: &'a [f32],
    size: usize,
    is_finite: bool,
}

impl<'a> Sources<'a> {
    #[inline(always)]
    fn new<S: Simd>(simd: S, rows: &'a [Row], values: &'a [f32]) -> Self {
        let is_finite = Block::single(values).is_finite(simd, 0..1, values.len());
        Self { rows, values, size: values.len() / Strip::<S>::ROWS, is_finite }
    }

    /// `weights` are `[visible keys, strip]`, and `sums` are `[keys, size]`.
    #[inline(always)]
    fn add_to_keys<S: Simd>(
        &self,
        simd: S,
        block_mask: &BlockMask,
        weights: &[f32],
        sums: &mut [f32],
    ) {
        let (Self { values: b, size, .. }, Range { start, end }) = (*self, block_mask.keys.clone());
        let (a, a_strides, sums) = (weights, [Strip::<S>::ROWS, 1], &mut sums[start * size..]);
        if self.is_finite {
            let (rows, depth, columns) = (end - start, self.rows.len(), size);
            return Product {
                a,
                a_strides,
                b,
                b_stride: size,
                ahead: 0,
                rows,
                depth,
                columns,
                adds: true,
            }
            .run(simd, sums);
        }
        // A weight of zero would pass NaN on. This adds what a tile does, in the same order.
        let ops = simd.f32();
        for (index, key) in (start..end).enumerate() {
            let (weights, sums) = (&a[index * a_strides[0]..], &mut sums[index * size..]);
            for_each_batch!(simd, batch: 2 in size => {
                let mut sum = [ops.zero(); 2];
                for lane in (0..self.rows.len()).filter(|&lane| block_mask.shows(&self.rows[lane], key)) {
                    let weight = ops.splat(weights[lane]);
                    let value = batch.load(&b[lane * size..], 0.0);
                    stages! { i in 2 => sum[i] = ops.mul_add(weight, value[i], sum[i]); }
                }
                let before = batch.load(sums, 0.0);
                stages! { i in 2 => sum[i] = ops.add(before[i], sum[i]); }
                batch.store(sum, sums);
            });
        }
    }
}
