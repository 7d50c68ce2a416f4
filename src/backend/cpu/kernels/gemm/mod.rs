//! `x [m, k]` times weights `[k, n]`, with an epilogue applied to each tile before it is stored.
//!
//! The weights are cut into *panels*, two vectors wide, each contiguous from top to bottom. `x`
//! is read where it lies. Every result is summed the same way: one chain of multiply-adds for
//! each block of [`DEPTH`], and the blocks added in order. So the bits do not depend on the tile,
//! the thread count, the number of rows, or whether the weights were packed beforehand.

mod block;
mod layout;
mod pack;
mod tile;

use std::ops::Range;

pub use layout::PackedLayout;

use super::simd::with_simd;
use super::{Cpu, Disjoint};

/// The vectors across a panel.
const PANEL_VECTORS: usize = 2;
/// The length of a block of k. Results depend on it, so it is the same everywhere.
const DEPTH: usize = 1024;
/// The most rows in a unit of work, so that a block of `x` stays in the second-level cache.
const BLOCK_ROWS: usize = 96;
const MAX_ABREAST: usize = 4;
/// The multiply-adds that are worth another thread.
const GRAIN: usize = 1 << 17;
/// About as many weights as stay in a core's own cache from one run to the next.
const CACHED_WEIGHTS: usize = 1 << 18;

/// The weights' size, and how they are stored when plain.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Matrix {
    pub k: usize,
    pub n: usize,
    /// Stored as `[n, k]` rather than `[k, n]`.
    pub transposed: bool,
}

impl Matrix {
    pub fn len(&self) -> usize {
        self.k * self.n
    }
}

#[derive(Clone, Copy)]
pub enum Weights<'a> {
    /// In the [`PackedLayout`].
    Packed(&'a [f32]),
    Plain(&'a [f32]),
}

/// One thing done to a finished tile before it leaves the core.
pub enum Action<'a> {
    /// Adds a row of `n` values to every row, or a whole `[m, n]` matrix.
    Add(&'a [f32]),
    Gelu,
    /// Writes the values as they now are into an `[m, n]` matrix.
    Store(Disjoint<'a>),
}

/// A product of known sizes, cut into units of work: a block of rows by a group of panels.
pub struct Gemm {
    cpu: Cpu,
    m: usize,
    pub weights: Matrix,
    /// The threads that it uses.
    pub width: usize,
    row_blocks: usize,
    /// The columns of a panel, and of the panels that one tile walks together.
    panel: usize,
    group: usize,
    groups: usize,
    /// The tiles side by side that use the same rows of `x` in turn, while those are in cache.
    abreast: usize,
}

/// What the units of one run share.
struct Operands<'a> {
    x: &'a [f32],
    weights: Weights<'a>,
    epilogue: &'a [Action<'a>],
}

impl Gemm {
    pub fn new(cpu: Cpu, m: usize, weights: Matrix) -> Self {
        let traits = cpu.isa.traits();
        let (panel, (tile_rows, tile_panels)) = (PANEL_VECTORS * traits.lanes, traits.tile);
        // One or two rows of one panel are too few sums to hide the latency of a multiply-add.
        let panels = match m {
            1 => 4,
            2 => 2,
            _ => tile_panels,
        };
        let group = panels * panel;
        let groups = weights.n.div_ceil(group);
        // Below a few rows the time goes on loading the weights, not on arithmetic.
        let width = cpu.width(m.max(4).saturating_mul(weights.len()), GRAIN);

        // A thread with rows of its own finds them in its own cache at the next product, but has
        // to read all the weights. That pays sooner if they are few.
        let few_weights = weights.len() <= CACHED_WEIGHTS || groups < width;
        let enough_rows = width * if few_weights { 8 } else { 8 * tile_rows };
        let shares = if m >= enough_rows { width } else { 1 };
        let row_blocks = m.div_ceil(BLOCK_ROWS).next_multiple_of(shares);
        Self {
            cpu,
            m,
            weights,
            width,
            row_blocks,
            panel,
            group,
            groups,
            abreast: (m / row_blocks.max(1) / (2 * tile_rows)).clamp(1, MAX_ABREAST),
        }
    }

    /// The values of scratch that [`run`](Self::run) needs for plain weights.
    pub fn scratch_len(&self) -> usize {
        self.width * self.abreast * self.scratch_per_tile()
    }

    fn scratch_per_tile(&self) -> usize {
        let columns = self.group.min(self.weights.n.next_multiple_of(self.panel));
        self.weights.k.min(DEPTH) * columns
    }

    /// The last action is a store, whose target also holds the partial sums.
    pub fn run(&self, x: &[f32], weights: Weights, epilogue: &[Action], scratch: &mut [f32]) {
        let operands = Operands { x, weights, epilogue };
        self.check(&operands);
        let (scratch, share) = (Disjoint::new(scratch), self.abreast * self.scratch_per_tile());

        (self.cpu.pool).run(self.row_blocks * self.groups, self.width, &|mut units, thread| {
            // SAFETY: no two running tasks have the same thread index.
            let scratch = unsafe { scratch.part(thread * share..(thread + 1) * share) };
            while !units.is_empty() {
                let (block, first) = (units.start / self.groups, units.start % self.groups);
                let count = units.len().min(self.groups - first);
                let rows = share_of(self.m, block, self.row_blocks);
                let columns = first * self.group..self.weights.n.min((first + count) * self.group);
                // SAFETY: the sizes were checked, and the pool gives out each unit once.
                with_simd!(self.cpu.isa, simd => unsafe {
                    self.block(simd, &operands, rows, columns, scratch);
                });
                units.start += count;
            }
        });
    }

    /// Establishes the bounds that the tiles rely on.
    fn check(&self, operands: &Operands) {
        let (m, Matrix { k, n, .. }) = (self.m, self.weights);
        assert_eq!(operands.x.len(), m * k);
        let (Weights::Packed(values) | Weights::Plain(values)) = operands.weights;
        assert_eq!(values.len(), k * n);
        assert!(matches!(operands.epilogue, [.., Action::Store(_)]));
        assert!(operands.epilogue.iter().all(|action| match action {
            Action::Add(values) => values.len() == n || values.len() == m * n,
            Action::Gelu => true,
            Action::Store(target) => target.len == m * n,
        }));
    }
}

/// Part `index` of `0..len` cut into `parts` whose lengths differ by at most one.
fn share_of(len: usize, index: usize, parts: usize) -> Range<usize> {
    let (short, longer) = (len / parts, len % parts);
    let start = index * short + index.min(longer);
    start..start + short + usize::from(index < longer)
}

#[cfg(test)]
mod tests;
