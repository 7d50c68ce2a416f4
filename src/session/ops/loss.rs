//! Losses. Their arithmetic and their defaults are PyTorch's.

use crate::error::{Result, ensure};
use crate::graph::Op;
use crate::session::{Session, Tensor};
use crate::tensor::DType;

/// What becomes of the losses of all the items.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LossReduction {
    /// Their mean, which is NaN if there are none.
    #[default]
    Mean,
    /// Their sum.
    Sum,
    /// They stay apart.
    None,
}

/// The settings of [`Session::cross_entropy`].
#[derive(Debug, Clone, Copy)]
pub struct CrossEntropyOptions {
    reduction: LossReduction,
    ignore_index: i32,
}

impl Default for CrossEntropyOptions {
    fn default() -> Self {
        Self { reduction: LossReduction::Mean, ignore_index: -100 }
    }
}

impl CrossEntropyOptions {
    /// Sets the reduction, which is the mean by default.
    pub fn reduction(self, reduction: LossReduction) -> Self {
        Self { reduction, ..self }
    }

    /// Sets the class that marks a row as one to leave out, of the mean too. It is -100 by default.
    pub fn ignore_index(self, ignore_index: i32) -> Self {
        Self { ignore_index, ..self }
    }
}

impl Session {
    /// The cross-entropy of `logits [.., classes]`, without storing their softmax. `targets` are
    /// int32 classes `[..]`, or float probabilities `[.., classes]`.
    pub fn cross_entropy(
        &mut self,
        logits: Tensor,
        targets: Tensor,
        CrossEntropyOptions { reduction, ignore_index }: CrossEntropyOptions,
    ) -> Result<Tensor> {
        let each = self.apply(Op::CrossEntropy(ignore_index), [logits, targets])?;
        if reduction != LossReduction::Mean || self.dtype(targets)? != DType::I32 {
            return self.reduce_loss(each, reduction);
        }
        let counted = self.scalar(ignore_index).and_then(|mark| self.not_equal(targets, mark))?;
        let (total, count) = (self.sum(each, &[], false)?, self.sum(counted, &[], false)?);
        self.div(total, count)
    }

    /// The squared differences of two tensors of the same shape.
    pub fn mse_loss(&mut self, x: Tensor, target: Tensor, by: LossReduction) -> Result<Tensor> {
        let target = self.paired("mse_loss", x, target)?;
        let difference = self.sub(x, target)?;
        self.mul(difference, difference).and_then(|each| self.reduce_loss(each, by))
    }

    /// The cross-entropy of the sigmoid of `logits` against probabilities of the same shape. It is
    /// finite for any finite logit.
    pub fn binary_cross_entropy_with_logits(
        &mut self,
        logits: Tensor,
        target: Tensor,
        by: LossReduction,
    ) -> Result<Tensor> {
        let target = self.paired("binary_cross_entropy_with_logits", logits, target)?;
        let if_true = self.neg(logits).and_then(|negated| self.softplus(negated))?;
        let against = self.scalar(1.0).and_then(|one| self.sub(one, target))?;
        let each = self.mul(against, logits).and_then(|more| self.add(if_true, more))?;
        self.reduce_loss(each, by)
    }

    /// `target`, as a node that is in conflict unless it has the shape of `x`. Broadcasting `[n]`
    /// against `[n, 1]` is a common way to train on nonsense.
    fn paired(&mut self, name: &str, x: Tensor, target: Tensor) -> Result<Tensor> {
        let (dtype, label) = (self.dtype(x)?, self.graph[self.node(x)?].label());
        ensure!(dtype.is_float(), DType, "{name}: {label} holds {dtype}; cast it to float32");
        self.shaped_like(target, x).map_err(|error| error.within(name))
    }

    fn reduce_loss(&mut self, each: Tensor, by: LossReduction) -> Result<Tensor> {
        match by {
            LossReduction::Mean => self.mean(each, &[], false),
            LossReduction::Sum => self.sum(each, &[], false),
            LossReduction::None => Ok(each),
        }
    }
}
