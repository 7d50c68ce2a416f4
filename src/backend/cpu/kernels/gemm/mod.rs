//! `x [m, k]` times weights `[k, n]`, with an epilogue applied to each tile before it is stored.
//!
//! The weights are cut into *panels*, two vectors wide, each contiguous from top to bottom. `x`
//! is read where it lies, if its rows are dense float32. Every result is summed the same way: one
//! chain of multiply-adds for each block of [`DEPTH`], and the blocks added in order. So the bits
//! do not depend on the tile, the thread count, the other rows or columns, or how the operands
//! are stored.

mod block;
mod epilogue;
mod gemv_transposed;
mod layout;
mod pack;
mod pairs;
mod panels;
mod product;
mod split;
mod tile;

use std::ops::Range;

pub(super) use epilogue::Rect;
pub use epilogue::{Action, Other};
pub use layout::PackedLayout;
pub use product::{BatchAxis, Matrix, Product, Weights};
use split::Split;

use super::Cpu;
use super::simd::with_simd;
use crate::backend::Packing;
use crate::process::interrupt;
use crate::tensor::DType;

/// The vectors across a panel.
const PANEL_VECTORS: usize = 2;
/// The length of a block of k. Results depend on it, so it is the same everywhere.
const DEPTH: usize = 1024;
const MAX_SIDE_BY_SIDE: usize = 4;
/// The multiply-adds that are worth another thread.
const GRAIN: usize = 1 << 17;
/// The f32 values in a cache line.
const LINE: usize = 16;

/// A product, and how it is cut into units of work.
pub struct Gemm {
    cpu: Cpu,
    product: Product,
    /// For a product in [`pairs`]: `x` as it lies, with twice the columns that `product` gives it.
    unrounded: Option<Matrix>,
    /// Whether its weights are out of cache at each run.
    streams: bool,
    /// The threads that it uses.
    pub width: usize,
    /// The columns of a panel, and of the panels that one tile walks together.
    panel: usize,
    group: usize,
    /// For weights that are plain, and for those that are packed.
    splits: [Split; 2],
    /// For the same two: the values of a thread's scratch for `x`, and for each tile.
    scratch: [[usize; 2]; 2],
    /// The bytes of the weights, packed for this product and for that by their transpose.
    packed_sizes: Option<[usize; 2]>,
}

/// How the weights lie.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Packed {
    No,
    /// In the [`packed_layout`](Gemm::packed_layout).
    Yes,
    /// In that of the product by their transpose, as a backward pass finds them.
    Transposed,
}

/// What the units of one run share.
#[derive(Clone, Copy)]
pub struct Operands<'a> {
    pub x: &'a [u8],
    pub weights: &'a [u8],
    pub packed: Packed,
    /// The last action is a store, whose target also holds the partial sums.
    pub epilogue: &'a [Action<'a>],
}

impl Operands<'_> {
    pub fn is_packed(&self) -> bool {
        self.packed == Packed::Yes
    }
}

impl Gemm {
    pub fn new(cpu: Cpu, product: Product) -> Self {
        Self::of(cpu, product, None)
    }

    fn of(cpu: Cpu, product: Product, unrounded: Option<Matrix>) -> Self {
        let traits = cpu.isa.traits();
        let panel = PANEL_VECTORS * traits.lanes;
        let group = tile::panels_for_product(&product, unrounded.is_some(), traits) * panel;
        let (splits, scratch, packed_sizes) = Default::default();
        let mut gemm = Self {
            cpu,
            product,
            unrounded,
            streams: false,
            width: 1,
            panel,
            group,
            splits,
            scratch,
            packed_sizes,
        };
        gemm.packed_sizes = gemm.packed_layout().map(|own| [own.size(), own.transposed().size()]);
        gemm.share_out(4);
        gemm
    }

    /// The same for weights that come from memory on every run, and so repay a thread sooner.
    pub fn streaming(mut self) -> Self {
        self.streams = true;
        self.share_out(8);
        // So that a narrow product, such as one head's, still has a share for each thread.
        let [m, _, n] = self.product.sizes();
        let has_few_rows = m < 2 * self.cpu.isa.traits().tile.0;
        if has_few_rows && self.product.batches() * n.div_ceil(self.group) < self.width {
            self.group = self.panel;
            self.share_out(8);
        }
        self
    }

    /// Below `few` rows the time goes on loading the weights, not on arithmetic.
    fn share_out(&mut self, few: usize) {
        let rows = self.product.batches() * self.product.x.rows.max(few);
        self.width = self.cpu.width(rows.saturating_mul(self.weights()), GRAIN);
        self.splits = [false, true].map(|packed| self.choose_split(packed));
        self.scratch =
            [false, true].map(|packed| [self.scratch_for_x(packed), self.scratch_per_tile(packed)]);
    }

