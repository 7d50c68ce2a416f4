//! Matrix products: by cuBLAS, but for those of a few rows.

use arrayvec::ArrayVec;

use super::{shape, split};
use crate::backend::cuda::blas::{Gemm, Matrices};
use crate::backend::cuda::modules::{GEMV, LINALG};
use crate::backend::cuda::script::{
    Argument, Arguments, Bfloat16, Command, FULL_WARPS, Grid, Script, WARP,
};
use crate::backend::cuda::tensor::{Pointer, Tensor};
use crate::error::{Result, error};
use crate::plan::{EpilogueOp, MAX_EPILOGUE};
use crate::tensor::{DType, Shape};

/// As in the kernels.
const FEW_ROWS: usize = 8;
const GEMV_COLUMNS: usize = 4;
const GEMV_WARPS: usize = 8;
const TILE: usize = 64;
const TILE_THREADS: usize = 256;

/// How many times longer than wide float32 weights may be, for the kernel for a few rows.
const LONGEST: usize = 16;

/// The bytes of weights that a GEMV asks for before it may start.
const PREFETCHED: usize = 8 << 20;

/// Quantized weights that tensor cores cannot take get a float32 copy, up to this many.
const MOST_COPIED: usize = 1 << 26;

/// Where a product goes, and what is done to it on the way. Null stands for "not stored".
pub struct Epilogue {
    product: Pointer,
    pub stages: ArrayVec<Stage, MAX_EPILOGUE>,
}

#[derive(Clone)]
pub struct Stage {
    pub op: EpilogueOp,
    pub other: Option<Tensor>,
    pub to: Pointer,
}

impl Epilogue {
    pub fn plain(product: Pointer) -> Self {
        Self { product, stages: ArrayVec::new() }
    }
}

impl Argument for Epilogue {
    fn put(&self, to: &mut Arguments) {
        self.product.put(to);
        for stage in (0..MAX_EPILOGUE).map(|at| self.stages.get(at)) {
            let (kind, op) = match stage.map(|stage| stage.op) {
                None => (0, 0),
                Some(EpilogueOp::Unary(op)) => (1, op as u32),
                Some(EpilogueOp::Binary { op, swapped, .. }) => (2 + u32::from(swapped), op as u32),
            };
            let other = stage.and_then(|stage| stage.other.as_ref());
            let result = stage.map_or(Pointer::NULL, |stage| stage.to);
            let period = other.map_or(1, Tensor::count) as u64;
            to.all(&[&super::optional(other), &result, &kind, &op, &period]);
        }
    }
}

pub fn matmul(
    s: &mut Script,
    a: &Tensor,
    b: &Tensor,
    transposed: bool,
    to: &Tensor,
    epilogue: &Epilogue,
) -> Result<()> {
    let b = &if transposed || b.shape().len() < 2 { *b } else { b.transposed()? };
    let batch = &to.shape()[..a.shape().len().max(b.shape().len()).saturating_sub(2)];
    let ([m, n], k) = ([a, b].map(|x| x.shape().length_from_end(1)), a.shape().length_from_end(0));
    let items = batch.iter().product();
    let spread = |x: &Tensor, batch, rows| {
        Shape::from_parts(&[batch, &[rows, k]]).map(|shape| x.broadcast_to(&shape))
    };
    let a = spread(a, batch, m)?;
    // With one `b` for all of the batch, that is just more rows.
    let (b, sizes) = match b.count() == n * k {
        true => {
            (spread(b, &b.shape()[..b.shape().len().saturating_sub(2)], n)?, [1, items * m, n, k])
        }
        false => (spread(b, batch, n)?, [items, m, n, k]),
    };
    product(s, &a, &b, sizes, epilogue)
}

/// `a` and `b` have the values of `[items, m, k]` and `[items, n, k]`, under any shapes that end in `k`.
pub fn product(
    s: &mut Script,
    a: &Tensor,
    b: &Tensor,
    [items, m, n, k]: [usize; 4],
    epilogue: &Epilogue,
) -> Result<()> {
    let has_rows = b.layout.has_dense_rows() && k % b.dtype().block_len() == 0;
    let has_cores = b.dtype() != DType::BF16 || s.bfloat16 != Bfloat16::Widened;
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
        let grid = Grid::blocks(items * m.div_ceil(TILE) * n.div_ceil(TILE), TILE_THREADS);
        let kernel = (LINALG, c"multiply_tiles");
        return s.launch(kernel, grid, &[&a.rows(), &b.rows(), epilogue, &items, &m, &n]);
    }

    // Two operands of one 16-bit type go to the tensor cores. Otherwise nothing is rounded unasked.
    let dtype = match (a.dtype(), b.dtype()) {
        (DType::F32, DType::F32) if s.bfloat16 == Bfloat16::Always => DType::BF16,
        (left, right) if left == right && has_cores => left,
        _ => DType::F32,
    };
    let (a, b) = (for_blas(s, a, dtype, [items, m, k])?, for_blas(s, b, dtype, [items, n, k])?);
    let last = epilogue.stages.last().map(|stage| stage.to);
    let is_stored = epilogue.product.base != Pointer::NULL.base;
    let to = last.filter(|_| !is_stored).unwrap_or(epilogue.product);
    let sizes = [items, m, n, k].map(|size| size as i32);
    s.push(Command::Multiply(Gemm { a, b, to, sizes }))?;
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
    // The values that a thread loads at once, as in the kernel.
    let chunk = match b.dtype() {
        DType::F32 => 4,
        DType::F16 | DType::BF16 | DType::Q8_0 => 8,
        _ => 16,
    };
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
        &[&a.at, &b.at, &item, &row, epilogue, &items, &m, &n, &k, &each, &ahead],
    )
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
