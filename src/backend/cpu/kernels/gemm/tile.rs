//! The microkernel behind every float product: a tile of sums held in registers.

use rten_simd::ops::{BitOps, NumOps};

use super::super::simd::{Simd, Traits, prefetch, prefetch_near};
use super::super::widen::Float;
use super::epilogue::Rect;
use super::panels::Panels;
use super::product::with_float;
use super::{Action, Matrix, Other, PANEL_VECTORS, Product, pairs};
use crate::graph::Binary;

/// Up to this many rows, which one tile of any instruction set covers, 16-bit weights are widened
/// as they are loaded. More rows share a block that has been widened once.
pub const WIDENING_ROWS: usize = 4;

/// Whether so many rows are more than the largest tile has, but fit one that is a panel wide. That
/// reads the weights once, where two short tiles would each wait for them.
pub const fn is_tall(rows: usize, traits: Traits) -> bool {
    traits.lanes >= 16 && traits.tile.0 < rows && rows <= 8
}

/// The panels that a full tile of `rows` walks together. One or two rows of one panel are too few
/// sums to hide the latency of a multiply-add.
pub const fn panels_for(rows: usize, traits: Traits) -> usize {
    match rows {
        1 => 4,
        2 => 2,
        _ if is_tall(rows, traits) => 1,
        _ => traits.tile.1,
    }
}

/// The same for a whole product. One row by a model's 16-bit weights waits on memory, not on its
/// sums, and there a wide enough panel does best alone, as one stream that can be prefetched.
pub fn panels_for_product(product: &Product, in_pairs: bool, traits: Traits) -> usize {
    const MANY_BYTES: usize = 128 << 10;
    let is_large_and_narrow =
        |w: Matrix| (in_pairs || w.dtype.block_bytes() == 2) && w.span() >= MANY_BYTES;
    let streams = product.x.rows == 1 && product.only_matrix().is_some_and(is_large_and_narrow);
    if streams && traits.lanes >= 8 { 1 } else { panels_for(product.x.rows, traits) }
}

/// Whether such a tile is ever run on weights of type `W`. With 0 panels it is ragged.
const fn is_used<S: Simd, W, const PAIRS: bool>(rows: usize, panels: usize) -> bool {
    let full = panels == panels_for(rows, S::TRAITS);
    match size_of::<W>() {
        _ if PAIRS && S::TRAITS.lanes != 16 => false,
        2 => rows <= WIDENING_ROWS && (panels == 1 || full),
        _ => (rows <= S::TRAITS.tile.0 || is_tall(rows, S::TRAITS)) && (panels <= 1 || full),
    }
}

pub struct Tile<'a> {
    pub x: *const f32,
    pub x_stride: usize,
    pub panels: Panels,
    pub depth: usize,
    /// Whether weights are prefetched into the second-level cache, and not into the first.
    pub prefetches_far: bool,
    /// Whether each value of `x` and of the panels is two in bfloat16, which the CPU can multiply.
    pub in_pairs: bool,
    /// Whether blocks of k came before this one, and whether it is the last.
    pub resumes: bool,
    pub finishes: bool,
    pub epilogue: &'a [Action<'a>],
    /// That of the first pass.
    pub rect: Rect,
}

/// `ROWS` by `VECTORS` vectors, meant to live in registers. A `RAGGED` tile is cut short by the
/// edge of the result, and keeps its slower loads and stores out of the code of the others.
struct Sums<S: Simd, const ROWS: usize, const VECTORS: usize, const RAGGED: bool>(
    [[S::F32; VECTORS]; ROWS],
);

