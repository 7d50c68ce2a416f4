//! Products of float32 rows with narrower weights, on tensor cores. Whatever does not fit in 16 bits
//! is split into parts that do, so the result is as accurate as a product in float32.

use super::linalg::{Epilogue, for_blas};
use super::shape;
use crate::backend::cuda::blas::Gemm;
use crate::backend::cuda::modules::{LINALG, SPLIT};
use crate::backend::cuda::script::{Command, Grid, Script};
use crate::backend::cuda::tensor::{Pointer, Tensor};
use crate::error::Result;
use crate::tensor::DType;

/// Quantized weights are expanded about this many at a time.
const EXPANDED: usize = if cfg!(test) { 1 << 12 } else { 16 << 20 };
/// Tensor cores want rows that start at a multiple of 16 bytes.
const ROW_ALIGN: usize = 8;

/// `a` has the values of `[m, k]`, and `b` is `[n, k]`. If that is quantized, its rows are dense.
pub fn product(
    s: &mut Script,
    a: &Tensor,
    b: &Tensor,
    m: usize,
    epilogue: &Epilogue,
) -> Result<()> {
    let ((n, k), expands) = (b.shape().as_matrix(), b.dtype().is_quantized());
    let (half, parts) = if b.dtype() == DType::BF16 { (DType::BF16, 3) } else { (DType::F16, 2) };
    let is_ready = a.dtype() == DType::F32 && a.layout.has_dense_rows();
    let a = if is_ready { *a } else { shape::dense(s, a, DType::F32)? };
    let room = s.temporary(half, &[parts * m, k.next_multiple_of(ROW_ALIGN)])?;
    let row_scales = s.temporary(DType::F32, &[m])?.at;
    let rows = split(s, &a, &room, row_scales, parts)?;

    let count = parts + usize::from(expands);
    let terms = s.temporary(DType::F32, &[count, m, n])?.at;
    // Writes rows of the terms from `to`, for the columns that `b` has.
    let multiply = |s: &mut Script, a: &Tensor, b: &Tensor, to: Pointer| {
        let [m, columns] = [a, b].map(|x| x.shape()[0]);
        let (a, b) = (for_blas(s, a, half, [1, m, k])?, for_blas(s, b, half, [1, columns, k])?);
        let sizes = [1, m, columns, k].map(|size| size as i32);
        s.push(Command::Multiply(Gemm { a, b, to, leading: n as i32, sizes }))
    };
    let mut column_scales = Pointer::NULL;
    if expands {
        let at_once = (EXPANDED / k).next_multiple_of(256).clamp(1, n);
        let room = s.temporary(half, &[2 * at_once, k])?;
        column_scales = s.temporary(DType::F32, &[n])?.at;
        for first in (0..n).step_by(at_once) {
            let (columns, before) = (at_once.min(n - first), DType::F32.bytes(first));
            let both =
                split(s, &b.slice(0, first, 1, columns)?, &room, column_scales.plus(before), 2)?;
            multiply(s, &rows, &both.slice(0, 0, 1, columns)?, terms.plus(before))?;
            // The product of the two lesser parts is below float32's rounding.
            let last = terms.plus(DType::F32.bytes(parts * m * n) + before);
            multiply(s, &rows.slice(0, 0, 1, m)?, &both.slice(0, columns, 1, columns)?, last)?;
        }
    } else {
        multiply(s, &rows, b, terms)?;
    }
    let (kernel, grid) = ((LINALG, c"finish_split"), Grid::fours(m * n));
    s.launch(kernel, grid, &[&terms, &row_scales, &column_scales, epilogue, &(m * n), &n, &count])
}

/// The parts of the rows of `x`, one after another at the start of `room`.
fn split(
    s: &mut Script,
    x: &Tensor,
    room: &Tensor,
    scales: Pointer,
    parts: usize,
) -> Result<Tensor> {
    let ((rows, k), width) = (x.shape().as_matrix(), room.shape()[1]);
    let kernel = (SPLIT.with([x.dtype().code() as u32]), c"split_rows");
    let half = room.dtype().code();
    s.launch(
        kernel,
        Grid::rows(rows, k / 4),
        &[&x.rows(), &room.at, &scales, &rows, &width, &parts, &half],
    )?;
    room.slice(0, 0, 1, parts * rows)?.slice(1, 0, 1, k)
}
