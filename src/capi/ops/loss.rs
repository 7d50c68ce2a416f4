//! Losses.

use std::ffi::c_int;

use crate::capi::graph::build;
use crate::capi::{TNN_AUTO, tnn_session, tnn_tensor};
use crate::error::{Result, error};
use crate::session::{CrossEntropyOptions, LossReduction};

/// The reduction of a loss to the mean over its items, which is NaN if there are none.
pub const TNN_REDUCE_MEAN: c_int = 0;
/// The reduction of a loss to the sum over its items.
pub const TNN_REDUCE_SUM: c_int = 1;
/// No reduction: there is a loss for each item.
pub const TNN_REDUCE_NONE: c_int = 2;
/// The reduction of a loss to its sum over the length of its first axis.
pub const TNN_REDUCE_BATCH_MEAN: c_int = 3;

pub(super) fn reduction_of(code: c_int) -> Result<LossReduction> {
    match code {
        TNN_REDUCE_MEAN => Ok(LossReduction::Mean),
        TNN_REDUCE_SUM => Ok(LossReduction::Sum),
        TNN_REDUCE_NONE => Ok(LossReduction::None),
        TNN_REDUCE_BATCH_MEAN => Ok(LossReduction::BatchMean),
        _ => Err(error!(Argument, "there is no reduction {code}; use a TNN_REDUCE_* constant")),
    }
}

/// The cross-entropy of logits [.., classes], without storing their softmax. `targets` are TNN_I32
/// classes [..], or float probabilities [.., classes]. A row whose class is `ignore_index` is left
/// out, of the mean too; TNN_AUTO stands for -100. `reduction` is a TNN_REDUCE_*.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_cross_entropy(
    s: *mut tnn_session,
    logits: *mut tnn_tensor,
    targets: *mut tnn_tensor,
    ignore_index: i64,
    reduction: c_int,
) -> *mut tnn_tensor {
    build(s, |open| {
        let (logits, targets) = (open.tensor(logits)?, open.tensor(targets)?);
        let mut options = CrossEntropyOptions::default().reduction(reduction_of(reduction)?);
        if ignore_index != TNN_AUTO {
            let unfit = |_| error!(Argument, "ignore_index is {ignore_index}; give an int32");
            options = options.ignore_index(ignore_index.try_into().map_err(unfit)?);
        }
        open.session.cross_entropy(logits, targets, options)
    })
}
