//! `x [m, k]` times the transpose of quantized weights `[n, k]`, in integers.
//!
//! Each strip of `x` is rounded to eight bits. A strip's products are summed exactly, and the
//! strips are added in order, so the bits of a result depend on nothing but its row and its weights.

use std::mem;
use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use super::super::gemm::{Matrix, Operands, Product, Rect};
use super::super::{Cpu, Disjoint, fitted, scratch_stride};
use super::dot::{Dot, Engine, with_dot};
use super::finish::{finish, vectors};
use super::round::Rounded;
use super::unpack::Coding;
use super::{Interleaved, PANEL_VECTORS, tile, with_type};
use crate::tensor::blocks::STRIP;

/// The most rows in a unit of work, and the fewest that repay a pass over the weights.
const BLOCK_ROWS: Range<usize> = 32..64;
/// As many bytes of rounded rows as stay in the second-level cache.
const CACHED: usize = 512 << 10;
/// The multiply-adds that are worth another thread.
const GRAIN: usize = 1 << 18;
/// The values in a unit of rounding, which are also worth another thread.
const ROUNDING_GRAIN: usize = 8 << 10;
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
    /// Whether all of `x` is rounded first, for the threads to share. If not, each rounds its own.
    pub(super) rounds_first: bool,
    /// The layout of one panel.
    panel: Interleaved,
}

/// Some rows of `x`, at one position of the batch.
#[derive(Clone, Copy)]
struct Block {
    batch: usize,
    row: usize,
    rows: usize,
}

