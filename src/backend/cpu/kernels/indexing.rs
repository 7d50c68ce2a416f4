//! Kernels that take indices as data. The indices have been checked.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use super::elementwise::{self, CHUNK};
use super::overflow::{Outcome, Verdict};
use super::patch::{BLOCK, Buffer};
use super::simd::{Simd, with_simd};
use super::transfer::Transfer;
use super::walk::{Axis, Walk};
use super::{Cpu, Disjoint, cast};
use crate::tensor::DType;

/// The values in a cache line.
const LINE: usize = 16;

/// Fetches bytes of a dense table, from an offset, however they are stored.
pub type Fetch<'a> = &'a (dyn Fn(usize, &mut [u8]) + Sync);

/// Copies the rows of a table that indices name into a dense result.
pub struct GetRows {
    row: Transfer,
    /// The distance between the table's rows.
    stride: usize,
}

impl GetRows {
    /// `axes` are those of one row, in the table and in the result.
    pub fn new(stride: usize, axes: &[Axis<2>], types: [DType; 2]) -> Self {
        // In row-major order, so that any stretch of the result is a stretch of the walk.
        Self { row: Transfer { walk: Walk::new(axes), types }, stride }
    }

    pub fn run(&self, cpu: Cpu, table: &[u8], indices: &[u32], out: &mut [u32]) {
        let Transfer { walk, types } = &self.row;
        if walk.len == 1 && types[0] == types[1] {
            let table: &[u32] = cast_slice(table);
            return for_each_stretch(cpu, out, indices.len(), |_, at, out| {
                gather(table, self.stride, &indices[at], out);
            });
        }
        for_each_stretch(cpu, out, walk.len, |row, positions, out| {
            let (origin, out) = (indices[row] as usize * self.stride, cast_slice_mut(out));
            // The result starts `positions.start` values before `out`.
            let origin = [origin, positions.start.wrapping_neg()];
            // SAFETY: `out` is borrowed exclusively.
            let outcome = unsafe {
                self.row.run_part(cpu.isa, table, &Disjoint::new(out), origin, positions)
            };
            outcome.expect("widening cannot overflow");
        });
    }

    /// [`run`](Self::run) for a dense table that only `fetch` can read.
    pub fn run_through(&self, cpu: Cpu, fetch: Fetch, indices: &[u32], out: &mut [u32]) {
        let (len, types, size) =
            (self.row.walk.len, self.row.types, self.row.types[0].block_bytes());
        for_each_stretch(cpu, out, len, |row, positions, out| {
            let first = indices[row] as usize * len + positions.start;
            if types[0] == types[1] {
                return fetch(first * size, cast_slice_mut(out));
            }
            let mut buffer = Buffer::new();
            for (out, first) in out.chunks_mut(BLOCK).zip((first..).step_by(BLOCK)) {
                let narrow = buffer.zeros(out.len() * size);
                fetch(first * size, narrow);
                cast::convert(cpu.isa, types, narrow, cast_slice_mut(out))
                    .expect("widening cannot overflow");
            }
        });
    }
}

/// Copies rows into those of a target that indices name.
pub struct SetRows {
    pub row: Transfer,
    /// Where each row starts in the source.
    pub sources: Walk<1>,
    /// The distance between the target's rows.
    pub stride: usize,
}

impl SetRows {
    pub fn width(&self, cpu: Cpu) -> usize {
        // A cache's new rows are as a rule cold, or not yet mapped, and so repay a thread sooner.
        elementwise::width(cpu, 2 * self.sources.len * self.row.walk.len)
    }

    /// Each position of the target belongs to one share of the work, which goes through all the
    /// indices in order, so the last of any repeats stays. Shares take turns at the target's rows,
    /// or if those are long, take a part of each.
    pub fn run(&self, cpu: Cpu, rows: &[u8], indices: &[u32], target: &mut [u8]) -> Outcome {
        let (len, shares, verdict) = (self.row.walk.len, self.width(cpu), Verdict::default());
        let (by_turns, target) = (len < shares * CHUNK, Disjoint::new(target));
        // Short rows go a few at a time, so that threads seldom share a cache line or a page fault.
        let turn_bits = (CHUNK / len.max(1)).clamp(1, LINE).ilog2();
        cpu.pool.run(shares, shares, &|own, _| {
            let positions =
                if by_turns { 0..len } else { len * own.start / shares..len * own.end / shares };
            for (&index, source) in indices.iter().zip(self.sources.offsets()) {
                let index = index as usize;
                if !by_turns || own.contains(&((index >> turn_bits) % shares)) {
                    let origin = [source, index * self.stride];
                    // SAFETY: no other share has these positions of this row.
                    verdict.note(unsafe {
                        self.row.run_part(cpu.isa, rows, &target, origin, positions.clone())
                    });
                }
            }
        });
        verdict.result()
    }
}

