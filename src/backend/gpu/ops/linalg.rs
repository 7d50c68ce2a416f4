//! Matrix products, up to where a driver chooses their kernels.

use arrayvec::ArrayVec;

use super::Call;
use crate::backend::gpu::script::{Argument, Arguments, Grid, Module, Script};
use crate::backend::gpu::tensor::{Pointer, Tensor};
use crate::error::Result;
use crate::plan::{EpilogueOp, MAX_EPILOGUE};
use crate::tensor::Shape;

pub const LINALG: Module = Module::named("linalg");

/// Where a product goes, and what is done to it on the way. Null stands for "not stored".
#[derive(Clone)]
pub struct Epilogue {
    pub product: Pointer,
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

    /// Where the last value goes.
    #[cfg(feature = "cuda")]
    pub fn result(&self) -> Pointer {
        self.stages.last().map_or(self.product, |stage| stage.to)
    }

    /// Where all the values go.
    #[cfg(feature = "cuda")]
    pub fn stored(&self) -> Vec<Pointer> {
        self.stages.iter().map(|stage| stage.to).chain([self.product]).collect()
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

pub fn matmul(s: &mut Script, call: &Call, transposed: bool) -> Result<()> {
    let ([a, b], sizes) = operands(&call.x, transposed, &call.to)?;
    s.lowering.product(s, [&a, &b], sizes, &call.epilogue)
}

/// The operands and the sizes of a product, in the terms of a driver's `product`.
pub fn operands(x: &[Tensor], transposed: bool, to: &Tensor) -> Result<([Tensor; 2], [usize; 4])> {
    let (a, b) = (&x[0], &x[1]);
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
    Ok(([a, b], sizes))
}

/// Whether each row is whole blocks, with no gaps.
pub fn has_dense_rows(x: &Tensor) -> bool {
    x.layout.has_dense_rows() && x.shape().length_from_end(0).is_multiple_of(x.dtype().block_len())
}

/// The product that every driver has, for operands of any types and strides.
pub fn tiles(
    s: &mut Script,
    [a, b]: [&Tensor; 2],
    [items, m, n]: [usize; 3],
    epilogue: &Epilogue,
) -> Result<()> {
    let [a_is_dense, b_is_dense] = &[a, b].map(has_dense_rows);
    s.launch(
        (LINALG, c"multiply_tiles"),
        Grid::tiles([items, m, n]),
        &[&a.rows(), &b.rows(), epilogue, &items, &m, &n, a_is_dense, b_is_dense],
    )
}
