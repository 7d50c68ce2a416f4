//! The way from an op to its shape rule, and what the rules share.

use std::fmt;

use super::{
    Binary, Label, Number, Op, attention, conv, elementwise, indexing, linalg, loss, norm, reduce,
    shape, update,
};
use crate::error::{Result, ensure, error};
use crate::tensor::{DType, Shape, TensorType};

/// An operand as a shape rule sees it. It prints as its name and shape.
#[derive(Clone, Copy)]
pub(super) struct Operand<'a> {
    pub label: Label<'a>,
    pub ty: &'a TensorType,
}

impl Operand<'_> {
    pub fn shape(&self) -> &Shape {
        &self.ty.shape
    }

    pub fn check_float(&self) -> Result<()> {
        let dtype = self.ty.dtype;
        ensure!(dtype.is_float(), DType, "{self} holds {dtype}; cast it to float32 first");
        Ok(())
    }

    pub fn check_shape(&self, shape: &[usize], what: impl fmt::Display) -> Result<()> {
        ensure!(
            **self.shape() == *shape,
            Shape,
            "{self} does not fit {what}; give it as {shape:?}"
        );
        Ok(())
    }

    pub fn check_integer(&self) -> Result<()> {
        let dtype = self.ty.dtype;
        ensure!(
            dtype != DType::Bool,
            DType,
            "{self} holds bool, which is a mask and no index; choose by it, or cast it to int32 \
             to use its 0s and 1s"
        );
        ensure!(dtype == DType::I32, DType, "{self} holds {dtype}; declare or cast it as int32");
        Ok(())
    }

    pub fn check_writable(&self) -> Result<()> {
        let dtype = self.ty.dtype;
        ensure!(
            !dtype.is_quantized(),
            DType,
            "{self} holds {dtype}, which a plan cannot write; keep it as floats, or assign all of it"
        );
        Ok(())
    }

    /// The leading axes and the last `N`, which the message calls `names`.
    pub fn split<const N: usize>(&self, names: &str) -> Result<(&[usize], [usize; N])> {
        let split = self.shape().split_last_chunk().map(|(leading, last)| (leading, *last));
        split.ok_or_else(|| error!(Shape, "{self} has too few axes; give it as [.., {names}]"))
    }

    /// Checks that this broadcasts to `shape` without changing it.
    pub fn check_fits(&self, shape: &[usize], what: impl fmt::Display) -> Result<()> {
        let own = self.shape();
        let mut pairs = own.iter().rev().zip(shape.iter().rev());
        ensure!(
            own.len() <= shape.len() && pairs.all(|(own, full)| own == full || *own == 1),
            Shape,
            "cannot broadcast {self} to {shape:?}, {what}; counting from the last axis, \
             make each of its lengths the same or 1"
        );
        Ok(())
    }
}

impl fmt::Display for Operand<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.label, self.ty.shape)
    }
}

pub(super) fn floats(shape: Shape) -> TensorType {
    TensorType { dtype: DType::F32, shape }
}