/// From each row of `len` values, those that its `k` indices name.
pub fn take_along(cpu: Cpu, [len, k]: [usize; 2], x: &[u32], indices: &[u32], out: &mut [u32]) {
    for_each_stretch(cpu, out, k, |row, positions, out| {
        gather(&x[row * len..][..len], 1, &indices[row * k..][positions], out);
    });
}

/// The threads that [`index_add`] and [`scatter_along`] get.
pub fn scatter_width(cpu: Cpu, base: usize, rows: usize) -> usize {
    elementwise::width(cpu, base + rows)
}

/// Each part of the result goes through all the indices, so its sums keep their order.
pub fn index_add(cpu: Cpu, base: &[f32], indices: &[u32], rows: &[f32], out: &mut [f32]) {
    let len = rows.len().checked_div(indices.len()).unwrap_or(0);
    let width = scatter_width(cpu, base.len(), rows.len());
    let chunk = out.len().div_ceil(width).max(1).next_multiple_of(LINE);
    cpu.for_each_part(width, out, chunk, |offset, out| {
        start_from(base, offset, out);
        with_simd!(cpu.isa, simd => simd.enter(#[inline(always)] || {
            for (row, &index) in indices.iter().enumerate() {
                let start = index as usize * len;
                let shared = start.max(offset)..(start + len).min(offset + out.len());
                if !shared.is_empty() {
                    let values = &rows[row * len + shared.start - start..];
                    let sums = &mut out[shared.start - offset..shared.end - offset];
                    for (sum, value) in sums.iter_mut().zip(values) {
                        *sum += value;
                    }
                }
            }
        }));
    });
}

/// `base`, with each of `values` merged in where [`take_along`] would take it from.
pub fn scatter_along(
    cpu: Cpu,
    [len, k]: [usize; 2],
    [base, values]: [&[f32]; 2],
    indices: &[u32],
    out: &mut [f32],
    merge: impl Fn(f32, f32) -> f32 + Sync,
) {
    cpu.for_each_band(scatter_width(cpu, base.len(), values.len()), out, len, |rows, out| {
        for (row, out) in rows.zip(out.chunks_exact_mut(len)) {
            start_from(base, row * len, out);
            for (&index, value) in indices[row * k..][..k].iter().zip(&values[row * k..]) {
                out[index as usize] = merge(out[index as usize], *value);
            }
        }
    });
}

/// An empty `base` is in the result already.
fn start_from(base: &[f32], offset: usize, out: &mut [f32]) {
    if !base.is_empty() {
        out.copy_from_slice(&base[offset..][..out.len()]);
    }
}

fn gather(x: &[u32], stride: usize, indices: &[u32], out: &mut [u32]) {
    out.iter_mut().zip(indices).for_each(|(out, &index)| *out = x[index as usize * stride]);
}

/// Shares out a result whose rows have `len` values. Each call of `task` gets a row's number, some
/// of its positions, and that stretch of the result.
fn for_each_stretch(
    cpu: Cpu,
    out: &mut [u32],
    len: usize,
    task: impl Fn(usize, Range<usize>, &mut [u32]) + Sync,
) {
    if out.is_empty() {
        return;
    }
    cpu.for_each_part(elementwise::width(cpu, out.len()), out, CHUNK, |offset, mut out| {
        let (mut row, mut start) = (offset / len, offset % len);
        while !out.is_empty() {
            let (stretch, rest) = out.split_at_mut(out.len().min(len - start));
            task(row, start..start + stretch.len(), stretch);
            (row, start, out) = (row + 1, 0, rest);
        }
    });
}
