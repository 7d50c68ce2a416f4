//! What an architecture is written with: layers that ask for their weights by name and shape.
//!
//! So one function says both what a model computes and which tensors it has. Its first trace loads
//! them, and later ones find them in a session.

use std::array;
use std::fmt::Display;

use super::Adapter;
use crate::nn::Var;
use crate::{Generator, Result, Session, Tensor};

/// What a weight is for, which decides its type and, if it is new, its first values.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Matrix,
    Table,
    Scale,
    Bias,
}

pub(crate) trait Weights {
    fn tensor(&self, s: &mut Session, name: &str, shape: &[usize], role: Role) -> Result<Tensor>;

    /// What the matrix with this name multiplies, when its layer is given `x`.
    fn input(&self, _: &mut Session, _name: &str, x: Tensor) -> Result<Tensor> {
        Ok(x)
    }

    /// Whether `layers` within `scope`, which read the same `inputs`, are joined into one that has
    /// their rows in turn. Each has a name and a number of outputs.
    fn join(
        &self,
        _scope: &str,
        _layers: &[(&str, usize)],
        _inputs: usize,
        _bias: bool,
    ) -> Result<bool> {
        Ok(false)
    }
}

/// The weights whose names begin in one way.
#[derive(Clone)]
pub(crate) struct Scope<'w> {
    weights: &'w dyn Weights,
    name: String,
    /// Present while training.
    dropout: Option<&'w Generator>,
    adapter: Option<&'w Adapter>,
}

impl<'w> Scope<'w> {
    pub fn new(weights: &'w dyn Weights, dropout: Option<&'w Generator>) -> Self {
        Self { weights, name: String::new(), dropout, adapter: None }
    }

    pub fn adapted(self, adapter: Option<&'w Adapter>) -> Self {
        Self { adapter, ..self }
    }

    pub fn at(&self, part: impl Display) -> Self {
        let dot = if self.name.is_empty() { "" } else { "." };
        Self { name: format!("{}{dot}{part}", self.name), ..*self }
    }

    /// This weight, in the graph of `beside`.
    pub fn weight<'g>(&self, beside: &Var<'g>, shape: &[usize], role: Role) -> Var<'g> {
        beside.apply(|s, _| self.weights.tensor(s, &self.name, shape, role))
    }

    pub fn linear<'g>(&self, x: &Var<'g>, outputs: usize, bias: bool) -> Var<'g> {
        let matrix = self.at("weight");
        let input = x.apply(|s, x| self.weights.input(s, &matrix.name, x));
        let product = input.linear(matrix.weight(x, &[outputs, width(x)], Role::Matrix));
        let y = if bias {
            &product + self.at("bias").weight(&product, &[outputs], Role::Bias)
        } else {
            product
        };
        self.adapt(x, y)
    }

    /// Several layers on the same `x`. If their weights have been joined, they are one product.
    pub fn linears<'g, const N: usize>(
        &self,
        x: &Var<'g>,
        (names, outputs): ([&str; N], [usize; N]),
        bias: bool,
    ) -> [Var<'g>; N] {
        let (layers, inputs) = (array::from_fn::<_, N, _>(|at| (names[at], outputs[at])), width(x));
        let mut is_joined = false;
        let x = &x.apply(|_, x| {
            is_joined = self.weights.join(&self.name, &layers, inputs, bias)?;
            Ok(x)
        });
        if !is_joined {
            return array::from_fn(|at| self.at(names[at]).linear(x, outputs[at], bias));
        }
        let whole = self.at(joined_name(&layers)).linear(x, outputs.iter().sum(), bias);
        let parts = split(&whole, outputs);
        array::from_fn(|at| self.at(names[at]).adapt(x, parts[at].clone()))
    }

    /// `y`, which this layer makes of `x`, with what an adapter adds.
    pub fn adapt<'g>(&self, x: &Var<'g>, y: Var<'g>) -> Var<'g> {
        match self.adapter.and_then(|adapter| adapter.change(&self.name, x)) {
            Some(change) => change + y,
            None => y,
        }
    }

    pub fn rms_norm<'g>(&self, x: &Var<'g>, eps: f32) -> Var<'g> {
        x.rms_norm(self.at("weight").weight(x, &[width(x)], Role::Scale), eps)
    }

    pub fn layer_norm<'g>(&self, x: &Var<'g>, eps: f32, bias: bool) -> Var<'g> {
        let weight = self.at("weight").weight(x, &[width(x)], Role::Scale);
        x.layer_norm(
            &weight,
            bias.then(|| self.at("bias").weight(&weight, &[width(x)], Role::Bias)),
            eps,
        )
    }

    /// The rows that `indices` name, of a table of this shape.
    pub fn embedding<'g>(&self, indices: &Var<'g>, shape: [usize; 2]) -> Var<'g> {
        self.at("weight").weight(indices, &shape, Role::Table).get_rows(indices)
    }

    pub fn dropout<'g>(&self, x: Var<'g>, probability: f32) -> Var<'g> {
        match self.dropout {
            Some(generator) if probability > 0.0 => x.dropout(probability, generator),
            _ => x,
        }
    }
}

/// That of the layer which stands for several.
pub(crate) fn joined_name(layers: &[(&str, usize)]) -> String {
    Vec::from_iter(layers.iter().map(|layer| layer.0)).join("+")
}

/// The length of the last axis. A value that carries an error has none, and passes the error on.
pub(crate) fn width(x: &Var) -> usize {
    x.shape().ok().and_then(|shape| shape.last().copied()).unwrap_or(0)
}

/// Views of `x` that follow each other along its last axis.
pub(crate) fn split<'g, const N: usize>(x: &Var<'g>, widths: [usize; N]) -> [Var<'g>; N] {
    let mut end = 0;
    widths.map(|width| {
        end += width as isize;
        x.slice(-1, end - width as isize..end)
    })
}

/// `[.., tokens, heads * size]` as `[.., heads, tokens, size]`, with no copy.
pub(crate) fn split_heads<'g>(x: &Var<'g>, heads: usize) -> Var<'g> {
    x.unflatten(-1, &[heads as isize, -1]).transpose(-3, -2)
}

pub(crate) fn join_heads<'g>(x: &Var<'g>) -> Var<'g> {
    x.transpose(-3, -2).flatten(-2, -1)
}
