//! `x [m, k]` times the transpose of quantized weights `[n, k]`, in integers.
//!
//! Each strip of `x` is rounded to eight bits. A strip's products are summed exactly, and the
//! strips are added in order, so the bits of a result depend on nothing but its row and its weights.

use std::mem;
use std::ops::Range;

use bytemuck::cast_slice;

use super::super::gemm::{Action, Matrix, Operands, Product, Rect};
use super::super::heads::{HeadOperands, Heads};
use super::super::norm::Normalise;
use super::super::{Cpu, Disjoint, fitted};
use super::dot::{Dot, Engine, with_dot};
use super::finish::{apply_gate, finish, vectors};
use super::prologue::Prologue;
use super::round::Rounded;
use super::scratch::{Lengths, Own, Scratch};
use super::{Interleaved, PANEL_VECTORS, tile, with_type};
use crate::tensor::blocks::STRIP;

/// The most rows in a unit of work, and the fewest that repay a pass over the weights.
const BLOCK_ROWS: Range<usize> = 32..64;
/// As many bytes of rounded rows as stay in the second-level cache.
const CACHED: usize = 512 << 10;
/// The multiply-adds that are worth another thread.
const GRAIN: usize = 1 << 18;

/// A product cut into units of work: a block of rows by a group of columns, at one position of the
/// batch. A group is a panel, or a head if the thread that makes one also does its ops.
pub struct Linear {
    cpu: Cpu,
    pub(super) engine: Engine,
    product: Product,
    /// As `[k, n]`.
    weights: Matrix,
    prologue: Prologue,
    gated: bool,
    pub heads: Option<Heads>,
    /// The threads that it uses.
    pub width: usize,
    block_rows: usize,
    group: usize,
    /// Whether all of `x` is rounded first, for the threads to share. If not, each rounds its own.
    pub(super) rounds_first: bool,
    /// The layout of one panel.
    panel: Interleaved,
}

/// What a product does in the same pass, besides its epilogue.
#[derive(Default)]
pub struct Fused {
    /// That of the rows of `x`, which are dense.
    pub norm: Option<Normalise<1>>,
    /// Whether another product, by weights that lie alike, multiplies it before its last store.
    pub gated: bool,
    pub heads: Option<Heads>,
}

#[derive(Clone, Copy, Default)]
pub struct FusedOperands<'a> {
    /// Those of the norm, after `x`.
    pub norm: &'a [&'a [u8]],
    pub gate: Option<Operands<'a>>,
    pub heads: &'a [HeadOperands<'a>],
}

/// Some rows of `x`, at one position of the batch.
#[derive(Clone, Copy)]
struct Block {
    /// The first, counted through the whole batch.
    row: usize,
    rows: usize,
    /// In bytes: its rows in `x`, and its matrix in the weights.
    starts: [usize; 2],
}

impl Linear {
    pub fn new(cpu: Cpu, product: Product, weights: Matrix, fused: Fused) -> Self {
        let ([m, k, n], batches) = (product.sizes(), product.batches());
        let Fused { norm, gated, heads } = fused;
        // Below a few rows the time goes on loading the weights, not on arithmetic.
        let width = cpu.width((batches * m.max(8)).saturating_mul(k.max(1) * n), GRAIN);
        let width = norm.as_ref().map_or(width, |norm| width.max(norm.width()));
        let fitting = fitted(CACHED) / (k / STRIP * size_of::<Rounded>()).max(1);
        let blocks = m.div_ceil(fitting.clamp(BLOCK_ROWS.start, BLOCK_ROWS.end)).max(1);
        let block_rows = m.div_ceil(blocks).next_multiple_of(tile::ROWS).min(m).max(1);
        let (blocks, columns) =
            (batches * m.div_ceil(block_rows), PANEL_VECTORS * cpu.isa.traits().lanes);
        let prologue = Prologue { norm, dtype: weights.dtype, k };
        // With more threads than blocks, several would round each. Two gain nothing by sharing.
        let rounds_first = width > blocks.max(2) && prologue.is_worth_sharing(m);
        // A few large heads would leave threads idle.
        let longest = |group: usize| (blocks * n.div_ceil(group)).div_ceil(width) * group;
        let suits =
            |&size: &usize| size % columns == 0 && 8 * longest(size) <= 9 * longest(columns);
        Self {
            cpu,
            engine: Engine::best(cpu.isa, block_rows),
            product,
            weights,
            prologue,
            gated,
            group: heads.as_ref().map(|heads| heads.size).filter(suits).unwrap_or(columns),
            heads,
            width,
            block_rows,
            rounds_first,
            panel: Interleaved::new(cpu, weights.dtype, columns, k),
        }
    }

