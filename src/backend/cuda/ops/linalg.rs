//! Matrix products: by cuBLAS, but for those of a few rows, and weights that are quantized.

use arrayvec::ArrayVec;

use super::shape;
use crate::backend::cuda::blas::{Gemm, Matrices};
use crate::backend::cuda::modules::LINALG;
use crate::backend::cuda::script::{Argument, Arguments, Command, Grid, Script};
use crate::backend::cuda::tensor::{Pointer, Tensor};
use crate::error::{Result, error};
use crate::plan::{EpilogueOp, MAX_EPILOGUE};
use crate::tensor::{DType, Shape};

/// As in the kernels.
const FEW_ROWS: usize = 8;
const TILE: usize = 64;
const TILE_THREADS: usize = 256;

/// How many times longer than wide float32 weights may be, for the kernel for a few rows.
const LONGEST: usize = 16;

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
    // A warp for each column fills a device only if there are many.
    let suits_few = b.dtype() != a.dtype() || (b.dtype() == DType::F32 && k <= LONGEST * n);
    if suits_few && m <= FEW_ROWS && k > 0 && b.layout.has_dense_rows() {
        let is_ready = a.dtype() == DType::F32 && a.layout.is_dense();
        let a = if is_ready { *a } else { shape::dense(s, a, DType::F32)? };
        let (kernel, grid) = ((&LINALG, c"multiply_few"), Grid::warps(items * n));
        return s.launch(kernel, grid, &[&a, &b.rows(), epilogue, &items, &m, &n]);
    }
    if b.dtype().is_quantized() || k == 0 {
        let grid = Grid::blocks(items * m.div_ceil(TILE) * n.div_ceil(TILE), TILE_THREADS);
        let kernel = (&LINALG, c"multiply_tiles");
        return s.launch(kernel, grid, &[&a.rows(), &b.rows(), epilogue, &items, &m, &n]);
    }

    // Two operands of one 16-bit type go to the tensor cores. Otherwise nothing may be rounded.
    let dtype = if a.dtype() == b.dtype() { a.dtype() } else { DType::F32 };
    let (a, b) = (for_blas(s, a, dtype, [items, m, k])?, for_blas(s, b, dtype, [items, n, k])?);
    let last = epilogue.stages.last().map(|stage| stage.to);
    let is_stored = epilogue.product.base != Pointer::NULL.base;
    let to = last.filter(|_| !is_stored).unwrap_or(epilogue.product);
    s.push(Command::Multiply(Gemm { a, b, to, sizes: [items, m, n, k].map(|size| size as i32) }))?;
    let rest = Epilogue { product: Pointer::NULL, stages: epilogue.stages.clone() };
    let count = last.map_or(0, |_| items * m * n);
    s.launch((&LINALG, c"finish_product"), Grid::threads(count), &[&to, &rest, &count])
}

/// `x` where it lies if cuBLAS can take it so, and otherwise a copy.
fn for_blas(s: &mut Script, x: &Tensor, dtype: DType, shape: [usize; 3]) -> Result<Matrices> {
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
