//! The one kernel behind every product: a tile of sums held in registers.

use rten_simd::ops::{BitOps, NumOps};

use super::super::gelu;
use super::super::simd::{Simd, prefetch};
use super::{Action, PANEL_VECTORS};

/// Where a tile finds its weights.
#[derive(Clone, Copy)]
pub struct Panels {
    pub start: *const f32,
    pub row_stride: usize,
    pub panel_stride: usize,
    /// Memory that will be needed soon, prefetched `ahead_step` bytes for each row that is read.
    pub ahead: *const f32,
    pub ahead_step: usize,
}

pub struct Tile<'a> {
    pub x: *const f32,
    pub k: usize,
    pub panels: Panels,
    pub depth: usize,
    /// Whether blocks of k came before this one, and whether it is the last.
    pub resumes: bool,
    pub finishes: bool,
    pub epilogue: &'a [Action<'a>],
    /// The width of the result, and the tile's corner and width within it.
    pub n: usize,
    pub column: usize,
    pub columns: usize,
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
    /// `rows` rows of `x`, the panels, and the tile's place in each action must be in bounds, and
    /// no other thread may touch that place.
    #[inline(always)]
    pub unsafe fn run<S: Simd>(&self, simd: S, row: usize, rows: usize, pass: usize) {
        let panels = self.columns / (PANEL_VECTORS * S::TRAITS.lanes);
        // The guards keep out the code of tiles that this instruction set never uses.
        macro_rules! variants {
            ($(($rows:literal, $panels:literal) $(if $used:expr)?),*) => {
                match (rows, panels) {
                    $(($rows, $panels) $(if const { $used })? => simd.enter(
                        #[inline(always)]
                        move || {
                            const RAGGED: bool = $panels == 0;
                            const VECTORS: usize = PANEL_VECTORS * ($panels + RAGGED as usize);
                            // SAFETY: the caller's promise.
                            unsafe { self.compute::<S, $rows, VECTORS, RAGGED>(simd, row, pass) }
                        },
                    ),)*
                    _ => unreachable!("there is no tile of {rows} rows and {panels} panels"),
                }
            };
        }
        variants! {
            (1, 0), (1, 1), (1, 4),
            (2, 0), (2, 1), (2, 2),
            (3, 0), (3, 1), (3, 2) if S::TRAITS.tile.1 == 2,
            (4, 0), (4, 1), (4, 2) if S::TRAITS.tile.1 == 2,
            (5, 0) if S::TRAITS.tile.0 >= 5, (5, 1) if S::TRAITS.tile.0 >= 5,
            (6, 0) if S::TRAITS.tile.0 >= 6, (6, 1) if S::TRAITS.tile.0 >= 6
        }
    }

    #[inline(always)]
    unsafe fn compute<S: Simd, const ROWS: usize, const VECTORS: usize, const RAGGED: bool>(
        &self,
        simd: S,
        row: usize,
        pass: usize,
    ) {
        let Some(Action::Store(partial)) = self.epilogue.last() else {
            return;
        };
        let corner = row * self.n + self.column;
        // SAFETY: the promise made to `run` covers all that is read and written.
        unsafe {
            let partial = partial.start.add(corner);
            if self.resumes {
                (0..ROWS).for_each(|row| prefetch(partial.add(row * self.n)));
            }
            let mut sums = Sums::<S, ROWS, VECTORS, RAGGED>(
                self.multiply::<S, ROWS, VECTORS, RAGGED>(simd, row, pass),
            );
            if self.resumes {
                sums.add(simd, partial, self.n, self.columns);
            }
            if !self.finishes {
                return sums.store(simd, partial, self.n, self.columns);
            }
            for action in self.epilogue {
                match action {
                    Action::Add(bias) if bias.len() == self.n => {
                        sums.add(simd, bias.as_ptr().add(self.column), 0, self.columns);
                    }
                    Action::Add(all) => {
                        sums.add(simd, all.as_ptr().add(corner), self.n, self.columns)
                    }
                    Action::Gelu => gelu::in_place(simd, sums.0.as_flattened_mut()),
                    Action::Store(to) => {
                        sums.store(simd, to.start.add(corner), self.n, self.columns)
                    }
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn multiply<S: Simd, const ROWS: usize, const VECTORS: usize, const RAGGED: bool>(
        &self,
        simd: S,
        row: usize,
        pass: usize,
    ) -> [[S::F32; VECTORS]; ROWS] {
        let (ops, lanes, panels) = (simd.f32(), S::TRAITS.lanes, self.panels);
        let mut sums = [[ops.zero(); VECTORS]; ROWS];
        let (mut x, mut w) = (self.x.wrapping_add(row * self.k), panels.start);
        let mut ahead = panels.ahead.wrapping_byte_add(pass * self.depth * panels.ahead_step);

        macro_rules! accumulate {
            ($($fetch:literal),*) => {$(
                let mut weights = [ops.zero(); VECTORS];
                for (v, weight) in weights.iter_mut().enumerate() {
                    let panel = v / PANEL_VECTORS * panels.panel_stride;
                    if $fetch && v % PANEL_VECTORS == 0 {
                        prefetch(ahead.wrapping_add(panel));
                    }
                    let at = w.wrapping_add(panel + v % PANEL_VECTORS * lanes);
                    let mask = ops.first_n_mask(self.columns.saturating_sub(v * lanes).min(lanes));
                    // SAFETY: the promise made to `run`.
                    *weight = unsafe { if RAGGED { ops.load_ptr_mask(at, mask) } else { ops.load_ptr(at) } };
                }
                for (row, sums) in sums.iter_mut().enumerate() {
                    // SAFETY: the promise made to `run`.
                    let value = ops.splat(unsafe { *x.add(row * self.k) });
                    for v in 0..VECTORS {
                        sums[v] = ops.mul_add(value, weights[v], sums[v]);
                    }
                }
                x = x.wrapping_add(1);
                w = w.wrapping_add(panels.row_stride);
                ahead = ahead.wrapping_byte_add(panels.ahead_step);
            )*};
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
