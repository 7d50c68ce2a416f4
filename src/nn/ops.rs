//! The session's ops as methods of a value, which is their first operand.

use std::ops::RangeBounds;

use super::var::{Operand, OptionalOperand, Var, tensors};
use crate::error::Result;
use crate::op_table::{setting_type, with_op_signatures};
use crate::session::{
    AttentionOptions, ConvOptions, CrossEntropyOptions, Generator, Interpolation, LossReduction,
    Optimizer, Padding, RopeOptions, Session, SoftmaxOptions, Tensor,
};
use crate::tensor::DType;

/// Each is the session's method of that name. Its operands come first, then in brackets those that
/// may be left out, and after a semicolon its settings.
macro_rules! methods {
    ($($name:ident($($operand:ident),* $([$($optional:ident),*])? $(; $($setting:ident: $type:ty),*)?);)*) => {$(
        #[doc = concat!("[`Session::", stringify!($name), "`].")]
        #[allow(clippy::too_many_arguments)]
        pub fn $name(
            &self,
            $($operand: impl Operand,)*
            $($($optional: impl OptionalOperand,)*)?
            $($($setting: $type),*)?
        ) -> Self {
            self.apply(|s, x| {
                $(let $operand = $operand.tensor_in(s)?;)*
                $($(let $optional = $optional.optional_tensor_in(s)?;)*)?
                s.$name(x, $($operand,)* $($($optional,)*)? $($($setting),*)?)
            })
        }
    )*};
}

macro_rules! from_table {
    ($(
        $(#[doc = $doc:literal])*
        $name:ident(
            $($operand:ident),* $([$($optional:ident),*])?
            $(; $($setting:ident: $kind:ident $(= $default:expr)?),*)?
        ) $($in_c:literal)? -> $gives:ident $(+ $second:ident)?,
    )*) => {$(
        from_table! {
            @ $name($($operand),* $([$($optional),*])? $(; $($setting: setting_type!($kind)),*)?)
            $($second)?
        }
    )*};
    (@ $name:ident($x:ident $(, $operand:ident)* $([$($optional:tt)*])? $(; $($settings:tt)*)?)) => {
        methods! { $name($($operand),* $([$($optional)*])? $(; $($settings)*)?); }
    };
    (@ $name:ident($x:ident; $($setting:ident: $type:ty),*) $second:ident) => {
        #[doc = concat!("[`Session::", stringify!($name), "`].")]
        pub fn $name(&self, $($setting: $type),*) -> (Self, Self) {
            let both = self.ask(|s, x| s.$name(x, $($setting),*));
            (self.beside(both.clone().map(|both| both.0)), self.beside(both.map(|both| both.1)))
        }
    };
}

impl Var<'_> {
    with_op_signatures!(from_table);

    methods! {
        linear(weight);
        causal_mask(; past: impl Into<Option<usize>>);
        index_add(indices, rows);
        set_rows(indices, rows);
        slice(; axis: isize, range: impl RangeBounds<isize>);
        slice_by(; axis: isize, range: impl RangeBounds<isize>, step: usize);
        broadcast_to(; shape: &[usize]);
        cast(; dtype: DType);
        conv1d(weight [bias]; options: ConvOptions<1>);
        conv2d(weight [bias]; options: ConvOptions<2>);
        im2col(; kernel: [usize; 2], options: ConvOptions<2>);
        cross_entropy(targets; options: CrossEntropyOptions);
    }

    /// [`Session::softmax_with`].
    pub fn softmax_with(&self, options: SoftmaxOptions<&Var>) -> Self {
        self.apply(|s, x| s.softmax_with(x, options.try_map(Var::tensor)?))
    }

    /// [`Session::rope`].
    pub fn rope(&self, positions: impl Operand, options: RopeOptions<&Var>) -> Self {
        self.apply(|s, x| {
            let positions = positions.tensor_in(s)?;
            s.rope(x, positions, options.try_map(Var::tensor)?)
        })
    }

    /// [`Session::attention`], with these as the queries.
    pub fn attention(
        &self,
        k: impl Operand,
        v: impl Operand,
        options: AttentionOptions<&Var>,
    ) -> Self {
        self.apply(|s, q| {
            let (k, v) = (k.tensor_in(s)?, v.tensor_in(s)?);
            s.attention(q, k, v, options.try_map(Var::tensor)?)
        })
    }

    /// [`Session::capped_attention`], with these as the queries.
    pub fn capped_attention(
        &self,
        k: impl Operand,
        v: impl Operand,
        cap: f32,
        options: SoftmaxOptions<&Var>,
    ) -> Self {
        self.apply(|s, q| {
            let (k, v) = (k.tensor_in(s)?, v.tensor_in(s)?);
            s.capped_attention([q, k, v], cap, options.try_map(Var::tensor)?)
        })
    }

    /// [`Session::concat`] of this and then `others`.
    pub fn concat(&self, others: &[impl Operand], axis: isize) -> Self {
        self.apply_to_all(others, |s, parts| s.concat(parts, axis))
    }

    /// [`Session::stack`] of this and then `others`.
    pub fn stack(&self, others: &[impl Operand], axis: isize) -> Self {
        self.apply_to_all(others, |s, parts| s.stack(parts, axis))
    }

    /// [`Session::einsum`] of this and then `others`.
    pub fn einsum(&self, equation: &str, others: &[impl Operand]) -> Self {
        self.apply_to_all(others, |s, operands| s.einsum(equation, operands))
    }

    /// [`Session::index`].
    pub fn index(&self, indices: &[impl Operand]) -> Self {
        self.apply_to_all(indices, |s, all| s.index(all[0], &all[1..]))
    }

    /// [`Session::split`].
    pub fn split(&self, sizes: &[usize], axis: isize) -> Vec<Self> {
        self.several(sizes.len(), self.ask(|s, x| s.split(x, sizes, axis)))
    }

    /// [`Session::chunk`]. An error is carried by one value for each of the `chunks`.
    pub fn chunk(&self, chunks: usize, axis: isize) -> Vec<Self> {
        self.several(chunks.max(1), self.ask(|s, x| s.chunk(x, chunks, axis)))
    }

    /// [`Session::unbind`]. An error is carried by one value.
    pub fn unbind(&self, axis: isize) -> Vec<Self> {
        self.several(1, self.ask(|s, x| s.unbind(x, axis)))
    }

    fn apply_to_all(
        &self,
        others: &[impl Operand],
        op: impl FnOnce(&mut Session, &[Tensor]) -> Result<Tensor>,
    ) -> Self {
        self.apply(|s, x| tensors(s, others).and_then(|others| op(s, &[vec![x], others].concat())))
    }

    /// A value for each of `count` results, or as many that carry the error.
    fn several(&self, count: usize, results: Result<Vec<Tensor>>) -> Vec<Self> {
        match results {
            Ok(results) => results.into_iter().map(|own| self.beside(Ok(own))).collect(),
            Err(error) => vec![self.beside(Err(error)); count],
        }
    }

    /// [`Session::grad`] of this loss: a value for each of `wanted`.
    pub fn grad(&self, wanted: &[impl Operand]) -> Vec<Self> {
        let gradients = self.ask(|s, loss| tensors(s, wanted).and_then(|all| s.grad(loss, &all)));
        self.several(wanted.len(), gradients)
    }

    /// [`Optimizer::minimize`] of this loss.
    pub fn minimize(&self, optimizer: &Optimizer, weights: &[impl Operand]) -> Self {
        self.apply(|s, loss| {
            let weights = tensors(s, weights)?;
            optimizer.minimize(s, loss, &weights)
        })
    }
}
