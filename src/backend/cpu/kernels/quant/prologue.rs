//! Makes a block of rows ready for the integer tile: normalised if asked, and then rounded.

use super::super::Disjoint;
use super::super::norm::Normalise;
use super::dot::Dot;
use super::round::Rounded;
use super::tile;
use super::unpack::Coding;
use crate::tensor::DType;
use crate::tensor::blocks::STRIP;

/// The values in a piece, which are also worth another thread.
const GRAIN: usize = 8 << 10;

pub struct Prologue {
    pub norm: Option<Normalise<1>>,
    /// That of the weights.
    pub dtype: DType,
    pub k: usize,
}

impl Prologue {
    pub fn is_worth_sharing(&self, rows: usize) -> bool {
        rows * self.k >= 2 * GRAIN
    }

    /// Into how many parts threads may cut a block of so many `rows`.
    pub fn pieces(&self, rows: usize) -> usize {
        // Neighbouring rows share cache lines once they are rounded, so a piece has several.
        let most = if self.norm.is_some() { rows.div_ceil(tile::ROWS) } else { self.k / STRIP };
        (rows * self.k).div_ceil(GRAIN).min(most)
    }

    pub fn scratch_len(&self) -> usize {
        if self.norm.is_some() { self.k } else { 0 }
    }

    /// Puts one `piece` of the rows of `x` into `out`, in the order that a tile reads. A piece is some
    /// strips of every row, or under a norm some whole rows. `affine` has the norm's other operands.
    ///
    /// # Safety
    /// No other thread may have this piece.
    pub unsafe fn run<D: Dot>(
        &self,
        dot: D,
        (x, affine): (&[f32], &[&[u8]]),
        (piece, pieces): (usize, usize),
        out: &Disjoint<Rounded>,
        scratch: &mut [f32],
    ) {
        let (all_strips, coding) = (self.k / STRIP, Coding::of::<D>(self.dtype));
        let all_rows = x.len().checked_div(self.k).unwrap_or(0);
        let part = |len: usize| len * piece / pieces..len * (piece + 1) / pieces;
        let (rows, strips) = match self.norm {
            Some(_) => (part(all_rows), 0..all_strips),
            None => (0..all_rows, part(all_strips)),
        };
        dot.enter(
            #[inline(always)]
            move || {
                for row in rows {
                    let mut values = &x[row * self.k..][..self.k];
                    if let Some(norm) = &self.norm {
                        norm.run_dense(values, norm.affine(affine), scratch);
                        values = scratch;
                    }
                    for (strip, values) in strips.clone().zip(&values.as_chunks().0[strips.start..])
                    {
                        let at = strip * all_rows + row;
                        // SAFETY: the caller's promise.
                        let out = unsafe { out.part(at..at + 1) };
                        out[0] = Rounded::new(dot.simd(), values, coding);
                    }
                }
            },
        );
    }
}
