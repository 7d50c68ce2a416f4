//! Reductions.

use super::sort;
use crate::backend::gpu::script::{
    Argument, Arguments, Failure, Grid, Guard, Module, Script, WARP,
};
use crate::backend::gpu::tensor::{Tensor, View};
use crate::error::Result;
use crate::graph::{Axes, Axis, Reduction};
use crate::tensor::DType;

const REDUCE: Module = Module::named("reduce");

/// The kernels' number for it, after those of [`Reduction`].
const SUM_SQUARES: u32 = Reduction::ALL.len() as u32;

/// A reduction goes in parts until it has this many threads, or each has few values left.
const THREADS: usize = 1 << 17;
const LEAST_PER_THREAD: usize = 32;

/// The words of a kernel's `Partial`.
const PARTIAL: usize = 4;

/// The greatest few values are picked one by one, and more than this by sorting.
const FEW: usize = 32;

struct Reduce<'a> {
    kept: View,
    combined: View,
    to: &'a Tensor,
    op: u32,
    parts: usize,
}

impl Argument for Reduce<'_> {
    fn put(&self, to: &mut Arguments) {
        to.all(&[&self.kept, &self.combined, &self.to.at, &self.op]);
        to.all(&[&self.to.count(), &self.combined.count(), &self.parts]);
    }
}

pub fn reduce(s: &mut Script, op: Reduction, axes: Axes, x: &Tensor, to: &Tensor) -> Result<()> {
    let overflows = op == Reduction::Sum && x.dtype() == DType::I32;
    let guard = Guard(overflows.then_some(Failure::Arithmetic));
    in_parts(s, op as u32, |axis| axes.contains(axis, x.shape().len()), x, to, &guard)
}

pub fn scan(
    s: &mut Script,
    product: bool,
    axis: Axis,
    reverse: bool,
    x: &Tensor,
    to: &Tensor,
) -> Result<()> {
    let (shape, axis) = (x.shape(), axis.index(x.shape().len()));
    let (len, inner) = (shape[axis], shape[axis + 1..].iter().product::<usize>());
    let [product, reverse, integer] = &[product, reverse, x.dtype() == DType::I32].map(u32::from);
    let (lines, guard) = (x.count() / len, Guard(Some(Failure::Arithmetic)));
    let arguments: [&dyn Argument; 9] =
        [&x.at, &to.at, &lines, &len, &inner, product, reverse, integer, &guard];
    s.launch((REDUCE, c"scan"), Grid::threads(lines), &arguments)
}

pub fn sum_squares(s: &mut Script, x: &Tensor, to: &Tensor) -> Result<()> {
    in_parts(s, SUM_SQUARES, |_| true, x, to, &Guard(None))
}

fn in_parts(
    s: &mut Script,
    op: u32,
    is_combined: impl Fn(usize) -> bool,
    x: &Tensor,
    to: &Tensor,
    guard: &Guard,
) -> Result<()> {
    let (kept, combined) = (x.along(|axis| !is_combined(axis)), x.along(&is_combined));
    let (outputs, count) = (to.count(), combined.count());
    let lanes = if combined.has_neighbours() && count >= WARP { WARP } else { 1 };
    let parts = (THREADS / (outputs * lanes)).min(count / (lanes * LEAST_PER_THREAD)).max(1);
    let joined = if parts > 1 { outputs } else { 0 };
    let partials = s.temporary(DType::F32, &[joined, parts, PARTIAL])?.at;

    let (reduce, grid) =
        (Reduce { kept, combined, to, op, parts }, Grid::threads(outputs * parts * lanes));
    s.launch((REDUCE, c"reduce_parts"), grid, &[&reduce, &lanes, &partials, guard])?;
    s.launch((REDUCE, c"join_parts"), Grid::warps(joined), &[&reduce, &partials, guard])
}

pub fn top_k(s: &mut Script, x: &Tensor, descending: bool, to: &Tensor) -> Result<()> {
    let (rows, n) = x.shape().as_matrix();
    let (k, ascending) = (to.shape().length_from_end(0), usize::from(!descending));
    if k <= FEW {
        return s.launch(
            (REDUCE, c"top_k"),
            Grid::rows(rows, n),
            &[x, &to.at, &rows, &n, &k, &ascending],
        );
    }
    let keys = sort::sorted(s, [rows, n], |s, keys| {
        s.launch(
            (REDUCE, c"rank_values"),
            Grid::threads(rows * n),
            &[x, &keys, &(rows * n), &n, &ascending],
        )
    })?;
    s.launch(
        (REDUCE, c"take_places"),
        Grid::threads(rows * k),
        &[&keys, &to.at, &(rows * k), &n, &k],
    )
}
