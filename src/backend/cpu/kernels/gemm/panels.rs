//! Where a tile finds its weights: where they lie if it can, and otherwise in scratch.

use std::ops::Range;

use bytemuck::cast_slice;

use super::super::simd::{Simd, prefetch};
use super::super::widen;
use super::block::Slab;
use super::pack::{self, Form};
use super::product::with_float;
use super::tile::WIDENING_ROWS;
use super::{Gemm, Matrix, Packed, Weights, gemv_transposed, share_of};
use crate::tensor::DType;

/// How many bytes ahead a block that is read only once is prefetched.
const STREAM_DISTANCE: usize = 4 << 10;
/// A block within this many bytes stays in the first-level cache, and gains nothing from packing.
const COMPACT: usize = 16 << 10;
/// Nor does one of four times the size, if it is read no more often than this.
const FEW_PASSES: usize = 8;

/// A block of weights. A tile loads whole vectors even from a narrow panel, and drops the lanes
/// beyond its columns, so a panel's width must be readable from the start of each row.
#[derive(Clone, Copy)]
pub struct Panels {
    pub dtype: DType,
    pub start: *const u8,
    /// These count values.
    pub row_stride: usize,
    pub panel_stride: usize,
    /// If it is not 1, the columns are dense instead, and the tile transposes them.
    pub column_stride: usize,
    /// Memory that will be needed soon, prefetched `ahead_step` bytes for each row that is read.
    pub ahead: *const u8,
    pub ahead_step: usize,
}

impl Panels {
    fn new(dtype: DType, bytes: &[u8], row_stride: usize, panel_stride: usize) -> Self {
        let start = bytes.as_ptr();
        Self {
            dtype,
            start,
            row_stride,
            panel_stride,
            column_stride: 1,
            ahead: start,
            ahead_step: 0,
        }
    }

    fn in_scratch(scratch: &[f32], row_stride: usize, panel_stride: usize) -> Self {
        Self::new(DType::F32, cast_slice(scratch), row_stride, panel_stride)
    }
}

impl Gemm {
    /// The given rows and columns of the weights, in a form that a tile can read.
    #[inline(always)]
    pub(super) fn panels<S: Simd>(
        &self,
        simd: S,
        slab: &Slab,
        [depth, columns]: [Range<usize>; 2],
        scratch: &mut [f32],
    ) -> Panels {
        match &self.product.weights {
            _ if depth.is_empty() => Panels::in_scratch(scratch, 0, 0),
            Weights::Windows(windows) => {
                let span = columns.len();
                windows.fill(simd, cast_slice(slab.operands.weights), depth, columns, scratch);
                Panels::in_scratch(scratch, span, self.panel)
            }
            &Weights::Matrix(matrix) => match slab.operands.packed {
                Packed::Yes => self.packed(simd, slab, matrix, [depth, columns], scratch),
                Packed::No => self.plain(simd, slab, matrix, [depth, columns], scratch),
                Packed::Transposed => {
                    self.transposed(simd, slab, matrix, [depth, columns], scratch)
                }
            },
        }
    }

    #[inline(always)]
    fn packed<S: Simd>(
        &self,
        simd: S,
        slab: &Slab,
        Matrix { dtype, rows: k, .. }: Matrix,
        [depth, columns]: [Range<usize>; 2],
        scratch: &mut [f32],
    ) -> Panels {
        let (panel, size) = (self.panel, dtype.block_bytes());
        let bytes = &slab.operands.weights[(columns.start * k + depth.start * panel) * size..];
        let mut panels = Panels::new(dtype, bytes, panel, panel * k);
        if !self.can_read(&panels, bytes, depth.len(), columns.len()) {
            let all = &mut scratch[..depth.len() * columns.len().next_multiple_of(panel)];
            for (index, to) in all.chunks_mut(depth.len() * panel).enumerate() {
                let from = &bytes[index * panel * k * size..][..to.len() * size];
                with_float!(dtype, T => widen::convert::<S, T, f32>(simd, cast_slice(from), to));
            }
            panels = Panels::in_scratch(scratch, panel, panel * depth.len());
        }

        let distance = match slab.passes {
            1 => STREAM_DISTANCE,
            _ if depth.end < slab.depth.end => depth.len() * panel * size,
            _ => {
                (self.split(true).side_by_side * self.group * k
                    - (depth.start - slab.depth.start) * panel)
                    * size
            }
        };
        // The hardware does best alone with several panels at once, which are long streams.
        if (self.product.x.rows <= 2 && self.group > self.panel) || distance >= bytes.len() {
            return panels;
        }
        // The passes share out the fetching of the next block, so that it is no burst.
        let ahead_step = (panel * size).div_ceil(slab.passes);
        Panels { ahead: bytes[distance..].as_ptr(), ahead_step, ..panels }
    }