/// The type of the result, or why the operands do not fit.
pub(super) fn infer(op: &Op, x: &[Operand]) -> Result<TensorType> {
    match *op {
        Op::Constant(Number::Float(_)) => TensorType::new(DType::F32, &[]),
        Op::Constant(Number::Integer(_)) => TensorType::new(DType::I32, &[]),
        Op::Unary(op) => elementwise::unary(op, &x[0]),
        Op::Binary(op) => elementwise::binary(op, &x[0], &x[1]),
        Op::Divmod { .. } => elementwise::binary(Binary::Sub, &x[0], &x[1]),
        Op::Where => elementwise::select(&x[0], &x[1], &x[2]),
        Op::MatMul { transposed } => linalg::matmul(&x[0], &x[1], transposed),
        Op::Reduce { op, axes, keep } => reduce::reduce(op, &x[0], axes, keep),
        Op::RoutedLinear => linalg::routed_linear(&x[0], &x[1], &x[2]),
        Op::Scan { axis, .. } => reduce::scan(&x[0], axis),
        Op::TopK(k) => reduce::top_k(&x[0], Some(k)),
        Op::Argsort { .. } => reduce::top_k(&x[0], None),
        Op::Softmax { scale, .. } => norm::softmax(&x[0], x.get(1), scale),
        Op::CausalMask(_) => attention::causal_mask(&x[0]),
        Op::Norm(settings) => norm::norm(&x[0], &x[1..], settings),
        Op::Rope(settings) => attention::rope(&x[0], &x[1], x.get(2), settings),
        Op::Attention(settings) => attention::attention(x, settings),
        Op::GetRows => indexing::get_rows(&x[0], &x[1]),
        Op::TakeAlong => indexing::take_along(&x[0], &x[1]),
        Op::PutAlong => indexing::put_along(&x[0], &x[1], &x[2]),
        Op::IndexAdd => indexing::index_add(&x[0], &x[1], &x[2]),
        Op::SetRows => indexing::set_rows(&x[0], &x[1], &x[2]),
        Op::Check(_) => x[0].check_integer().map(|()| *x[0].ty),
        Op::Concat(axis) => shape::concat(x, axis),
        Op::Cast(dtype) => shape::cast(&x[0], dtype),
        Op::CopyInto => shape::copy_into(&x[0], &x[1]),
        Op::Im2col(kernel, sliding) => conv::im2col(&x[0], kernel, sliding),
        Op::Conv { spatial, sliding, groups } => conv::conv(x, spatial.into(), sliding, groups),
        Op::Pool(_, kernel, sliding) => conv::pool(&x[0], kernel, sliding),
        Op::CrossEntropy(_) => loss::cross_entropy(&x[0], &x[1]),
        Op::Dropout(probability) => elementwise::dropout(&x[0], &x[1], probability),
        Op::Random(_) => elementwise::check_key(&x[1]).map(|()| floats(*x[0].shape())),
        Op::RandInt(bounds) => elementwise::randint(&x[0], &x[1], bounds),
        Op::Advance => elementwise::check_key(&x[0]).map(|()| *x[0].ty),
        Op::SumSquares => x[0].check_float().and(TensorType::new(DType::F32, &[])),
        Op::Sgd { .. } | Op::AdamW | Op::Adam | Op::RmsProp { .. } => update::update(op, x),

        Op::CrossEntropyBackward(_) => reverse(loss::cross_entropy(&x[0], &x[1])?, &x[0], &x[2]),
        Op::RoutedLinearBackward => {
            reverse(linalg::routed_linear(&x[0], &x[1], &x[2])?, &x[0], &x[3])
        }
        Op::NormBackward(settings) => reverse(norm::norm(&x[0], &x[2..], settings)?, &x[0], &x[1]),
        Op::AttentionBackward { settings, of_scores } => {
            attention::backward(x, settings, of_scores)
        }
        Op::PoolBackward(_, kernel, by) => reverse(conv::pool(&x[0], kernel, by)?, &x[0], &x[1]),
        Op::SliceAdd { axis, start, step } => shape::slice_add(&x[0], &x[1], axis, start, step),
        Op::ScatterAlong if x.iter().all(|x| x.ty.dtype == DType::I32) => {
            indexing::put_along(&x[0], &x[1], &x[2])
        }
        Op::ScatterAlong => reverse(indexing::take_along(&x[0], &x[1])?, &x[0], &x[2]),
        Op::Col2im(kernel, by) => reverse(conv::im2col(&x[0], kernel, by)?, &x[0], &x[1]),
    }
}

/// The rule of an op that takes the `gradient` of a `result` back to the `source` of that.
pub(super) fn reverse(
    result: TensorType,
    source: &Operand,
    gradient: &Operand,
) -> Result<TensorType> {
    source.check_float().and(gradient.check_float())?;
    gradient.check_shape(&result.shape, format_args!("the result of {source}"))?;
    Ok(floats(*source.shape()))
}
