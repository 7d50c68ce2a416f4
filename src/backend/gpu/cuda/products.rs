//! Matrix products: by cuBLAS, but for those of a few rows.

use super::blas::{Gemm, Matrices};
use super::{Bfloat16, Cuda, split};
use crate::backend::gpu::ops::linalg::{self, Epilogue, LINALG};
use crate::backend::gpu::ops::shape;
use crate::backend::gpu::script::{Command, FULL_WARPS, Grid, Module, Script, TILE, WARP};
use crate::backend::gpu::tensor::{Pointer, Tensor};
use crate::error::{Result, error};
use crate::tensor::DType;

pub const GEMV: Module = Module::named("gemv");

/// As in the kernels.
const FEW_ROWS: usize = 8;
const GEMV_COLUMNS: usize = 4;
const GEMV_WARPS: usize = 8;

/// How many times longer than wide float32 weights may be, for the kernel for a few rows.
const LONGEST: usize = 16;

/// The bytes of weights that a GEMV asks for before it may start.
const PREFETCHED: usize = 8 << 20;

/// Quantized weights that tensor cores cannot take get a float32 copy, up to this many.
const MOST_COPIED: usize = 1 << 26;

pub fn product(
    &Cuda { tf32, bfloat16, .. }: &Cuda,
    s: &mut Script,
    [a, b]: [&Tensor; 2],
    [items, m, n, k]: [usize; 4],
    epilogue: &Epilogue,
) -> Result<()> {
    let has_rows = linalg::has_dense_rows(b);
    let has_cores = b.dtype() != DType::BF16 || bfloat16 != Bfloat16::Widened;
    let is_narrow = has_cores && b.dtype() != DType::F32 && b.dtype() != a.dtype();
    // A block for every few columns fills a device only if there are many.
    let suits_gemv = b.dtype() != a.dtype() || (b.dtype() == DType::F32 && k <= LONGEST * n);
    if suits_gemv
        && m <= FEW_ROWS
        && k > 0
        && has_rows
        && let Some(b) = b.reshaped(&[items, n, k])?
    {
        return gemv(s, a, &b, [items, m, n, k], epilogue);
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

fn gemv(
    s: &mut Script,
    a: &Tensor,
    b: &Tensor,
    [items, m, n, k]: [usize; 4],
    epilogue: &Epilogue,
) -> Result<()> {
    let is_ready = a.dtype() == DType::F32 && a.layout.is_dense();
    let a = if is_ready { *a } else { shape::dense(s, a, DType::F32)? };
    // The values that a thread loads at once, and whether it multiplies integers, as in the kernel.
    let (chunk, is_integer) = match b.dtype() {
        DType::F32 => (4, false),
        DType::F16 | DType::BF16 => (8, false),
        DType::Q2_K | DType::Q3_K | DType::IQ4_NL | DType::IQ4_XS => (16, false),
        _ => (32, true),
    };
    let [quants, factors] = if is_integer { rounded(s, &a)? } else { [Pointer::NULL; 2] };
    let (across, rounds) = (n.div_ceil(GEMV_COLUMNS), k.div_ceil(chunk * WARP));
    let warps = (FULL_WARPS / (items * across)).clamp(1, GEMV_WARPS);
    let each = rounds.div_ceil(warps);
    let ahead = b.dtype().bytes(k).min(PREFETCHED / (items * n));
    let [item, row] = [0, 1].map(|axis| b.dtype().bytes(b.layout.strides()[axis]) as u64);
    let module = GEMV.with([b.dtype().code() as u32, if m == 1 { 1 } else { FEW_ROWS as u32 }]);
    let threads = (rounds.div_ceil(each) * WARP) as u32;
    let grid = Grid { blocks: [across as u32, items.min(u16::MAX.into()) as u32], threads };
    s.launch(
        (module, c"gemv"),
        grid,
        &[
            &a.at, &quants, &factors, &b.at, &item, &row, epilogue, &items, &m, &n, &k, &each,
            &ahead,
        ],
    )
}

/// Dense float32 in eight bits: a byte for each value, and two factors for every 16.
fn rounded(s: &mut Script, x: &Tensor) -> Result<[Pointer; 2]> {
    let count = x.count();
    let quants = s.temporary(DType::I32, &[count / 4])?.at;
    let factors = s.temporary(DType::F32, &[count / 16, 2])?.at;
    let (kernel, grid) = ((LINALG, c"round_strips"), Grid::warps(count / WARP));
    s.launch(kernel, grid, &[&x.at, &quants, &factors, &(count / WARP)]).map(|()| [quants, factors])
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
