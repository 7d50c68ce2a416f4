//! The order in which tiles cover a thread's part of the result.

use std::ops::Range;

use arrayvec::ArrayVec;
use bytemuck::cast_slice;

use super::super::cache::prefers_near_prefetch;
use super::super::simd::Simd;
use super::epilogue::Rect;
use super::pack::{self, Form};
use super::tile::{Tile, is_tall};
use super::{DEPTH, Gemm, MAX_SIDE_BY_SIDE, Operands, Packed, divided, pairs};
use crate::process::interrupt::{Interrupt, until_raised};

/// Some rows of `x` over some blocks of k, as float32, and the weights that they meet.
pub(super) struct Slab<'a> {
    x: &'a [f32],
    x_stride: usize,
    /// Counted in the result, through the whole batch.
    rows: Range<usize>,
    pub depth: Range<usize>,
    /// The tiles one above another that cover the rows.
    pub passes: usize,
    /// The weights start at this position of the batch.
    pub operands: Operands<'a>,
    interrupt: Option<&'a Interrupt>,
}

impl Gemm {
    /// Computes a rectangle of the result at one position of the batch.
    ///
    /// # Safety
    /// The operands must have passed `check`, and no other thread may have this rectangle.
    pub(super) unsafe fn block<S: Simd>(
        &self,
        simd: S,
        operands: Operands,
        batch: usize,
        [rows, columns]: [Range<usize>; 2],
        scratch: &mut [f32],
        interrupt: Option<&Interrupt>,
    ) {
        let ([m, k, _], [x, weights]) = (self.product.sizes(), self.product.offsets(batch));
        let (x, weights) = (&operands.x[x..], &operands.weights[weights..]);
        let (copy, scratch) =
            scratch.split_at_mut(self.scratch[usize::from(operands.is_packed())][0]);
        let (matrix, in_place) = (self.product.x, k > 0 && self.reads_x_in_place());

        // A block of `x` that has to be copied serves all of the columns before the next.
        let step = if in_place { k } else { DEPTH };
        for depth in until_raised(interrupt, blocks(0..k, step)) {
            let (x, x_stride) = if in_place {
                (&cast_slice(x)[matrix.offset(rows.start, 0)..], matrix.strides[0])
            } else {
                let part = [rows.clone(), depth.clone()];
                match self.unrounded {
                    Some(matrix) => pairs::round(simd, x, matrix, part, copy),
                    None => pack::widened(simd, x, matrix, part, Form::Rows, copy),
                }
                (&*copy, depth.len())
            };
            let slab = Slab {
                x,
                x_stride,
                rows: batch * m + rows.start..batch * m + rows.end,
                depth,
                passes: if is_tall(m, S::TRAITS) {
                    1
                } else {
                    rows.len().div_ceil(S::TRAITS.tile.0)
                },
                operands: Operands { weights, ..operands },
                interrupt,
            };
            // SAFETY: the caller's promise.
            unsafe { self.strips(simd, &slab, columns.clone(), scratch) };
        }
    }

    /// Walks a strip of columns at a time. Each block of a strip's weights serves all of the rows
    /// before the next is touched.
    ///
    /// # Safety
    /// As for [`block`](Self::block).
    #[inline(always)]
    unsafe fn strips<S: Simd>(
        &self,
        simd: S,
        slab: &Slab,
        mut columns: Range<usize>,
        scratch: &mut [f32],
    ) {
        let ([_, k, n], per_tile) =
            (self.product.sizes(), self.scratch[usize::from(slab.operands.is_packed())][1]);
        let (short, longer) = divided(slab.rows.len(), slab.passes);
        let group = if self.transposes(slab.operands.packed) { self.panel } else { self.group };
        let first_block = slab.depth.start..slab.depth.end.min(slab.depth.start + DEPTH);
        let packs_from_memory =
            self.streams && slab.passes > 1 && slab.operands.packed == Packed::No;

        while !columns.is_empty() {
            // A last group that is not whole goes panel by panel.
            let span = if columns.len() >= group { group } else { columns.len().min(self.panel) };
            let most = self.split(slab.operands.is_packed()).side_by_side;
            let side_by_side =
                if most * span <= columns.len() { most } else { columns.len() / span };

            for depth in until_raised(slab.interrupt, blocks(slab.depth.clone(), DEPTH)) {
                let mut tiles = ArrayVec::<Tile, MAX_SIDE_BY_SIDE>::new();
                let mut unused = &mut *scratch;
                for index in 0..side_by_side {
                    let column = columns.start + index * span;
                    let part = [depth.clone(), column..column + span];
                    let (scratch, rest) = unused.split_at_mut(per_tile);
                    unused = rest;
                    tiles.push(Tile {
                        x: slab.x[depth.start - slab.depth.start..].as_ptr(),
                        x_stride: slab.x_stride,
                        panels: self.panels(simd, slab, part, scratch),
                        depth: depth.len(),
                        prefetches_far: slab.passes == 1 && !prefers_near_prefetch(),
                        in_pairs: self.unrounded.is_some(),
                        resumes: depth.start > 0,
                        finishes: depth.end == k,
                        epilogue: slab.operands.epilogue,
                        rect: Rect { n, row: slab.rows.start, column, columns: span },
                    });
                }
                let (left, right) = (columns.start, columns.start + side_by_side * span);
                let next = match depth.end < slab.depth.end {
                    true => [depth.end..slab.depth.end.min(depth.end + DEPTH), left..right],
                    false => [first_block.clone(), right..n.min(2 * right - left)],
                };
                let mut row = 0;
                for pass in 0..slab.passes {
                    if packs_from_memory {
                        self.prefetch_plain(slab, &next, pass);
                    }
                    let height = short + usize::from(pass < longer);
                    for tile in &tiles {
                        // SAFETY: the tile lies within the rectangle, and so within the operands.
                        unsafe { tile.run(simd, row, height, pass) };
                    }
                    row += height;
                }
            }
            columns.start += side_by_side * span;
        }
    }
}

/// `depth` in pieces of `step`. With k = 0 there is still one, to run the epilogue on zeros.
fn blocks(depth: Range<usize>, step: usize) -> impl Iterator<Item = Range<usize>> {
    let piece = move |top: usize| top..depth.end.min(top + step);
    let next = move |last: &Range<usize>| (last.end < depth.end).then(|| piece(last.end));
    std::iter::successors(Some(piece(depth.start)), next)
}