    /// Those of one product, in whole panels.
    fn weights(&self) -> usize {
        let [_, k, n] = self.product.sizes();
        k.max(1).saturating_mul(n.next_multiple_of(self.panel))
    }

    fn split(&self, packed: bool) -> Split {
        self.splits[usize::from(packed)]
    }

    /// The form in which the weights are best kept, if they are one dense matrix.
    pub fn packed_layout(&self) -> Option<PackedLayout> {
        PackedLayout::new(self.cpu, self.product.only_matrix()?)
    }

    /// The values of scratch that [`run`](Self::run) needs.
    pub fn scratch_len(&self, packed: bool) -> usize {
        self.width * self.scratch_per_thread(packed)
    }

    fn scratch_per_thread(&self, packed: bool) -> usize {
        let [for_x, per_tile] = self.scratch[usize::from(packed)];
        for_x + self.split(packed).side_by_side * per_tile
    }

    fn scratch_for_x(&self, packed: bool) -> usize {
        let ([m, k, _], row_blocks) = (self.product.sizes(), self.split(packed).row_blocks);
        let rows = if self.reads_x_in_place() { 0 } else { m.div_ceil(row_blocks) };
        (rows * k.min(DEPTH)).next_multiple_of(LINE) + self.unrounded.map_or(0, |_| pairs::ROW)
    }

    fn scratch_per_tile(&self, packed: bool) -> usize {
        let [_, k, n] = self.product.sizes();
        let columns = match self.product.weights {
            Weights::Matrix(matrix) if packed && matrix.dtype == DType::F32 => 0,
            _ => self.group.min(n.next_multiple_of(self.panel)),
        };
        k.min(DEPTH) * columns
    }

    fn reads_x_in_place(&self) -> bool {
        let x = self.product.x;
        x.dtype == DType::F32 && x.has_dense_rows() && self.unrounded.is_none()
    }

    /// The multiple of bytes on which the weights must start.
    pub fn alignment(&self) -> usize {
        match self.product.weights {
            Weights::Matrix(matrix) => matrix.dtype.block_bytes(),
            Weights::Windows(_) => size_of::<f32>(),
        }
    }

    pub fn run(&self, operands: Operands, scratch: &mut [f32]) {
        let ([m, _, n], batches) = (self.product.sizes(), self.product.batches());
        if batches == 0 {
            return;
        }
        self.check(operands, batches);
        let scratch = (scratch, self.scratch_per_thread(operands.is_packed()));

        let Split { row_blocks, band, bands, .. } = self.split(operands.is_packed());
        let units = batches * row_blocks * bands;
        let interrupt = interrupt::abandoned_by();
        self.cpu.with_scratch(units, self.width, scratch, |mut units, scratch| {
            while !units.is_empty() {
                let (block, first) = divided(units.start, bands);
                let (batch, block) = divided(block, row_blocks);
                let count = units.len().min(bands - first);
                let rows = share_of(m, block, row_blocks);
                let columns = first * band..n.min((first + count) * band);
                // SAFETY: the sizes were checked, and the pool gives out each unit once.
                with_simd!(self.cpu.isa, simd => unsafe {
                    self.block(simd, operands, batch, [rows, columns], scratch, interrupt.as_ref());
                });
                units.start += count;
            }
        });
    }

    /// Establishes the bounds that the tiles rely on.
    fn check(&self, operands: Operands, batches: usize) {
        let ([m, _, n], [x, weights]) = (self.product.sizes(), self.product.offsets(batches - 1));
        assert!(x + self.unrounded.unwrap_or(self.product.x).span() <= operands.x.len());
        if let Weights::Matrix(matrix) = self.product.weights {
            assert!(weights + matrix.span() <= operands.weights.len());
            assert!(operands.weights.as_ptr().addr().is_multiple_of(self.alignment()));
        }
        if operands.packed != Packed::No {
            let sizes = self.packed_sizes.expect("the weights are one dense matrix");
            assert!(sizes[usize::from(!operands.is_packed())] <= operands.weights.len());
        }
        assert!(matches!(operands.epilogue, [.., Action::Store(_)]));
        assert!(operands.epilogue.iter().all(|action| action.fits(batches * m, n)));
    }
}

/// The quotient and the remainder. A tiny product would spend much of its time dividing.
#[inline(always)]
fn divided(count: usize, by: usize) -> (usize, usize) {
    match by {
        1 => (count, 0),
        _ if count < by => (0, count),
        _ => (count / by, count % by),
    }
}

/// Part `index` of `0..len` cut into `parts` whose lengths differ by at most one.
fn share_of(len: usize, index: usize, parts: usize) -> Range<usize> {
    let (short, longer) = divided(len, parts);
    let start = index * short + index.min(longer);
    start..start + short + usize::from(index < longer)
}

#[cfg(test)]
mod tests;
