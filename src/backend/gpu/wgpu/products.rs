//! Matrix products, which read their operands where they lie, of any types.

use crate::backend::gpu::ops::linalg::{self, Epilogue, LINALG, has_dense_rows};
use crate::backend::gpu::ops::shape;
use crate::backend::gpu::script::{Grid, Script};
use crate::backend::gpu::tensor::Tensor;
use crate::error::Result;
use crate::tensor::DType;

/// As in the kernels.
const GEMV_COLUMNS: usize = 4;
const GEMV_ROWS: usize = 4;
const GEMV_THREADS: usize = 64;

/// Up to here, most of a tile would be empty.
const FEW_ROWS: usize = 16;

pub fn product(
    s: &mut Script,
    [a, b]: [&Tensor; 2],
    [items, m, n, k]: [usize; 4],
    epilogue: &Epilogue,
) -> Result<()> {
    if m > FEW_ROWS || k == 0 || !has_dense_rows(b) {
        return linalg::tiles(s, [a, b], [items, m, n], epilogue);
    }
    let a = if has_dense_rows(a) { *a } else { shape::dense(s, a, DType::F32)? };
    let rows = if m == 1 { 1 } else { GEMV_ROWS };
    let grid = Grid::blocks(items * m.div_ceil(rows) * n.div_ceil(GEMV_COLUMNS), GEMV_THREADS);
    let kernel = (LINALG.with([rows as u32]), c"gemv");
    s.launch(kernel, grid, &[&a.rows(), &b.rows(), epilogue, &items, &m, &n])
}