    /// The form in which dense weights are best kept, if they have `rows` through the whole batch.
    pub fn packed_layout(&self, rows: usize) -> Option<Interleaved> {
        let Matrix { dtype, rows: k, columns: n, .. } = self.weights;
        let fits = rows == n || n.is_multiple_of(self.panel.width);
        fits.then(|| Interleaved::new(self.cpu, dtype, rows, k))
    }

    /// The values of scratch that [`run`](Self::run) needs.
    pub fn scratch_len(&self, packed: bool) -> usize {
        self.width * self.lengths(packed).total()
    }

    fn lengths(&self, packed: bool) -> Lengths {
        let (Matrix { dtype, rows: k, .. }, rows) = (self.weights, self.block_rows);
        let sums = rows * self.panel.width;
        Lengths {
            slot: rows * (k / STRIP) * size_of::<Rounded>() / 4,
            sums,
            gate: if self.gated { sums } else { 0 },
            normed: self.prologue.scratch_len(),
            table: self.heads.as_ref().map_or(0, |heads| heads.table_len(rows)),
            panel: if packed { 0 } else { dtype.bytes(self.panel.width * k) / 4 },
        }
    }

    pub fn run(&self, operands: Operands, fused: FusedOperands, scratch: &mut [f32]) {
        let ([m, k, n], batches) = (self.product.sizes(), self.product.batches());
        if batches == 0 {
            return;
        }
        let packed = operands.is_packed() && fused.gate.is_none_or(|gate| gate.is_packed());
        let scratch = Scratch::new(scratch, self.width, self.lengths(packed));
        let slot = |thread, block: Block| scratch.slot(thread, block.rows * (k / STRIP));
        let round = |block: Block, piece, slot: &Disjoint<Rounded>, normed: &mut [f32]| {
            let x = (&cast_slice(&operands.x[block.starts[0]..])[..block.rows * k], fused.norm);
            // SAFETY: a slot is its thread's, or else each piece of it is one unit's.
            with_dot!(self.engine, dot => unsafe { self.prologue.run(dot, x, piece, slot, normed) });
        };

        let (blocks, groups) = (batches * m.div_ceil(self.block_rows), n.div_ceil(self.group));
        if self.rounds_first {
            let pieces = self.prologue.pieces(self.block_rows);
            scratch.share_out(self.cpu, (blocks * pieces, self.width), |units, own| {
                for (index, piece) in units.map(|unit| (unit / pieces, unit % pieces)) {
                    let block = self.block(index);
                    round(block, (piece, pieces), &slot(index, block), own.normed);
                }
            });
        }
        scratch.share_out(self.cpu, (blocks * groups, self.width), |units, own| {
            for index in units.start / groups..units.end.div_ceil(groups) {
                let column = |unit: usize| n.min(unit.saturating_sub(index * groups) * self.group);
                let (block, columns) = (self.block(index), column(units.start)..column(units.end));
                let slot = slot(if self.rounds_first { index } else { own.thread }, block);
                if !self.rounds_first && mem::replace(own.held, index + 1) != index + 1 {
                    round(block, (0, 1), &slot, own.normed);
                }
                // SAFETY: a slot is this thread's, or else only read. The pool gives out each unit once.
                with_dot!(self.engine, dot => unsafe {
                    let x = slot.read(0..slot.len);
                    self.multiply(dot, (&operands, &fused), block, x, columns, own);
                });
            }
        });
        if let Some(heads) = self.heads.as_ref().filter(|heads| heads.size != self.group) {
            let (rows, band) = (batches * m, tile::ROWS.min(self.block_rows));
            let job = (rows.div_ceil(band), heads.width(rows).min(self.width));
            scratch.share_out(self.cpu, job, |units, own| {
                for first in units.map(|unit| unit * band) {
                    let part = [first..rows.min(first + band), 0..n];
                    // SAFETY: the product is finished, and the pool gives out each unit once.
                    unsafe { heads.run(result(&operands), fused.heads, part, &mut own.table) };
                }
            });
        }
    }