    /// The weights are panels whose columns are this product's rows.
    #[inline(always)]
    fn transposed<S: Simd>(
        &self,
        simd: S,
        slab: &Slab,
        Matrix { dtype, columns: n, .. }: Matrix,
        [depth, columns]: [Range<usize>; 2],
        scratch: &mut [f32],
    ) -> Panels {
        let (panel, size) = (self.panel, dtype.block_bytes());
        let from =
            |row: usize, column: usize| &slab.operands.weights[(row * n + column * panel) * size..];
        if self.transposes(Packed::Transposed) && depth.len().is_multiple_of(gemv_transposed::STEP)
        {
            let panels = Panels::new(dtype, from(depth.start, columns.start), n, 0);
            let ahead = panels.start.wrapping_add(2 * panel * n * size);
            return Panels { column_stride: panel, ahead, ..panels };
        }
        for top in depth.clone().step_by(panel) {
            let next = from(top, columns.start).as_ptr().wrapping_add(panel * n * size);
            (0..columns.len() * panel * size)
                .step_by(64)
                .for_each(|at| prefetch(next.wrapping_add(at).cast()));
            for left in columns.clone().step_by(panel) {
                let (rows, width) = (panel.min(depth.end - top), panel.min(columns.end - left));
                let square = Matrix { dtype, rows, columns: width, strides: [1, panel] };
                let to = &mut scratch
                    [(left - columns.start) * depth.len() + (top - depth.start) * width..];
                pack::widened(simd, from(top, left), square, [0..rows, 0..width], Form::Panels, to);
            }
        }
        Panels::in_scratch(scratch, columns.len().min(panel), panel * depth.len())
    }

    #[inline(always)]
    fn plain<S: Simd>(
        &self,
        simd: S,
        slab: &Slab,
        matrix: Matrix,
        [depth, columns]: [Range<usize>; 2],
        scratch: &mut [f32],
    ) -> Panels {
        let (all, size) = (slab.operands.weights, matrix.dtype.block_bytes());
        let bytes = &all[matrix.offset(depth.start, columns.start) * size..];
        let panels = Panels::new(matrix.dtype, bytes, matrix.strides[0], self.panel);
        if self.transposes(Packed::No) && depth.len() >= gemv_transposed::STEP {
            let next = match (depth.end < matrix.rows, columns.end < matrix.columns) {
                (true, _) => matrix.offset(depth.end, columns.start),
                (false, true) => matrix.offset(0, columns.end),
                (false, false) => matrix.offset(depth.start, columns.start),
            };
            let ahead = all[next * size..].as_ptr();
            return Panels { column_stride: matrix.strides[1], ahead, ..panels };
        }
        if matrix.has_dense_rows() && self.can_read(&panels, bytes, depth.len(), columns.len()) {
            let row_bytes = panels.row_stride * size;
            let compact = if slab.passes <= FEW_PASSES { 4 * COMPACT } else { COMPACT };
            // Packing pays only if the block is read again.
            if slab.passes == 1 {
                let ahead = panels.start.wrapping_add(columns.len() * size);
                return Panels { ahead, ahead_step: row_bytes, ..panels };
            } else if depth.len() * row_bytes <= compact {
                return panels;
            }
        }
        let (width, panel_stride) = (columns.len().min(self.panel), self.panel * depth.len());
        pack::widened(simd, all, matrix, [depth, columns], Form::Panels, scratch);
        Panels::in_scratch(scratch, width, panel_stride)
    }

    /// Asks for one `pass`'s share of the plain weights that will be packed next, so that their
    /// coming from memory overlaps the arithmetic on the last.
    #[inline(always)]
    pub(super) fn prefetch_plain(&self, slab: &Slab, part: &[Range<usize>; 2], pass: usize) {
        let (matrix, [lines, along]) = match (self.product.weights, part.clone()) {
            (Weights::Matrix(w), [depth, columns]) if w.has_dense_rows() => (w, [depth, columns]),
            (Weights::Matrix(w), [depth, columns]) if w.strides[0] == 1 => {
                (w.transposed(), [columns, depth])
            }
            _ => return,
        };
        let (size, share) = (matrix.dtype.block_bytes(), share_of(lines.len(), pass, slab.passes));
        for line in share {
            let first = matrix.offset(lines.start + line, along.start) * size;
            for at in (first..first + along.len() * size).step_by(64) {
                prefetch(slab.operands.weights.as_ptr().wrapping_add(at).cast());
            }
        }
    }

    /// Whether there is a tile for `panels` as they lie, whose loads stay within `bytes`.
    #[inline(always)]
    fn can_read(&self, panels: &Panels, bytes: &[u8], depth: usize, columns: usize) -> bool {
        let widens = self.product.x.rows <= WIDENING_ROWS && columns >= self.panel;
        let end = ((depth - 1) * panels.row_stride + self.panel) * panels.dtype.block_bytes();
        (panels.dtype == DType::F32 || widens) && end <= bytes.len()
    }
}
