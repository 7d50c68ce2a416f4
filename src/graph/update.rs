//! The shape rule of an optimizer's updates, and the settings that make them do nothing.

use super::Op;
use super::rules::Operand;
use crate::error::{Result, ensure};
use crate::tensor::{DType, TensorType};

pub(super) fn update(op: &Op, x: &[Operand]) -> Result<TensorType> {
    let (weight, (targets, others)) = (&x[0], x.split_at(op.targets()));
    for target in targets {
        let dtype = target.ty.dtype;
        ensure!(dtype == DType::F32, DType, "{target} holds {dtype}; train float32 weights");
        target.check_shape(weight.shape(), weight)?;
    }
    others.iter().try_for_each(Operand::check_float)?;
    others[0].check_shape(weight.shape(), format_args!("{weight} as its gradient"))?;
    others[1].check_shape(&[op.idle_settings().len()], "the update as its settings")?;
    Ok(*weight.ty)
}

impl Op {
    /// The settings with which an update changes nothing, so that a kernel may skip it. A divisor
    /// is at least 1, so that state of zeros makes no NaN.
    pub(crate) fn idle_settings(&self) -> &'static [f32] {
        match self {
            Self::Sgd { .. } => &[0.0, 0.0, 0.0, 1.0],
            Self::AdamW => &[0.0, 1.0, 0.0, 0.0, 1.0, 0.0, 1.0, 1.0],
            Self::Adam => &[0.0, 0.0, 0.0, 0.0, 1.0, 0.0, 1.0, 1.0],
            Self::RmsProp { .. } => &[0.0, 0.0, 0.0, 1.0, 0.0, 1.0, 1.0],
            _ => &[],
        }
    }
}
