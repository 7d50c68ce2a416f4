//! `x [m, k]` times the transpose of quantized weights `[n, k]`, in integers.
//!
//! Each strip of `x` is rounded to eight bits. A strip's products are summed exactly, and the
//! strips are added in order, so the bits of a result depend on nothing but its row and its weights.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use super::super::gemm::{Matrix, Operands, Product, Rect};
use super::super::{Cpu, Disjoint, fitted};
use super::dot::{Dot, Engine, with_dot};
use super::finish::{finish, vectors};
use super::round::Rounded;
use super::unpack::Coding;
use super::{Interleaved, PANEL_VECTORS, tile, with_type};
use crate::backend::Packing;
use crate::tensor::blocks::STRIP;

/// The most rows in a unit of work, and the fewest that repay a pass over the weights.
const BLOCK_ROWS: Range<usize> = 32..64;
/// As many bytes of rounded rows as stay in the second-level cache.
const CACHED: usize = 512 << 10;
/// The multiply-adds that are worth another thread.
const GRAIN: usize = 1 << 18;
/// The f32 values in a cache line.
const LINE: usize = 16;

/// A product cut into units of work: a block of rows by a panel, at one position of the batch.
pub struct Linear {
    cpu: Cpu,
    pub(super) engine: Engine,
    product: Product,
    /// As `[k, n]`.
    weights: Matrix,
    /// The threads that it uses.
    pub width: usize,
    block_rows: usize,
    /// The layout of one panel.
    panel: Interleaved,
}

/// What one thread keeps.
struct Scratch<'a> {
    /// Which block of rows is in `x`, counted from 1 through the whole batch.
    held: &'a mut usize,
    x: &'a mut [Rounded],
    sums: &'a mut [f32],
    panel: &'a mut [u8],
}

impl Linear {
    pub fn new(cpu: Cpu, product: Product, weights: Matrix) -> Self {
        let ([m, k, n], batches) = (product.sizes(), product.batches());
        // Below a few rows the time goes on loading the weights, not on arithmetic.
        let width = cpu.width((batches * m.max(8)).saturating_mul(k.max(1) * n), GRAIN);
        let fitting = fitted(CACHED) / (k / STRIP * size_of::<Rounded>()).max(1);
        let blocks = m.div_ceil(fitting.clamp(BLOCK_ROWS.start, BLOCK_ROWS.end)).max(1);
        let block_rows = m.div_ceil(blocks).next_multiple_of(tile::ROWS).min(m).max(1);
        let columns = PANEL_VECTORS * cpu.isa.traits().lanes;
        let panel = Interleaved::new(cpu.isa, weights.dtype, columns, k);
        let engine = Engine::best(cpu.isa, block_rows);
        Self { cpu, engine, product, weights, width, block_rows, panel }
    }

    /// The form in which dense weights are best kept, if they have `rows` through the whole batch.
    pub fn packed_layout(&self, rows: usize) -> Option<Interleaved> {
        let Matrix { dtype, rows: k, columns: n, .. } = self.weights;
        let fits = rows == n || n.is_multiple_of(self.panel.width);
        fits.then(|| Interleaved::new(self.cpu.isa, dtype, rows, k))
    }

    /// The values of scratch that [`run`](Self::run) needs.
    pub fn scratch_len(&self, packed: bool) -> usize {
        self.width * self.scratch_parts(packed).iter().sum::<usize>()
    }

    /// The lengths of the fields of a [`Scratch`].
    fn scratch_parts(&self, packed: bool) -> [usize; 4] {
        let (Matrix { dtype, rows: k, .. }, columns) = (self.weights, self.panel.width);
        let panel = if packed { 0 } else { dtype.bytes(columns * k) };
        let x = self.block_rows * (k / STRIP) * size_of::<Rounded>();
        [1, x / 4, self.block_rows * columns, panel / 4].map(|len| len.next_multiple_of(LINE))
    }

