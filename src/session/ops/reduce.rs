//! Reductions. NaN counts as greater than any number, and of equal values the first wins.

use crate::error::Result;
use crate::graph::{Axes, Op, Reduction};
use crate::session::{Session, Tensor};

impl Session {
    /// The sum over `axes`, or over all if none is given. With `keep` they stay, with length 1.
    pub fn sum(&mut self, x: Tensor, axes: &[isize], keep: bool) -> Result<Tensor> {
        self.reduce(Reduction::Sum, x, axes, keep)
    }

    /// The mean, in float32. The arguments are those of [`sum`](Self::sum).
    pub fn mean(&mut self, x: Tensor, axes: &[isize], keep: bool) -> Result<Tensor> {
        self.reduce(Reduction::Mean, x, axes, keep)
    }

    /// The greatest value, or NaN if there is one. The arguments are those of [`sum`](Self::sum).
    pub fn max(&mut self, x: Tensor, axes: &[isize], keep: bool) -> Result<Tensor> {
        self.reduce(Reduction::Max, x, axes, keep)
    }

    /// The first place of the [`max`](Self::max), as int32. Over several axes, places are counted
    /// in row-major order.
    pub fn argmax(&mut self, x: Tensor, axes: &[isize], keep: bool) -> Result<Tensor> {
        self.reduce(Reduction::Argmax, x, axes, keep)
    }

    /// The `k` greatest values along the last axis, greatest first, and their places as int32.
    pub fn top_k(&mut self, x: Tensor, k: usize) -> Result<(Tensor, Tensor)> {
        let indices = self.apply(Op::TopK(k), [x])?;
        Ok((self.take_along(x, indices)?, indices))
    }

    /// The indices that would sort the last axis, as int32. Equal values keep their order.
    pub fn argsort(&mut self, x: Tensor, descending: bool) -> Result<Tensor> {
        self.apply(Op::Argsort { descending }, [x])
    }

    fn reduce(&mut self, op: Reduction, x: Tensor, axes: &[isize], keep: bool) -> Result<Tensor> {
        let axes = Axes::new(axes).map_err(|error| error.within(op.name()))?;
        self.apply(Op::Reduce { op, axes, keep }, [x])
    }
}
