//! Products of float32 rows with narrower weights, on tensor cores. Whatever does not fit in 16 bits
//! is split into parts that do, and the parts' products are added.

use super::blas::Gemm;
use super::products::for_blas;
use crate::backend::gpu::ops::linalg::{Epilogue, LINALG};
use crate::backend::gpu::ops::shape;
use crate::backend::gpu::script::{Command, Grid, MAX_COUNT, Module, Script};
use crate::backend::gpu::tensor::{Pointer, Tensor};
use crate::error::Result;
use crate::tensor::DType;

pub const SPLIT: Module = Module::named("split");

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
    let (half, parts) = if b.dtype() == DType::BF16 { (DType::BF16, 3) } else { (DType::F16, 2) };
    let is_ready = a.dtype() == DType::F32 && a.layout.has_dense_rows();
    let a = if is_ready { *a } else { shape::dense(s, a, DType::F32)? };
    let rows = Parts::new(s, half, [parts, m, k])?;
    let all = rows.split(s, &a)?;

    let band = (BAND_VALUES / if expands { m.max(k) } else { m }).max(1);
    let (band, count) =
        (band.next_multiple_of(NARROWEST_BAND).min(n), parts + usize::from(expands));
    let terms = s.temporary(DType::F32, &[count, m, band])?.at;
    let expanded = expands.then(|| Parts::new(s, half, [2, band, k])).transpose()?;
    for first in (0..n).step_by(band) {
        let width = band.min(n - first);
        let b = b.slice(0, first, 1, width)?;
        let multiply = |s: &mut Script, a: &Tensor, b: &Tensor, to: Pointer| {
            let m = a.shape()[0];
            let (a, b) = (for_blas(s, a, half, [1, m, k])?, for_blas(s, b, half, [1, width, k])?);
            let sizes = [1, m, width, k].map(|x| x as i32);
            s.push(Command::Multiply(Gemm { a, b, to, sizes, tf32: false }))
        };
        if let Some(expanded) = &expanded {
            let both = expanded.split(s, &b)?;
            multiply(s, &all, &both.slice(0, 0, 1, width)?, terms)?;
            // The product of the two lesser parts is too small to count.
            let last = terms.plus(DType::F32.bytes(parts * m * width));
            multiply(s, &all.slice(0, 0, 1, m)?, &both.slice(0, width, 1, width)?, last)?;
        } else {
            multiply(s, &all, &b, terms)?;
        }
        let scales = expanded.as_ref().map_or(Pointer::NULL, |weights| weights.scales);
        let (a, b, half) = (a.rows(), b.rows(), half.code());
        s.launch(
            (LINALG, c"finish_split"),
            Grid::threads(m * width.div_ceil(4)),
            &[
                &a,
                &b,
                &terms,
                &rows.scales,
                &scales,
                epilogue,
                &count,
                &half,
                &m,
                &n,
                &first,
                &width,
            ],
        )?;
    }
    Ok(())
}

/// Scratch for the parts of some rows, and for the rows' scales.
struct Parts {
    values: Tensor,
    scales: Pointer,
    count: usize,
}

impl Parts {
    fn new(s: &mut Script, half: DType, [count, rows, k]: [usize; 3]) -> Result<Self> {
        let values = s.temporary(half, &[count * rows, k.next_multiple_of(ROW_ALIGN)])?;
        Ok(Self { values, scales: s.temporary(DType::F32, &[rows])?.at, count })
    }

    /// The first parts of all the rows of `x`, then the second, as the rows of one matrix.
    fn split(&self, s: &mut Script, x: &Tensor) -> Result<Tensor> {
        let Self { values, scales, count } = self;
        let ((rows, k), width, half) =
            (x.shape().as_matrix(), values.shape()[1], values.dtype().code());
        let (kernel, grid) =
            ((SPLIT.with([x.dtype().code() as u32]), c"split_rows"), Grid::rows(rows, k / 4));
        s.launch(kernel, grid, &[&x.rows(), &values.at, scales, &rows, &width, count, &half])?;
        values.slice(0, 0, 1, count * rows)?.slice(1, 0, 1, k)
    }
}
