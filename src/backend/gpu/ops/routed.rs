//! Products in which each row has the weights of the expert that its index names.

use super::{indexing, linalg};
use crate::backend::gpu::script::{Grid, Guard, Module, Script};
use crate::backend::gpu::tensor::Tensor;
use crate::error::Result;

const ROUTED: Module = Module::named("routed");

/// As in the kernels.
const COLUMNS: usize = 4;

/// With fewer rows than this for each expert, as in decoding, a tile would be nearly empty.
const FEW_ROWS: usize = 4;

pub fn linear(s: &mut Script, x: &[Tensor], to: &Tensor) -> Result<()> {
    let ((rows, n), [experts, k]) = (to.shape().as_matrix(), [0, 2].map(|axis| x[0].shape()[axis]));
    let (weights, guard) = (&x[0].rows(), &Guard(None));
    if rows < FEW_ROWS * experts {
        let (kernel, grid) =
            ((ROUTED, c"routed_linear"), Grid::rows(rows * n.div_ceil(COLUMNS), k / 4));
        return s.launch(kernel, grid, &[weights, &x[1].at, &x[2].at, &to.at, &rows, &n, guard]);
    }
    let keys = &indexing::sorted(s, [1, rows], &x[1])?;
    let [a_is_dense, b_is_dense] = &[&x[2], &x[0]].map(linalg::has_dense_rows);
    s.launch(
        (ROUTED, c"routed_tiles"),
        Grid::tiles([1, rows, n]),
        &[&x[2].rows(), weights, keys, &to.at, &rows, &n, a_is_dense, b_is_dense, guard],
    )
}

pub fn backward(s: &mut Script, x: &[Tensor], to: &Tensor) -> Result<()> {
    let (rows, count, [n, k]) = (x[1].count(), to.count(), [1, 2].map(|axis| to.shape()[axis]));
    let keys = indexing::sorted(s, [1, rows], &x[1])?;
    let (kernel, grid) = ((ROUTED, c"routed_backward"), Grid::threads(count));
    s.launch(kernel, grid, &[&keys, &x[2].at, &x[3].at, &to.at, &count, &rows, &n, &k])
}
