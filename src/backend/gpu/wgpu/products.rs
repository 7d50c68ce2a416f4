//! Matrix products, which read their operands where they lie, of any types.

use crate::backend::gpu::ops::linalg::Epilogue;
use crate::backend::gpu::ops::shape;
use crate::backend::gpu::script::{Grid, Module, Script};
use crate::backend::gpu::tensor::Tensor;
use crate::error::Result;
use crate::tensor::DType;

const LINALG: Module = Module::named("linalg");

/// As in the kernels.
const GEMV_COLUMNS: usize = 4;
const GEMV_ROWS: usize = 4;
const GEMV_THREADS: usize = 64;
const TILE: usize = 64;
const TILE_THREADS: usize = 256;

/// Up to here, most of a tile would be empty.
const FEW_ROWS: usize = 16;

pub fn product(
    s: &mut Script,
    [a, b]: [&Tensor; 2],
    [items, m, n, k]: [usize; 4],
    epilogue: &Epilogue,
) -> Result<()> {
    let has_rows = |x: &Tensor| x.layout.has_dense_rows() && k % x.dtype().block_len() == 0;
    if m <= FEW_ROWS && k > 0 && has_rows(b) {
        let a = if has_rows(a) { *a } else { shape::dense(s, a, DType::F32)? };
        let rows = if m == 1 { 1 } else { GEMV_ROWS };
        let grid = Grid::blocks(items * m.div_ceil(rows) * n.div_ceil(GEMV_COLUMNS), GEMV_THREADS);
        let kernel = (LINALG.with([rows as u32]), c"gemv");
        return s.launch(kernel, grid, &[&a.rows(), &b.rows(), epilogue, &items, &m, &n]);
    }
    let grid = Grid::blocks(items * m.div_ceil(TILE) * n.div_ceil(TILE), TILE_THREADS);
    let (kernel, [a_is_dense, b_is_dense]) = ((LINALG, c"multiply_tiles"), &[a, b].map(has_rows));
    s.launch(
        kernel,
        grid,
        &[&a.rows(), &b.rows(), epilogue, &items, &m, &n, a_is_dense, b_is_dense],
    )
}
