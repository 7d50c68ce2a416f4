//! Layers. Their weights have PyTorch's names, layouts and first distributions.

use super::var::Var;
use crate::backend::memory::Array;
use crate::error::Result;
use crate::tensor::Random;

/// A function with weights.
pub trait Module {
    /// Adds its ops to the graph of `x`.
    fn forward<'g>(&self, x: &Var<'g>) -> Var<'g>;

    /// Its weights, by name.
    fn parameters(&self) -> Vec<(String, Array)>;
}

/// `x.linear(weight) + bias`, along the last axis.
#[derive(Debug, Clone)]
pub struct Linear {
    /// `[out_features, in_features]`, of any float or quantized type.
    pub weight: Array,
    /// `[out_features]`.
    pub bias: Option<Array>,
}

/// A table with a row for each token.
#[derive(Debug, Clone)]
pub struct Embedding {
    /// `[tokens, size]`, of any float or quantized type.
    pub weight: Array,
}

/// [`Var::layer_norm`], along the last axis.
#[derive(Debug, Clone)]
pub struct LayerNorm {
    /// `[size]`.
    pub weight: Array,
    /// `[size]`.
    pub bias: Option<Array>,
    /// Added to the variance.
    pub eps: f32,
}

/// [`Var::rms_norm`], along the last axis.
#[derive(Debug, Clone)]
pub struct RmsNorm {
    /// `[size]`.
    pub weight: Array,
    /// Added to the mean square.
    pub eps: f32,
}

impl Linear {
    /// With a bias. All values are uniform, within one over the root of `in_features`.
    pub fn new(in_features: usize, out_features: usize, random: &mut Random) -> Result<Self> {
        let bound = (in_features.max(1) as f32).sqrt().recip();
        let mut uniform =
            |shape: &[usize]| Array::from_fn(shape, |_| (random.uniform() - 0.5) * 2.0 * bound);
        Ok(Self {
            weight: uniform(&[out_features, in_features])?,
            bias: Some(uniform(&[out_features])?),
        })
    }
}

impl Embedding {
    /// With standard normal values.
    pub fn new(tokens: usize, size: usize, random: &mut Random) -> Result<Self> {
        Ok(Self { weight: Array::from_fn(&[tokens, size], |_| random.normal())? })
    }
}

impl LayerNorm {
    /// With a weight of ones, a bias of zeros, and an `eps` of 1e-5.
    pub fn new(size: usize) -> Result<Self> {
        Ok(Self { weight: full(size, 1.0)?, bias: Some(full(size, 0.0)?), eps: 1e-5 })
    }
}

impl RmsNorm {
    /// With a weight of ones, and an `eps` of [`f32::EPSILON`].
    pub fn new(size: usize) -> Result<Self> {
        Ok(Self { weight: full(size, 1.0)?, eps: f32::EPSILON })
    }
}

impl Module for Linear {
    fn forward<'g>(&self, x: &Var<'g>) -> Var<'g> {
        let product = x.linear(&self.weight);
        match &self.bias {
            Some(bias) => product + bias,
            None => product,
        }
    }

    fn parameters(&self) -> Vec<(String, Array)> {
        named(&self.weight, self.bias.as_ref())
    }
}

impl Module for Embedding {
    fn forward<'g>(&self, tokens: &Var<'g>) -> Var<'g> {
        tokens.lift(&self.weight).get_rows(tokens)
    }

    fn parameters(&self) -> Vec<(String, Array)> {
        named(&self.weight, None)
    }
}

impl Module for LayerNorm {
    fn forward<'g>(&self, x: &Var<'g>) -> Var<'g> {
        x.layer_norm(&self.weight, self.bias.as_ref(), self.eps)
    }

    fn parameters(&self) -> Vec<(String, Array)> {
        named(&self.weight, self.bias.as_ref())
    }
}

impl Module for RmsNorm {
    fn forward<'g>(&self, x: &Var<'g>) -> Var<'g> {
        x.rms_norm(&self.weight, self.eps)
    }

    fn parameters(&self) -> Vec<(String, Array)> {
        named(&self.weight, None)
    }
}

fn full(size: usize, value: f32) -> Result<Array> {
    Array::from_fn(&[size], |_| value)
}

fn named(weight: &Array, bias: Option<&Array>) -> Vec<(String, Array)> {
    let all = [("weight", weight)].into_iter().chain(bias.map(|bias| ("bias", bias)));
    all.map(|(name, array)| (name.into(), array.clone())).collect()
}