    pub fn run(&self, operands: Operands, scratch: &mut [f32]) {
        let ([m, _, n], batches) = (self.product.sizes(), self.product.batches());
        if batches == 0 {
            return;
        }
        let parts = self.scratch_parts(operands.is_packed());
        let share = parts.iter().sum();
        for own in scratch.chunks_exact_mut(share).take(self.width) {
            *Scratch::new(own, parts).held = 0;
        }
        let (scratch, panels) = (Disjoint::new(scratch), n.div_ceil(self.panel.width));

        let units = batches * m.div_ceil(self.block_rows) * panels;
        self.cpu.pool.run(units, self.width, &|units, thread| {
            // SAFETY: no two running tasks have the same thread index.
            let own = unsafe { scratch.part(thread * share..(thread + 1) * share) };
            let own = &mut Scratch::new(own, parts);
            for unit in units {
                let (block, column) = (unit / panels, unit % panels * self.panel.width);
                // SAFETY: the pool gives out each unit once.
                with_dot!(self.engine, dot => unsafe { self.unit(dot, operands, block, column, own) });
            }
        });
    }

    /// # Safety
    /// No other thread may have this unit.
    unsafe fn unit<D: Dot>(
        &self,
        dot: D,
        operands: Operands,
        block: usize,
        column: usize,
        scratch: &mut Scratch,
    ) {
        let ([m, k, n], dtype) = (self.product.sizes(), self.weights.dtype);
        let blocks = m.div_ceil(self.block_rows);
        let (batch, row) = (block / blocks, block % blocks * self.block_rows);
        let (rows, [x_start, start]) = (self.block_rows.min(m - row), self.product.offsets(batch));

        let x = &mut scratch.x[..rows * (k / STRIP)];
        if std::mem::replace(scratch.held, block + 1) != block + 1 {
            let values = &cast_slice(&operands.x[x_start..])[row * k..][..rows * k];
            round(dot, Coding::of::<D>(dtype), values, rows, x);
        }
        let at =
            Rect { n, row: batch * m + row, column, columns: self.panel.width.min(n - column) };
        let panel = self.panel(&operands.weights[start..], operands.is_packed(), at, scratch.panel);

        let (x, sums) = (&*x, &mut vectors::<D::Simd>(scratch.sums)[..rows * PANEL_VECTORS]);
        let tile = sums.as_chunks_mut().0;
        with_type!(dtype, DTYPE => dot.enter(
            #[inline(always)]
            move || tile::multiply(dot, DTYPE, panel, x, tile),
        ));
        // SAFETY: the caller's promise.
        unsafe { finish(dot.simd(), operands.epilogue, at, sums, PANEL_VECTORS) };
    }

    /// The weights of some columns, interleaved: where they lie if they are so, or else in `spare`.
    fn panel<'a>(&self, all: &'a [u8], packed: bool, at: Rect, spare: &'a mut [u8]) -> &'a [u8] {
        let Matrix { dtype, rows: k, strides: [_, stride], .. } = self.weights;
        let (row_bytes, len) = (dtype.bytes(k), dtype.bytes(k * self.panel.width));
        if k == 0 {
            return &[];
        } else if packed {
            return &all[at.column * row_bytes..][..len];
        }
        // The lanes beyond the last column hold anything, and their sums are dropped.
        let together = if stride == k { at.columns } else { 1 };
        for lane in (0..at.columns).step_by(together) {
            let rows = &all[dtype.bytes((at.column + lane) * stride)..][..together * row_bytes];
            self.panel.write(spare, lane * row_bytes, rows);
        }
        &spare[..len]
    }
}

/// Rounds `values`, which are dense `rows`, into the order that a tile reads.
fn round<D: Dot>(dot: D, coding: Coding, values: &[f32], rows: usize, out: &mut [Rounded]) {
    dot.enter(
        #[inline(always)]
        move || {
            let (values, strips) = (values.as_chunks().0, out.len() / rows);
            for row in 0..rows {
                for (strip, values) in values[row * strips..][..strips].iter().enumerate() {
                    out[strip * rows + row] = Rounded::new(dot.simd(), values, coding);
                }
            }
        },
    );
}

impl<'a> Scratch<'a> {
    fn new(all: &'a mut [f32], [held, x, sums, _]: [usize; 4]) -> Self {
        let (held, rest) = all.split_at_mut(held);
        let (x, rest) = rest.split_at_mut(x);
        let (sums, panel) = rest.split_at_mut(sums);
        let whole = x.len() - x.len() % (size_of::<Rounded>() / 4);
        let (held, x) = (&mut cast_slice_mut(held)[0], cast_slice_mut(&mut x[..whole]));
        Self { held, x, sums, panel: cast_slice_mut(panel) }
    }
}