impl Tile<'_> {
    /// Computes `rows` rows from `row`, as pass number `pass` over these panels. The tile is one
    /// panel wide or less, or else a whole number of panels.
    ///
    /// # Safety
    /// Those rows of `x`, the panels, and the tile's rectangle in each action must be in bounds, and
    /// no other thread may touch that rectangle.
    #[inline(always)]
    pub unsafe fn run<S: Simd>(&self, simd: S, row: usize, rows: usize, pass: usize) {
        if self.panels.column_stride != 1 {
            // SAFETY: the caller's promise.
            return unsafe { self.choose_transposing(simd, row, rows) };
        }
        if self.in_pairs {
            // SAFETY: the caller's promise.
            return unsafe { self.choose::<S, f32, true>(simd, row, rows, pass) };
        }
        // SAFETY: the caller's promise.
        with_float!(self.panels.dtype, W => unsafe { self.choose::<S, W, false>(simd, row, rows, pass) })
    }

    #[inline(always)]
    unsafe fn choose<S: Simd, W: Float, const PAIRS: bool>(
        &self,
        simd: S,
        row: usize,
        rows: usize,
        pass: usize,
    ) {
        let panels = self.rect.columns / (PANEL_VECTORS * S::TRAITS.lanes);
        // The guard keeps out the code of tiles that this instruction set never uses.
        macro_rules! variants {
            ($($rows:literal: $($panels:literal)*,)*) => {
                match (rows, panels) {
                    $($(($rows, $panels) if const { is_used::<S, W, PAIRS>($rows, $panels) } => simd.enter(
                        #[inline(always)]
                        move || {
                            const RAGGED: bool = $panels == 0;
                            const VECTORS: usize = PANEL_VECTORS * ($panels + RAGGED as usize);
                            // SAFETY: the promise made to `run`.
                            unsafe {
                                self.prefetch_results::<$rows>(row, VECTORS * S::TRAITS.lanes);
                                let sums = if RAGGED && self.rect.columns <= S::TRAITS.lanes {
                                    self.multiply::<S, W, PAIRS, $rows, VECTORS, 1>(simd, row, pass)
                                } else {
                                    self.multiply::<S, W, PAIRS, $rows, VECTORS, VECTORS>(simd, row, pass)
                                };
                                self.deliver::<S, $rows, VECTORS, RAGGED>(simd, row, sums);
                            }
                        },
                    ),)*)*
                    _ => unreachable!("there is no tile of {rows} rows and {panels} panels"),
                }
            };
        }
        variants! {
            1: 0 1 4, 2: 0 1 2, 3: 0 1 2, 4: 0 1 2, 5: 0 1 2, 6: 0 1 2, 7: 0 1, 8: 0 1,
        }
    }

    /// Adds the `sums` of a block to those before it, and takes the last through the epilogue.
    #[inline(always)]
    pub(super) unsafe fn deliver<
        S: Simd,
        const ROWS: usize,
        const VECTORS: usize,
        const RAGGED: bool,
    >(
        &self,
        simd: S,
        row: usize,
        sums: [[S::F32; VECTORS]; ROWS],
    ) {
        let Some(Action::Store(partial)) = self.epilogue.last() else {
            return;
        };
        // SAFETY: the promise made to `run` covers all that is read and written.
        unsafe {
            let mut sums = Sums::<S, ROWS, VECTORS, RAGGED>(sums);
            let (Rect { n, column, columns, .. }, corner) = (self.rect, self.corner(row));
            if self.resumes {
                sums.add(simd, partial.start.add(corner), n, columns);
            }
            if !self.finishes {
                return sums.store(simd, partial.start.add(corner), n, columns);
            }
            for action in self.epilogue {
                match action {
                    Action::Binary { op: Binary::Add, other: Other::Row(bias), .. } => {
                        sums.add(simd, bias.as_ptr().add(column), 0, columns);
                    }
                    Action::Binary { op: Binary::Add, other: Other::Full(all), .. } => {
                        sums.add(simd, all.as_ptr().add(corner), n, columns);
                    }
                    Action::Store(to) => sums.store(simd, to.start.add(corner), n, columns),
                    _ => {
                        let rect = Rect { row: self.rect.row + row, ..self.rect };
                        action.apply(simd, rect, sums.0.as_flattened_mut(), VECTORS);
                    }
                }
            }
        }
    }

    /// Asks for what the epilogue will read and store to. A result that a caller keeps is new memory
    /// each time, and the stores would wait for it line by line.
    #[inline(always)]
    fn prefetch_results<const ROWS: usize>(&self, row: usize, columns: usize) {
        const LINE: usize = 16;
        let skipped = if self.finishes { 0 } else { self.epilogue.len() - 1 };
        for action in &self.epilogue[skipped..] {
            let all = match action {
                Action::Store(to) => to.start.cast_const(),
                Action::Binary { other: Other::Full(all), .. } => all.as_ptr(),
                _ => continue,
            };
            for start in (row..row + ROWS).map(|row| all.wrapping_add(self.corner(row))) {
                (0..columns).step_by(LINE).for_each(|column| prefetch(start.wrapping_add(column)));
            }
        }
    }

    /// The index in the result of the first value of the tile's `row`.
    #[inline(always)]
    fn corner(&self, row: usize) -> usize {
        (self.rect.row + row) * self.rect.n + self.rect.column
    }

    /// The vectors of each row beyond the first `USED` are left as zeros.
    #[inline(always)]
    unsafe fn multiply<
        S: Simd,
        W: Float,
        const PAIRS: bool,
        const ROWS: usize,
        const VECTORS: usize,
        const USED: usize,
    >(
        &self,
        simd: S,
        row: usize,
        pass: usize,
    ) -> [[S::F32; VECTORS]; ROWS] {
        let (ops, lanes, panels) = (simd.f32(), S::TRAITS.lanes, self.panels);
        let mut sums = [[ops.zero(); VECTORS]; ROWS];
        let (mut x, mut w) = (self.x.wrapping_add(row * self.x_stride), panels.start.cast::<W>());
        let mut ahead =
            panels.ahead.cast::<W>().wrapping_byte_add(pass * self.depth * panels.ahead_step);

        // These tiles are as a rule the only pass, which moves on by a whole row of two cache lines.
        let each_line =
            const { S::TRAITS.lanes * size_of::<W>() == 64 && matches!(ROWS, 3 | 4 | 7 | 8) };

        macro_rules! accumulate {
            ($($fetch:literal),*) => {$(
                let mut weights = [ops.zero(); USED];
                for (v, weight) in weights.iter_mut().enumerate() {
                    let panel = v / PANEL_VECTORS * panels.panel_stride;
                    if $fetch && (v % PANEL_VECTORS == 0 || each_line) {
                        let line = ahead.wrapping_add(panel + v % PANEL_VECTORS * lanes).cast();
                        if self.prefetches_far { prefetch(line) } else { prefetch_near(line) }
                    }
                    // SAFETY: the promise made to `run`.
                    *weight = unsafe { W::load(simd, w.add(panel + v % PANEL_VECTORS * lanes)) };
                }
                for (row, sums) in sums.iter_mut().enumerate() {
                    // SAFETY: the promise made to `run`.
                    let value = ops.splat(unsafe { *x.add(row * self.x_stride) });
                    for v in 0..USED {
                        sums[v] = match PAIRS {
                            // SAFETY: only a CPU that has the instruction gets a tile in pairs.
                            true => unsafe { pairs::mul_add::<S>(value, weights[v], sums[v]) },
                            false => ops.mul_add(value, weights[v], sums[v]),
                        };
                    }
                }
                x = x.wrapping_add(1);
                w = w.wrapping_add(panels.row_stride);
                ahead = ahead.wrapping_byte_add(panels.ahead_step);
            )*};
        }
        // Unrolled, a tile that nearly fills the registers would load so far ahead that it spills.
        if ROWS * VECTORS > 12 {
            for _ in 0..self.depth {
                accumulate!(true);
            }
            return sums;
        }
        // One prefetch for four rows is enough, unless they move on by more than a cache line.
        if panels.ahead_step <= 16 {
            for _ in 0..self.depth / 4 {
                accumulate!(true, false, false, false);
            }
        } else {
            for _ in 0..self.depth / 4 {
                accumulate!(true, true, true, true);
            }
        }
        for _ in 0..self.depth % 4 {
            accumulate!(false);
        }
        sums
    }
}

