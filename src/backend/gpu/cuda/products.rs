//! Matrix products: by cuBLAS, but for those of a few rows.

use super::blas::{Gemm, Matrices};
use super::gemv::{self, Matrix};
use super::{Bfloat16, Cuda, split};
use crate::backend::gpu::ops::linalg::{self, Epilogue, LINALG};
use crate::backend::gpu::ops::shape;
use crate::backend::gpu::script::{Command, Grid, Script, TILE};
use crate::backend::gpu::tensor::{Pointer, Tensor};
use crate::error::{Result, error};
use crate::tensor::DType;

/// Quantized weights that tensor cores cannot take get a float32 copy, up to this many.
const MOST_COPIED: usize = 1 << 26;

pub fn product(
    cuda: &Cuda,
    s: &mut Script,
    [a, b]: [&Tensor; 2],
    [items, m, n, k]: [usize; 4],
    epilogue: &Epilogue,
) -> Result<()> {
    let &Cuda { tf32, bfloat16, .. } = cuda;
    let has_rows = linalg::has_dense_rows(b);
    let has_cores = b.dtype() != DType::BF16 || bfloat16 != Bfloat16::Widened;
    let is_narrow = has_cores && b.dtype() != DType::F32 && b.dtype() != a.dtype();
    if let Some(matrix) = Matrix::of([a, b], [items, m, n, k], epilogue)? {
        return gemv::products(cuda, s, a, None, &[matrix]);
    }
    let is_quantized = b.dtype().is_quantized();
    if is_narrow
        && split::fits(m, k)
        && items == 1
        && k > 0
        && (!is_quantized || has_rows)
        && let Some(b) = b.reshaped(&[n, k])?
    {
        return split::product(s, a, &b, m, epilogue);
    }
    if k == 0 || is_quantized && (m < TILE || b.count() > MOST_COPIED) {
        return linalg::tiles(s, [a, b], [items, m, n], epilogue);
    }

    // Two operands of one 16-bit type go to the tensor cores. Otherwise nothing is rounded unasked.
    let dtype = match (a.dtype(), b.dtype()) {
        (DType::F32, DType::F32) if bfloat16 == Bfloat16::Always => DType::BF16,
        (left, right) if left == right && has_cores => left,
        _ => DType::F32,
    };
    let (a, b) = (for_blas(s, a, dtype, [items, m, k])?, for_blas(s, b, dtype, [items, n, k])?);
    let last = epilogue.stages.last().map(|stage| stage.to);
    let is_stored = !epilogue.product.is_null();
    let to = last.filter(|_| !is_stored).unwrap_or(epilogue.product);
    let sizes = [items, m, n, k].map(|size| size as i32);
    s.push(Command::Multiply(Gemm { a, b, to, sizes, tf32 }))?;
    let rest = Epilogue { product: Pointer::NULL, stages: epilogue.stages.clone() };
    let count = last.map_or(0, |_| items * m * n);
    s.launch((LINALG, c"finish_product"), Grid::fours(count), &[&to, &rest, &count])
}

/// `x` where it lies if cuBLAS can take it so, and otherwise a copy.
pub fn for_blas(s: &mut Script, x: &Tensor, dtype: DType, shape: [usize; 3]) -> Result<Matrices> {
    let shaped = x.reshaped(&shape)?;
    if let Some(matrices) = shaped.as_ref().filter(|x| x.dtype() == dtype).and_then(Matrices::of) {
        return Ok(matrices);
    }
    // A transposed matrix is copied in the order in which it lies.
    let copy = match shaped.filter(|x| !x.layout.has_dense_rows()) {
        Some(x) => shape::dense(s, &x.transposed()?, dtype)?.transposed()?,
        None => Tensor::dense(shape::dense(s, x, dtype)?.at, dtype, &shape)?,
    };
    Matrices::of(&copy).ok_or_else(|| error!(Internal, "cuBLAS cannot take a dense matrix"))
}