    /// The block with this `index` in the whole batch.
    fn block(&self, index: usize) -> Block {
        let [m, k, _] = self.product.sizes();
        let blocks = m.div_ceil(self.block_rows);
        let (batch, row) = (index / blocks, index % blocks * self.block_rows);
        let [x, weights] = self.product.offsets(batch);
        let starts = [x + row * k * size_of::<f32>(), weights];
        Block { row: batch * m + row, rows: self.block_rows.min(m - row), starts }
    }

    /// Makes some `columns` of a block, which are whole groups.
    ///
    /// # Safety
    /// No other thread may touch that rectangle of the results.
    unsafe fn multiply<D: Dot>(
        &self,
        dot: D,
        (operands, fused): (&Operands, &FusedOperands),
        Block { row, rows, starts: [_, start] }: Block,
        x: &[Rounded],
        columns: Range<usize>,
        own: &mut Own,
    ) {
        let (n, width, len) = (self.weights.columns, self.panel.width, rows * PANEL_VECTORS);
        let mut product = |of: &Operands, at: Rect, sums: &mut [_]| {
            let panel = self.panel(&of.weights[start..], of.is_packed(), at, own.panel);
            let tile = sums.as_chunks_mut().0;
            with_type!(self.weights.dtype, DTYPE => match tile {
                [row] => dot.enter(
                    #[inline(always)]
                    move || *row = tile::gemv(dot, DTYPE, panel, x),
                ),
                _ => dot.enter(
                    #[inline(always)]
                    move || tile::multiply(dot, DTYPE, panel, x, tile),
                ),
            });
        };
        // SAFETY: the caller's promise.
        let finish = |epilogue, at, sums: &mut [_]| unsafe {
            finish(dot.simd(), epilogue, at, sums, PANEL_VECTORS);
        };
        let sums = &mut vectors::<D::Simd>(own.sums)[..len];
        for column in columns.clone().step_by(width) {
            let at = Rect { n, row, column, columns: width.min(n - column) };
            let Some(gate) = &fused.gate else {
                product(operands, at, sums);
                finish(operands.epilogue, at, sums);
                continue;
            };
            let gates = &mut vectors::<D::Simd>(own.gate)[..len];
            let (before, store) = operands.epilogue.split_at(operands.epilogue.len() - 1);
            product(gate, at, gates);
            finish(gate.epilogue, at, gates);
            product(operands, at, sums);
            finish(before, at, sums);
            apply_gate(dot.simd(), gates, sums);
            finish(store, at, sums);
        }
        if let Some(heads) = self.heads.as_ref().filter(|heads| heads.size == self.group) {
            let part = [row..row + rows, columns];
            // SAFETY: the caller's promise.
            unsafe { heads.run(result(operands), fused.heads, part, &mut own.table) };
        }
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

fn result<'a>(operands: &Operands<'a>) -> &'a Disjoint<'a> {
    let Some(Action::Store(result)) = operands.epilogue.last() else {
        unreachable!("an epilogue ends with a store")
    };
    result
}
