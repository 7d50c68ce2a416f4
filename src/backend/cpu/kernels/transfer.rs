//! Copies a tensor between any strides and types.

use std::cmp::Reverse;
use std::ops::Range;
use std::{mem, ptr};

use arrayvec::ArrayVec;

use super::batch::add_to;
use super::elementwise::{self, CHUNK};
use super::overflow::{Outcome, Overflow, Verdict};
use super::patch::{self, Buffer};
use super::simd::{Simd, with_simd};
use super::walk::{Axis, Patch, Walk};
use super::{Cpu, Disjoint, Isa, cast};
use crate::error::Error;
use crate::tensor::{DType, MAX_RANK};

const FEW_ROWS: usize = 128;

/// A source and a target, in that order. No two of the target's values share a position.
pub struct Transfer {
    pub(super) walk: Walk<2>,
    pub(super) types: [DType; 2],
}

impl Transfer {
    /// It takes the axes in the order that suits memory.
    pub fn new(axes: &[Axis<2>], types: [DType; 2]) -> Self {
        let mut axes: ArrayVec<_, MAX_RANK> = axes.iter().copied().filter(|a| a.len != 1).collect();
        axes.sort_unstable_by_key(|axis| Reverse(axis.strides[1]));
        let mut walk = Walk::new(&axes);
        // Patches that have the source's dense axis as their rows are transposed in squares.
        if let Some(dense) = walk.outer.iter().position(|axis| axis.strides[0] == 1) {
            walk.outer[..=dense].rotate_right(1);
            // A few long rows could not be shared out, so walk down them instead.
            if walk.outer[0].len < walk.inner.len.min(FEW_ROWS) {
                mem::swap(&mut walk.outer[0], &mut walk.inner);
            }
        }
        Self { walk, types }
    }

    /// The error for a value that the target's type does not hold.
    pub fn explain(&self, _: Overflow) -> Error {
        Error::cast_overflow(self.types[1])
    }

    pub fn width(&self, cpu: Cpu) -> usize {
        elementwise::width(cpu, self.walk.len)
    }

    pub fn run(&self, cpu: Cpu, from: &[u8], to: &mut [u8]) -> Outcome {
        let (len, to, verdict) = (self.walk.len, Disjoint::new(to), Verdict::default());
        // A transpose needs enough rows at once to use the whole of each cache line.
        let unit = match self.walk.outer.first() {
            Some(rows) if rows.strides.contains(&1) => CHUNK.max(32 * self.walk.inner.len),
            _ => CHUNK,
        };
        cpu.pool.run(len.div_ceil(unit), self.width(cpu), &|units, _| {
            let positions = units.start * unit..len.min(units.end * unit);
            // SAFETY: the pool gives out each unit once.
            verdict.note(unsafe { self.run_part(cpu.isa, from, &to, [0, 0], positions) });
        });
        verdict.result()
    }

    /// Copies some `positions` of the walk, for tensors that start `origin` values into the slices.
    /// An origin wraps round if its slice holds only a later part of the tensor.
    ///
    /// # Safety
    /// Nothing else may touch those positions of the target.
    pub(super) unsafe fn run_part(
        &self,
        isa: Isa,
        from: &[u8],
        to: &Disjoint<u8>,
        origin: [usize; 2],
        positions: Range<usize>,
    ) -> Outcome {
        for mut patch in self.walk.patches(positions) {
            patch.at = [0, 1].map(|side| patch.at[side].wrapping_add(origin[side]));
            // SAFETY: the caller's promise.
            let convert = |block| unsafe { self.convert(isa, from, to, block) };
            if self.types[0] == self.types[1] {
                // SAFETY: the caller's promise.
                unsafe { patch::copy(isa, self.types[0].block_bytes(), from, whole(to), patch) };
            } else if patch.rows.strides[0] == 1 && patch.rows.len.min(patch.columns.len) >= 8 {
                patch.tiles().try_for_each(convert)?;
            } else {
                patch.blocks().try_for_each(convert)?;
            }
        }
        Ok(())
    }

    /// # Safety
    /// Nothing else may touch the block's positions in `to`.
    unsafe fn convert(&self, isa: Isa, from: &[u8], to: &Disjoint<u8>, block: Patch<2>) -> Outcome {
        let (mut before, mut after) = (Buffer::new(), Buffer::new());
        let from = before.gather(isa, (from, self.types[0].block_bytes()), &block, 0);
        let (size, span) = (self.types[1].block_bytes(), block.span(1));
        if block.is_dense(1) {
            // SAFETY: the caller's promise, and the span has no gaps.
            let to = unsafe { to.part(span.start * size..span.end * size) };
            return cast::convert(isa, self.types, from, to);
        }
        let converted = after.zeros(block.len() * size);
        cast::convert(isa, self.types, from, converted)?;
        // SAFETY: the caller's promise.
        unsafe { patch::copy(isa, size, converted, whole(to), block.beside_dense(1).reversed()) };
        Ok(())
    }
}

/// Adds a float32 tensor to a slice of a dense one. The walk is in the order of their shape.
pub fn add_into(cpu: Cpu, walk: &Walk<2>, from: &[f32], to: &mut [f32]) {
    let to = Disjoint::new(to);
    cpu.pool.run(walk.len.div_ceil(CHUNK), elementwise::width(cpu, walk.len), &|units, _| {
        with_simd!(cpu.isa, simd => simd.enter(#[inline(always)] || {
            for patch in walk.patches(units.start * CHUNK..walk.len.min(units.end * CHUNK)) {
                for row in patch.pieces(1, patch.columns.len) {
                    // SAFETY: the pool gives out each unit once, and positions in `to` only go up.
                    let (from, to) = (&from[row.span(0)], unsafe { to.part(row.span(1)) });
                    match row.columns.strides {
                        [1, 1] => add_to(simd, from, to),
                        [a, b] => (0..row.len()).for_each(|i| to[i * b] += from[i * a]),
                    }
                }
            }
        }));
    });
}

fn whole(bytes: &Disjoint<u8>) -> *mut [u8] {
    ptr::slice_from_raw_parts_mut(bytes.start, bytes.len)
}