/// What one thread keeps.
struct Scratch<'a> {
    /// Which block of rows it has rounded, counted from 1 through the whole batch.
    held: &'a mut usize,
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
        let panel = Interleaved::new(cpu, weights.dtype, columns, k);
        let engine = Engine::best(cpu.isa, block_rows);
        // With more threads than blocks, several would round each. Two gain nothing by sharing.
        let rounds_first =
            width > (batches * m.div_ceil(block_rows)).max(2) && m * k >= 2 * ROUNDING_GRAIN;
        Self { cpu, engine, product, weights, width, block_rows, rounds_first, panel }
    }

    /// The form in which dense weights are best kept, if they have `rows` through the whole batch.
    pub fn packed_layout(&self, rows: usize) -> Option<Interleaved> {
        let Matrix { dtype, rows: k, columns: n, .. } = self.weights;
        let fits = rows == n || n.is_multiple_of(self.panel.width);
        fits.then(|| Interleaved::new(self.cpu, dtype, rows, k))
    }

    /// The values of scratch that [`run`](Self::run) needs.
    pub fn scratch_len(&self, packed: bool) -> usize {
        self.width * (self.slot_len() + self.scratch_parts(packed).iter().sum::<usize>())
    }

    /// The values in a *slot*, which holds a rounded block. Each thread's scratch starts with one.
    fn slot_len(&self) -> usize {
        let strips = self.block_rows * (self.weights.rows / STRIP);
        (strips * size_of::<Rounded>() / 4).next_multiple_of(LINE)
    }

    /// The lengths of the fields of a [`Scratch`].
    fn scratch_parts(&self, packed: bool) -> [usize; 3] {
        let (Matrix { dtype, rows: k, .. }, columns) = (self.weights, self.panel.width);
        let panel = if packed { 0 } else { dtype.bytes(columns * k) };
        [1, self.block_rows * columns, panel / 4].map(|len| len.next_multiple_of(LINE))
    }

    pub fn run(&self, operands: Operands, scratch: &mut [f32]) {
        let ([m, k, n], batches) = (self.product.sizes(), self.product.batches());
        if batches == 0 {
            return;
        }
        let (slot_len, parts) = (self.slot_len(), self.scratch_parts(operands.is_packed()));
        let share = slot_len + parts.iter().sum::<usize>();
        let stride = scratch_stride(scratch, self.width, share);
        for own in scratch.chunks_exact_mut(stride).take(self.width) {
            *Scratch::new(&mut own[slot_len..share], parts).held = 0;
        }
        let (blocks, panels) =
            (batches * m.div_ceil(self.block_rows), n.div_ceil(self.panel.width));
        let scratch = Disjoint::new(scratch);
        if self.rounds_first {
            self.round_all(operands.x, blocks, &scratch, stride);
        }
        self.cpu.pool.run(blocks * panels, self.width, &|units, thread| {
            // SAFETY: no two running tasks have the same thread index.
            let own = unsafe { scratch.part(thread * stride + slot_len..thread * stride + share) };
            let own = &mut Scratch::new(own, parts);
            for unit in units {
                let (index, column) = (unit / panels, unit % panels * self.panel.width);
                let (block, slot) =
                    (self.block(index), if self.rounds_first { index } else { thread });
                let slot = in_slot(slot * stride, 0..block.rows * (k / STRIP));
                // SAFETY: a slot is this thread's, or else only read. The pool gives out each unit once.
                with_dot!(self.engine, dot => unsafe {
                    if !self.rounds_first && mem::replace(own.held, index + 1) != index + 1 {
                        self.round(dot, operands.x, block, 0, scratch.part(slot.clone()));
                    }
                    self.unit(dot, operands, block, cast_slice(scratch.read(slot)), column, own);
                });
            }
        });
    }

    /// The block with this `index` in the whole batch.
    fn block(&self, index: usize) -> Block {
        let [m, ..] = self.product.sizes();
        let blocks = m.div_ceil(self.block_rows);
        let (batch, row) = (index / blocks, index % blocks * self.block_rows);
        Block { batch, row, rows: self.block_rows.min(m - row) }
    }

    /// Rounds each of the `blocks` into the slot of its own index.
    fn round_all(&self, x: &[u8], blocks: usize, slots: &Disjoint, stride: usize) {
        let (strips, step) =
            (self.weights.rows / STRIP, (ROUNDING_GRAIN / STRIP).div_ceil(self.block_rows));
        let pieces = strips.div_ceil(step);
        self.cpu.pool.run(blocks * pieces, self.width, &|units, _| {
            for (index, first) in units.map(|unit| (unit / pieces, unit % pieces * step)) {
                let (block, end) = (self.block(index), strips.min(first + step));
                // SAFETY: the pool gives out each unit once.
                let out = unsafe {
                    slots.part(in_slot(index * stride, first * block.rows..end * block.rows))
                };
                with_dot!(self.engine, dot => self.round(dot, x, block, first, out));
            }
        });
    }

    /// Fills `out` with a block's strips from the `first`, rounded, in the order that a tile reads.
    fn round<D: Dot>(&self, dot: D, x: &[u8], block: Block, first: usize, out: &mut [f32]) {
        let (Block { batch, row, rows }, k) = (block, self.weights.rows);
        let (coding, [start, _]) =
            (Coding::of::<D>(self.weights.dtype), self.product.offsets(batch));
        let values: &[f32] = &cast_slice(&x[start..])[row * k..][..rows * k];
        let out: &mut [Rounded] = cast_slice_mut(out);
        dot.enter(
            #[inline(always)]
            move || {
                let (values, strips) = (values.as_chunks().0, out.len() / rows);
                for row in 0..rows {
                    let own = &values[row * (k / STRIP) + first..][..strips];
                    for (strip, values) in own.iter().enumerate() {
                        out[strip * rows + row] = Rounded::new(dot.simd(), values, coding);
                    }
                }
            },
        );
    }

    /// # Safety
    /// No other thread may have this unit.
    unsafe fn unit<D: Dot>(
        &self,
        dot: D,
        operands: Operands,
        Block { batch, row, rows }: Block,
        x: &[Rounded],
        column: usize,
        scratch: &mut Scratch,
    ) {
        let ([m, _, n], dtype) = (self.product.sizes(), self.weights.dtype);
        let [_, start] = self.product.offsets(batch);
        let at =
            Rect { n, row: batch * m + row, column, columns: self.panel.width.min(n - column) };
        let panel = self.panel(&operands.weights[start..], operands.is_packed(), at, scratch.panel);

        let sums = &mut vectors::<D::Simd>(scratch.sums)[..rows * PANEL_VECTORS];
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
            self.panel.write_alone(spare, lane * row_bytes, rows);
        }
        &spare[..len]
    }
}

/// Where some strips lie in a slot that begins at `start`.
fn in_slot(start: usize, strips: Range<usize>) -> Range<usize> {
    let at = |strip: usize| start + strip * size_of::<Rounded>() / 4;
    at(strips.start)..at(strips.end)
}

impl<'a> Scratch<'a> {
    fn new(all: &'a mut [f32], [held, sums, _]: [usize; 3]) -> Self {
        let (held, rest) = all.split_at_mut(held);
        let (sums, panel) = rest.split_at_mut(sums);
        Self { held: &mut cast_slice_mut(held)[0], sums, panel: cast_slice_mut(panel) }
    }
}
