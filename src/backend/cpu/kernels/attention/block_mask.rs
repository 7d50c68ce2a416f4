//! Which keys of a block some rows see.

use std::ops::Range;

use rten_simd::Simd as _;
use rten_simd::ops::{BitOps, NumOps};

use super::super::batch::{Batch, for_each_batch};
use super::super::math::stages;
use super::super::simd::Simd;
use super::KEYS;
use super::block::Block;

/// One query of one head: where it starts in each operand, and the keys that it sees.
#[derive(Clone, Copy)]
pub(super) struct Row {
    pub q: usize,
    pub mask: usize,
    /// Among the rows of the result.
    pub index: usize,
    pub start: usize,
    pub end: usize,
}

pub(super) struct BlockMask<'a> {
    /// The block, without the keys at either end that no row sees.
    pub keys: Range<usize>,
    /// The mask, unless it is zero for all of these keys.
    pub mask: Option<&'a [f32]>,
    /// Keys that cover those which lie before the start of some row, or from its end on.
    pub diagonal: Range<usize>,
}

impl<'a> BlockMask<'a> {
    /// `None` if the whole `block` is hidden. The starts and ends of the `rows` never go down.
    #[inline(always)]
    pub fn of(rows: &[Row], mut mask: Option<&'a [f32]>, block: &Range<usize>) -> Option<Self> {
        let last = rows.last()?;
        let mut keys = block.start.max(rows[0].start)..block.end.min(last.end);
        if keys.is_empty() {
            return None;
        }
        if let Some(values) = mask {
            let (mut shown, mut added) = ([0; KEYS], [0; KEYS]);
            let mut previous = None;
            for row in rows {
                if previous.replace(row.mask) != Some(row.mask) {
                    let values = &values[row.mask..][keys.clone()];
                    for ((shown, added), value) in shown.iter_mut().zip(&mut added).zip(values) {
                        *shown |= value.to_bits() ^ f32::NEG_INFINITY.to_bits();
                        *added |= value.to_bits();
                    }
                }
            }
            let first = shown.iter().position(|&bits| bits != 0)?;
            let end = shown.iter().rposition(|&bits| bits != 0)? + 1;
            // Without the sign, since a mask made as `0 * -1e9` is full of negative zeros.
            let adds = added[first..end].iter().fold(0, |all, bits| all | bits) << 1 != 0;
            (keys, mask) = (keys.start + first..keys.start + end, mask.filter(|_| adds));
        }
        let seen_by_all = if last.start > keys.start { 0 } else { rows[0].end };
        let diagonal = seen_by_all.clamp(keys.start, keys.end)..keys.end;
        Some(Self { keys, mask, diagonal })
    }

    /// Whether `row` sees `key`, which is one of these.
    #[inline(always)]
    pub fn shows(&self, row: &Row, key: usize) -> bool {
        (row.start..row.end).contains(&key)
            && self.mask.is_none_or(|mask| mask[row.mask + key] != f32::NEG_INFINITY)
    }

    /// The keys that may be hidden from some of the rows.
    #[inline(always)]
    pub fn doubtful(&self) -> &Range<usize> {
        if self.mask.is_some() { &self.keys } else { &self.diagonal }
    }

    /// Whether one of those has a value that is not finite, which a weight of zero would turn into
    /// NaN. If so, use [`add_seen`](Self::add_seen) in place of a product.
    #[inline(always)]
    pub fn needs_care<S: Simd>(&self, simd: S, values: Block, size: usize) -> bool {
        !self.doubtful().is_empty() && !values.is_finite(simd, self.doubtful().clone(), size)
    }

    /// Adds to `sums` the values that `row` sees, times their weights, in the order that a tile
    /// does. Both slices have neighbours `stride` apart.
    #[inline(always)]
    pub fn add_seen<S: Simd>(
        &self,
        simd: S,
        row: &Row,
        (values, size): (Block, usize),
        (weights, sums, stride): (&[f32], &mut [f32], usize),
    ) {
        simd.enter(
            #[inline(always)]
            || {
                let (ops, lanes) = (simd.f32(), S::TRAITS.lanes);
                for_each_batch!(simd, batch: 4 in size => {
                    let mut sum = [ops.zero(); 4];
                    for key in self.keys.clone() {
                        if self.shows(row, key) {
                            let weight = ops.splat(weights[(key - self.keys.start) * stride]);
                            let value = batch.load(values.from(key), 0.0);
                            stages! { i in 4 => sum[i] = ops.mul_add(weight, value[i], sum[i]); }
                        }
                    }
                    for i in 0..batch.len {
                        sums[(batch.start + i) * stride] += sum[i / lanes].to_array()[i % lanes];
                    }
                });
            },
        );
    }
}
