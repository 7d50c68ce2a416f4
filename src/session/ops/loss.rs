//! Cross-entropy, and the reductions of all losses. Their arithmetic and defaults are PyTorch's.

use crate::error::Result;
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
    /// Their sum over the length of the first axis, as a divergence wants.
    BatchMean,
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

pub fn cross_entropy(
    s: &mut Session,
    logits: Tensor,
    targets: Tensor,
    CrossEntropyOptions { reduction, ignore_index }: CrossEntropyOptions,
) -> Result<Tensor> {
    let each = s.apply(Op::CrossEntropy(ignore_index), [logits, targets])?;
    reduce_by_class(s, each, targets, ignore_index, reduction)
}

/// As `reduce_loss`, where the mean leaves out the items whose class is `ignored`.
pub fn reduce_by_class(
    s: &mut Session,
    each: Tensor,
    targets: Tensor,
    ignored: i32,
    by: LossReduction,
) -> Result<Tensor> {
    if by != LossReduction::Mean || s.dtype(targets)? != DType::I32 {
        return reduce_loss(s, each, by);
    }
    let counted = s.scalar(ignored).and_then(|mark| s.not_equal(targets, mark))?;
    let (total, count) = (s.sum(each, &[], false)?, s.sum(counted, &[], false)?);
    s.div(total, count)
}

pub fn reduce_loss(s: &mut Session, each: Tensor, by: LossReduction) -> Result<Tensor> {
    match by {
        LossReduction::Mean => s.mean(each, &[], false),
        LossReduction::Sum => s.sum(each, &[], false),
        LossReduction::None => Ok(each),
        LossReduction::BatchMean if s.shape(each)?.is_empty() => Ok(each),
        LossReduction::BatchMean => {
            s.mean(each, &[0], false).and_then(|means| s.sum(means, &[], false))
        }
    }
}
