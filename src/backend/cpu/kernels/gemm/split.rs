//! How a product is cut into units of work. None of this affects a result's bits.

use super::super::fitted;
use super::{DEPTH, Gemm, MAX_SIDE_BY_SIDE, Weights};

/// The most rows in a unit of work, so that a block of `x` stays in the second-level cache.
pub(super) const BLOCK_ROWS: usize = 96;
/// A unit that packs its own weights takes more, up to this many, as long as they hold no more
/// than that many values.
pub(super) const PACKING_ROWS: usize = 384;
const PACKING_VALUES: usize = 1 << 17;
/// The most groups of columns that share one copy of a block of `x`.
const BAND_GROUPS: usize = 8;
/// The most weights under tiles that go side by side. They are read at every pass, and share the
/// second-level cache with as many again that are being prefetched.
const SIDE_BY_SIDE_WEIGHTS: usize = 1 << 16;
/// For each so many weights, a thread needs another row to repay its reading them all.
const WEIGHTS_PER_ROW: usize = 1 << 16;

/// A unit of work is a block of rows by a band of columns, at one position of the batch.
#[derive(Clone, Copy, Default)]
pub(super) struct Split {
    pub row_blocks: usize,
    /// The columns of a band, which is a whole number of groups.
    pub band: usize,
    pub bands: usize,
    /// The tiles side by side that use the same rows of `x` in turn, while those are in cache.
    pub side_by_side: usize,
}

impl Gemm {
    pub(super) fn choose_split(&self, packed: bool) -> Split {
        let ([m, k, n], tile_rows) = (self.product.sizes(), self.cpu.isa.traits().tile.0);
        let groups = n.div_ceil(self.group);
        let sharers = self.width.div_ceil(self.product.batches().max(1));
        let is_uneven = groups < 4 * sharers && !groups.is_multiple_of(sharers);

        // A thread with rows of its own finds them in its own cache at the next product, but has
        // to read all the weights. That pays sooner if they are few, later if it packs them, and
        // never if it builds them.
        let enough_rows = match self.product.weights {
            _ if groups == 1 => 8,
            Weights::Windows(_) => usize::MAX,
            Weights::Matrix(_) if !packed && !is_uneven => (n / sharers).max(8),
            Weights::Matrix(_) => (8 + self.weights() / WEIGHTS_PER_ROW).min(8 * tile_rows),
        };
        let shares = if m / sharers >= enough_rows { sharers } else { 1 };
        let most_rows = match self.product.weights {
            Weights::Matrix(_) if !packed => {
                PACKING_ROWS.min(fitted(PACKING_VALUES) / k.clamp(1, DEPTH))
            }
            _ => fitted(BLOCK_ROWS),
        };
        let bands = match self.reads_x_in_place() {
            true => groups,
            false => groups.div_ceil(BAND_GROUPS).next_multiple_of(sharers / shares),
        };
        let band = groups.div_ceil(bands.max(1)).max(1) * self.group;
        let mut row_blocks = m.div_ceil(most_rows).next_multiple_of(shares).max(1);
        // Many threads may outnumber the bands. Then the rows are cut too, but no finer than it
        // takes to keep seven in eight of them busy.
        let leaves_idle = |units: usize| 8 * units < 7 * units.next_multiple_of(sharers);
        while sharers > 2
            && leaves_idle(row_blocks * n.div_ceil(band))
            && m / (row_blocks + 1) >= tile_rows
        {
            row_blocks += 1;
        }
        let in_cache = fitted(SIDE_BY_SIDE_WEIGHTS) / (self.group * k.clamp(1, DEPTH));
        Split {
            row_blocks,
            band,
            bands: n.div_ceil(band),
            side_by_side: (m / row_blocks / (2 * tile_rows))
                .min(in_cache)
                .clamp(1, MAX_SIDE_BY_SIDE),
        }
    }
}
