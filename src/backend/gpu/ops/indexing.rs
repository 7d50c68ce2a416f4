//! Ops that take indices as data.

use super::{shape, sort};
use crate::backend::gpu::script::{
    Argument, Arguments, Failure, Grid, Guard, Module, Script, WARP,
};
use crate::backend::gpu::tensor::{Pointer, Tensor};
use crate::error::Result;
use crate::plan::Indices;

const INDEXING: Module = Module::named("indexing");

/// A list longer than this is sorted, since looking through it for each index takes quadratic time.
const SHORT: usize = 1024;

/// `lists` of `k` indices, each into its own `n` rows of `width` values.
pub struct Lists {
    lists: usize,
    n: usize,
    k: usize,
    width: usize,
}

/// For indices along the first axis.
pub fn of_rows(x: &[Tensor]) -> Lists {
    let shape = x[0].shape();
    Lists { lists: 1, n: shape[0], k: x[1].count(), width: shape[1..].iter().product() }
}

/// For indices along the last axis.
pub fn along_rows(x: &[Tensor]) -> Lists {
    let (lists, n) = x[0].shape().as_matrix();
    Lists { lists, n, k: x[1].shape().length_from_end(0), width: 1 }
}

impl Lists {
    /// A warp for each index, and for each stretch of a wide row.
    fn grid(&self) -> Grid {
        let stretch = if self.lists * self.k < SHORT { WARP } else { 8 * WARP };
        Grid::warps(self.lists * self.k).by(self.width.div_ceil(stretch).min(1024))
    }

    /// The keys of a kernel's `Places`.
    fn keys(&self, s: &mut Script, indices: &Tensor) -> Result<Pointer> {
        if self.k <= SHORT { Ok(Pointer::NULL) } else { sorted(s, [self.lists, self.k], indices) }
    }
}

/// A key for each of `lists` of `k` indices, with the index above its position, sorted by list.
pub fn sorted(s: &mut Script, [lists, k]: [usize; 2], indices: &Tensor) -> Result<Pointer> {
    let (kernel, count) = ((INDEXING, c"key_indices"), lists * k);
    sort::sorted(s, [lists, k], |s, keys| {
        s.launch(kernel, Grid::threads(count), &[&indices.at, &keys, &count])
    })
}

impl Argument for Lists {
    fn put(&self, to: &mut Arguments) {
        to.all(&[&self.lists, &self.n, &self.k, &self.width]);
    }
}

pub fn check(s: &mut Script, x: &Tensor, indices: Indices) -> Result<()> {
    let (count, ignored) = (x.count(), indices.ignored.map_or(i64::MAX, i64::from));
    let (kernel, guard) = ((INDEXING, c"check_indices"), Guard(Some(Failure::Index(indices))));
    s.launch(kernel, Grid::threads(count), &[&x.at, &count, &indices.bound, &ignored, &guard])
}

pub fn gather(s: &mut Script, x: &[Tensor], lists: Lists, to: &Tensor) -> Result<()> {
    let (kernel, grid) = ((INDEXING, c"gather_rows"), Grid::threads(to.count()));
    s.launch(kernel, grid, &[&x[0], &x[1].at, to, &lists, &Guard(None)])
}

pub fn scatter(s: &mut Script, x: &[Tensor], lists: Lists, to: &Tensor) -> Result<()> {
    shape::start_from(s, &x[0], to)?;
    let (kernel, keys) = ((INDEXING, c"add_rows"), lists.keys(s, &x[1])?);
    s.launch(kernel, lists.grid(), &[&x[2].at, &x[1].at, &keys, &to.at, &lists, &Guard(None)])
}

/// With `adds`, the values are int32, and are added to what is there.
pub fn put_along(s: &mut Script, x: &[Tensor], adds: bool, to: &Tensor) -> Result<()> {
    shape::start_from(s, &x[0], to)?;
    let kernel = (INDEXING, if adds { c"add_integers_along" } else { c"put_along" });
    let (Lists { lists, n, k, .. }, guard) =
        (along_rows(x), Guard(adds.then_some(Failure::Arithmetic)));
    s.launch(kernel, Grid::threads(lists), &[&x[2].at, &x[1].at, &to.at, &lists, &n, &k, &guard])
}

pub fn set_rows(s: &mut Script, x: &[Tensor]) -> Result<()> {
    let x = &[x[0].raw()?, x[1], x[2].raw()?];
    let (lists, kernel, guard) = (of_rows(x), (INDEXING, c"set_rows"), Guard(None));
    let keys = lists.keys(s, &x[1])?;
    s.launch(kernel, lists.grid(), &[&x[2], &x[1].at, &keys, &x[0], &lists.k, &lists.width, &guard])
}
