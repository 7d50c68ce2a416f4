//! Products of float32 rows with narrower weights, on tensor cores. For 16-bit weights the rows are
//! split into 16-bit parts, whose products are added. Quantized weights and their rows are rounded to
//! float16, which keeps more than the eight bits that the rows get elsewhere.

use super::blas::Gemm;
use super::products::for_blas;
use crate::backend::gpu::ops::linalg::{Epilogue, LINALG};
use crate::backend::gpu::ops::shape;
use crate::backend::gpu::script::{Command, Grid, MAX_COUNT, Module, Script};
use crate::backend::gpu::tensor::{Pointer, Tensor};
use crate::error::Result;
use crate::tensor::DType;

const SPLIT: Module = Module::named("split");
pub const EXPAND: Module = Module::named("expand");

/// Columns go in bands, for which the expanded weights, and each term, have about this many values.
const BAND_VALUES: usize = if cfg!(test) { 1 << 12 } else { 16 << 20 };
const NARROWEST_BAND: usize = 256;
const MOST_TERMS: usize = 3;
/// Tensor cores want rows that start at a multiple of 16 bytes.
const ROW_ALIGN: usize = 8;

/// Whether the scratch for `[m, k]` can be indexed.
pub fn fits(m: usize, k: usize) -> bool {
    MOST_TERMS * m.max(NARROWEST_BAND) * (k + NARROWEST_BAND) <= MAX_COUNT
}

/// `a` has the values of `[m, k]`, and `b` is `[n, k]`. If that is quantized, its rows are dense.
pub fn product(
    s: &mut Script,
    a: &Tensor,
    b: &Tensor,
    m: usize,
    epilogue: &Epilogue,
) -> Result<()> {
    let ((n, k), expands) = (b.shape().as_matrix(), b.dtype().is_quantized());
    let (half, parts) = match b.dtype() {
        DType::BF16 => (DType::BF16, 3),
        DType::F16 => (DType::F16, 2),
        _ => (DType::F16, 1),
    };
    let is_ready = a.dtype() == DType::F32 && a.layout.has_dense_rows();
    let a = if is_ready { *a } else { shape::dense(s, a, DType::F32)? };
    let (all, row_scales) = split(s, &a, half, parts)?;

    let band = (BAND_VALUES / if expands { m.max(k) } else { m }).max(1);
    let band = band.next_multiple_of(NARROWEST_BAND).min(n);
    let terms = s.temporary(DType::F32, &[parts, m, band])?.at;
    let copied = if expands { band } else { 0 };
    let (copy, scales) = (s.temporary(half, &[copied, k])?, s.temporary(DType::F32, &[copied])?.at);
    for first in (0..n).step_by(band) {
        let width = band.min(n - first);
        let b = b.slice(0, first, 1, width)?;
        let (weights, scales) = if expands {
            let kernel = (EXPAND.with([b.dtype().code() as u32]), c"expand_rows");
            s.launch(kernel, Grid::warps(width), &[&b.rows(), &copy.at, &scales, &width])?;
            (copy.slice(0, 0, 1, width)?, scales)
        } else {
            (b, Pointer::NULL)
        };
        let gemm = Gemm {
            a: for_blas(s, &all, half, [1, parts * m, k])?,
            b: for_blas(s, &weights, half, [1, width, k])?,
            to: terms,
            sizes: [1, parts * m, width, k].map(|x| x as i32),
            tf32: false,
        };
        s.push(Command::Multiply(gemm))?;
        let (a, b, half) = (&a.rows(), &b.rows(), &half.code());
        s.launch(
            (LINALG, c"finish_split"),
            Grid::threads(m * width.div_ceil(4)),
            &[a, b, &terms, &row_scales, &scales, epilogue, &parts, half, &m, &n, &first, &width],
        )?;
    }
    Ok(())
}

/// The first parts of all the rows of `x`, then the second, as the rows of one matrix. It also gives
/// the rows' scales.
fn split(s: &mut Script, x: &Tensor, half: DType, parts: usize) -> Result<(Tensor, Pointer)> {
    let (rows, k) = x.shape().as_matrix();
    let width = k.next_multiple_of(ROW_ALIGN);
    let (all, scales) =
        (s.temporary(half, &[parts * rows, width])?, s.temporary(DType::F32, &[rows])?.at);
    let (kernel, grid) = ((SPLIT, c"split_rows"), Grid::rows(rows, k / 4));
    s.launch(kernel, grid, &[&x.rows(), &all.at, &scales, &rows, &width, &parts, &half.code()])?;
    Ok((all.slice(1, 0, 1, k)?, scales))
}
