//! The ops that tell attention of positions.

use super::{Call, optional};
use crate::backend::gpu::script::{Argument, Arguments, Grid, Module, Script};
use crate::backend::gpu::tensor::{Tensor, View};
use crate::error::Result;
use crate::graph::{Op, Pairing};
use crate::tensor::Shape;

const POSITIONS: Module = Module::named("positions");

pub fn causal_mask(s: &mut Script, x: &Tensor, past: Option<usize>, to: &Tensor) -> Result<()> {
    let ([keys, queries], count) = ([0, 1].map(|back| x.shape().length_from_end(back)), x.count());
    let past = past.map_or(keys as i32 - queries as i32, |past| past.min(keys) as i32);
    let kernel = (POSITIONS, c"causal_mask");
    s.launch(kernel, Grid::threads(count), &[&x.at, &to.at, &count, &queries, &keys, &past])
}

/// A kernel's `Rope`.
#[derive(Clone, Copy)]
pub struct Rotation {
    pub x: Tensor,
    positions: Option<Tensor>,
    factors: Option<Tensor>,
    dims: usize,
    adjacent: bool,
    scale: f64,
    ratio: f64,
}

impl Rotation {
    /// One that leaves `x` as it is.
    pub fn none(x: &Tensor) -> Self {
        let (positions, factors) = (None, None);
        Self { x: *x, positions, factors, dims: 0, adjacent: false, scale: 0.0, ratio: 0.0 }
    }

    pub fn of(Call { operation, x, to, .. }: &Call) -> Result<Self> {
        let Op::Rope(settings) = operation.op else { return Ok(Self::none(&x[0])) };
        let dims = settings.dims.unwrap_or(to.shape().length_from_end(0));
        let [base, scale] = [settings.base, settings.scale].map(|value| f64::from(value.get()));
        Ok(Self {
            x: x[0],
            positions: Some(x[1].broadcast_to(&Shape::new(&to.shape()[..to.shape().len() - 1])?)),
            factors: x.get(2).copied(),
            dims,
            adjacent: settings.pairing == Pairing::Adjacent,
            scale,
            ratio: base.powf(-2.0 / dims as f64),
        })
    }

    /// The last of a row of odd length is a pair too.
    pub fn pairs(&self) -> usize {
        let (rows, length) = self.x.shape().as_matrix();
        rows * length.div_ceil(2)
    }

    #[cfg(feature = "cuda")]
    pub fn operands(&self) -> impl Iterator<Item = &Tensor> {
        [&self.x].into_iter().chain(&self.positions).chain(&self.factors)
    }
}

impl Argument for Rotation {
    fn put(&self, to: &mut Arguments) {
        let positions = self.positions.map_or(View::NONE, |own| own.along(|_| true));
        to.all(&[&self.x.rows(), &positions, &optional(self.factors.as_ref()), &self.x.count()]);
        to.all(&[&self.dims, &self.adjacent, &self.pairs(), &self.scale, &self.ratio]);
    }
}

pub fn rope(s: &mut Script, call: &Call) -> Result<()> {
    let rotation = Rotation::of(call)?;
    s.launch((POSITIONS, c"rope"), Grid::threads(rotation.pairs()), &[&rotation, &call.to.at])
}