impl<S: Simd, const ROWS: usize, const VECTORS: usize, const RAGGED: bool>
    Sums<S, ROWS, VECTORS, RAGGED>
{
    #[inline(always)]
    unsafe fn add(&mut self, simd: S, from: *const f32, stride: usize, columns: usize) {
        let (ops, lanes) = (simd.f32(), S::TRAITS.lanes);
        for v in 0..VECTORS {
            let mask = ops.first_n_mask(columns.saturating_sub(v * lanes).min(lanes));
            for row in 0..ROWS {
                let at = from.wrapping_add(row * stride + v * lanes);
                // SAFETY: `columns` values of each row are in bounds, and no more are touched.
                let addend = unsafe {
                    match RAGGED {
                        true => ops.load_ptr_mask(at, mask),
                        false => ops.load_ptr(at),
                    }
                };
                self.0[row][v] = ops.add(self.0[row][v], addend);
            }
        }
    }

    #[inline(always)]
    unsafe fn store(&self, simd: S, to: *mut f32, stride: usize, columns: usize) {
        let (ops, lanes) = (simd.f32(), S::TRAITS.lanes);
        for row in 0..ROWS {
            for v in 0..VECTORS {
                let at = to.wrapping_add(row * stride + v * lanes);
                let left = columns.saturating_sub(v * lanes);
                // SAFETY: `columns` values of each row are in bounds, and no more are touched.
                unsafe {
                    if !RAGGED || left >= lanes {
                        ops.store_ptr(self.0[row][v], at);
                    } else if left > 0 {
                        ops.store_ptr_mask(self.0[row][v], at, ops.first_n_mask(left));
                    }
                }
            }
        }
    }
}
