//! The order in which tiles cover a thread's part of the result, and where each finds its weights.

use std::ops::Range;

use arrayvec::ArrayVec;

use super::super::simd::Simd;
use super::tile::{Panels, Tile};
use super::{DEPTH, Gemm, MAX_ABREAST, Matrix, Operands, Weights, pack};

/// How many values ahead a block that is read only once is prefetched.
const STREAM_DISTANCE: usize = 1024;

impl Gemm {
    /// Computes a rectangle of the result, a strip of columns at a time. Each block of a strip's
    /// weights serves all of the rows before the next is touched.
    ///
    /// # Safety
    /// The operands must have passed `check`, and no other thread may have this rectangle.
    pub(super) unsafe fn block<S: Simd>(
        &self,
        simd: S,
        operands: &Operands,
        rows: Range<usize>,
        mut columns: Range<usize>,
        scratch: &mut [f32],
    ) {
        let Matrix { k, n, .. } = self.weights;
        let passes = rows.len().div_ceil(S::TRAITS.tile.0);
        let (short, longer) = (rows.len() / passes, rows.len() % passes);

        while !columns.is_empty() {
            // A last group that is not whole goes panel by panel.
            let span = if columns.len() >= self.group {
                self.group
            } else {
                columns.len().min(self.panel)
            };
            let abreast = self.abreast.min(columns.len() / span);

            // With k = 0 there is still one block, to run the epilogue on zeros.
            for top in (0..k.max(1)).step_by(DEPTH) {
                let depth = top..k.min(top + DEPTH);
                let mut tiles = ArrayVec::<Tile, MAX_ABREAST>::new();
                let mut unused = &mut *scratch;
                for index in 0..abreast {
                    let column = columns.start + index * span;
                    let part = (depth.clone(), column..column + span);
                    let (scratch, rest) = unused.split_at_mut(self.scratch_per_tile());
                    unused = rest;
                    tiles.push(Tile {
                        x: operands.x.as_ptr().wrapping_add(top),
                        k,
                        panels: self.panels(simd, operands.weights, part, passes, scratch),
                        depth: depth.len(),
                        resumes: top > 0,
                        finishes: depth.end == k,
                        epilogue: operands.epilogue,
                        n,
                        column,
                        columns: span,
                    });
                }
                let mut row = rows.start;
                for pass in 0..passes {
                    let height = short + usize::from(pass < longer);
                    for tile in &tiles {
                        // SAFETY: the tile lies within the rectangle, and so within the operands.
                        unsafe { tile.run(simd, row, height, pass) };
                    }
                    row += height;
                }
            }
            columns.start += abreast * span;
        }
    }

    /// A block of the weights in the form that a tile reads `passes` times, packed now if need be.
    #[inline(always)]
    fn panels<S: Simd>(
        &self,
        simd: S,
        weights: Weights,
        (depth, columns): (Range<usize>, Range<usize>),
        passes: usize,
        scratch: &mut [f32],
    ) -> Panels {
        let (Matrix { k, n, transposed }, panel) = (self.weights, self.panel);
        let row_stride = columns.len().min(panel);
        let unaided = |start, row_stride, panel_stride| Panels {
            start,
            row_stride,
            panel_stride,
            ahead: start,
            ahead_step: 0,
        };
        match weights {
            Weights::Packed(values) => {
                let at = columns.start * k + depth.start * row_stride;
                let start = values[at..].as_ptr();
                let distance = match passes {
                    1 => STREAM_DISTANCE,
                    _ if depth.end < k => depth.len() * panel,
                    _ => self.abreast * self.group * k - depth.start * panel,
                };
                // The hardware does best alone with several panels at once, which are long streams.
                if self.m <= 2 || at + distance >= k * n {
                    return unaided(start, row_stride, panel * k);
                }
                // The passes share out the fetching of the next block, so that it is no burst.
                Panels {
                    ahead: start.wrapping_add(distance),
                    ahead_step: (panel * size_of::<f32>()).div_ceil(passes),
                    ..unaided(start, row_stride, panel * k)
                }
            }
            // Packing pays only if the block is read again.
            Weights::Plain(values) if !transposed && passes == 1 && row_stride == panel => {
                let start = values.as_ptr().wrapping_add(depth.start * n + columns.start);
                Panels {
                    ahead: start.wrapping_add(columns.len()),
                    ahead_step: n * size_of::<f32>(),
                    ..unaided(start, n, panel)
                }
            }
            Weights::Plain(values) => {
                let panel_stride = panel * depth.len();
                pack::block(simd, values, self.weights, depth, columns, scratch);
                unaided(scratch.as_ptr(), row_stride, panel_stride)
            }
        }
    }
}
