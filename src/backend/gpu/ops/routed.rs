//! Products in which each row has the weights of the expert that its index names.

use crate::backend::gpu::script::{Grid, Guard, Module, Script};
use crate::backend::gpu::tensor::Tensor;
use crate::error::Result;

const ROUTED: Module = Module::named("routed");

/// As in the kernels.
const COLUMNS: usize = 4;

pub fn linear(s: &mut Script, x: &[Tensor], to: &Tensor) -> Result<()> {
    let ((rows, n), k) = (to.shape().as_matrix(), x[0].shape()[2]);
    let (kernel, grid) =
        ((ROUTED, c"routed_linear"), Grid::rows(rows * n.div_ceil(COLUMNS), k / 4));
    s.launch(kernel, grid, &[&x[0].rows(), &x[1].at, &x[2].at, &to.at, &rows, &n, &Guard(None)])
}

pub fn backward(s: &mut Script, x: &[Tensor], to: &Tensor) -> Result<()> {
    let (rows, count, [n, k]) = (x[1].count(), to.count(), [1, 2].map(|axis| to.shape()[axis]));
    let (kernel, grid) = ((ROUTED, c"routed_backward"), Grid::threads(count));
    s.launch(kernel, grid, &[&x[1].at, &x[2].at, &x[3].at, &to.at, &count, &rows, &n, &k])
}
