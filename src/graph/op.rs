//! The closed set of ops.

use super::{
    Attention, Axes, Axis, Binary, Norm, Number, Pooling, Real, Reduction, Requirement, Rope,
    Sliding, Unary,
};
use crate::tensor::{DType, Distribution};

/// The most operands that any op takes.
pub const MAX_OPERANDS: usize = 6;

/// What a back end is asked to compute. The [`Session`](crate::Session) method that builds an op
/// defines it; here are the operands in order, and the form in which they arrive.
///
/// Unless a variant says otherwise, operands are dense float32 and indices are dense int32: the
/// planner converts whatever is not. A result is dense, unless it is written in place.
///
/// Quantized types are not among "any" types. They arrive only where a variant names them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Op {
    /// No operands. A scalar of the result's type.
    Constant(Number),
    /// `x`, with any strides, of the result's type.
    Unary(Unary),
    /// `a`, `b`: both float32 or both int32, with any strides, broadcast against each other. A
    /// result that is bool is written as int32, 1 or 0.
    Binary(Binary),
    /// `a`, `b` of the result's type, with any strides, broadcast against each other. Their quotient,
    /// rounded down. It fails for an int32 that is divided by 0.
    #[non_exhaustive]
    Divmod {
        /// Whether the result is what that leaves over, which has the sign of `b`.
        remainder: bool,
    },
    /// `condition` (float32, int32 or bool), then `a` and `b` of the result's type. Any strides.
    Where,
    /// `a`, `b`: of any float types, with any strides. `b` may be quantized, and then `a` is dense
    /// float32.
    #[non_exhaustive]
    MatMul {
        /// Whether the last two axes of `b` change places first.
        transposed: bool,
    },
    /// `weight [experts, n, k]` of any float type and strides, `indices [..]`, and `x [.., k]`. Each
    /// row of `x` times the transpose of the matrix that its index names.
    RoutedLinear,
    /// `x`: float32 or, except for a mean, int32.
    #[non_exhaustive]
    Reduce {
        /// How the values are combined.
        op: Reduction,
        /// The axes that are combined.
        axes: Axes,
        /// Whether those stay, with length 1. The result of a gradient may lack leading ones.
        keep: bool,
    },
    /// `x`: float32 or int32. Each value combined with all before it. It fails if int32 overflows.
    #[non_exhaustive]
    Scan {
        /// Whether they are multiplied, and not added.
        product: bool,
        /// The axis along which that goes.
        axis: Axis,
        /// Whether it starts from the end.
        reverse: bool,
    },
    /// `x`. The indices of this many greatest values in each row.
    TopK(usize),
    /// `x`. The indices that would sort each row. NaN is greatest, and equal values keep their order.
    #[non_exhaustive]
    Argsort {
        /// Whether the greatest comes first.
        descending: bool,
    },
    /// `x`, and perhaps a `mask` that broadcasts to it. Only their last axes need be dense.
    #[non_exhaustive]
    Softmax {
        /// What `x` is multiplied by, before the mask is added.
        scale: Real,
        /// Whether the result is the logarithm.
        log: bool,
    },
    /// `x`. The number of keys before the first query; by default, the keys less the queries.
    CausalMask(Option<usize>),
    /// `x`, of which only the last axis need be dense, then a weight and a bias if flagged.
    Norm(Norm),
    /// `x`, of which only the last axis need be dense, `positions`, and perhaps `factors`.
    Rope(Rope),
    /// `q`, `k`, `v`, then a mask and a length if flagged. `k` and `v` have any float types and
    /// any strides. Of `q` and the mask, only the last axis need be dense.
    Attention(Attention),
    /// `table` of any type and strides, and `indices`. With two axes or more, it may be quantized.
    GetRows,
    /// `x` of the result's type, and `indices`.
    TakeAlong,
    /// `base`, `indices`, `values`; the first and last of the result's type. A copy of `base`, with
    /// each value put where [`TakeAlong`](Self::TakeAlong) would take it from. Of repeats, the last
    /// stays.
    PutAlong,
    /// `base`, `indices`, `rows`.
    IndexAdd,
    /// One int32, of which the result is a copy. It is checked as an index below 1 is, so anything
    /// but 0 makes the compute fail.
    Check(Requirement),
    /// One or more tensors of the result's type, with any strides.
    Concat(Axis),
    /// `x` of any type and strides, copied in row-major order. The result may have another shape.
    /// A quantized `x` becomes float32 or keeps its type, and only dense float32 becomes quantized.
    /// It fails for a finite value that would become infinite, and for any that int32 cannot hold.
    /// Whatever is not 0 is true, and true becomes 1.
    Cast(DType),
    /// `x`. The kernel's height and width, and how it moves.
    Im2col([u32; 2], Sliding),
    /// `x`, a dense `weight` of any float type, and perhaps a `bias`.
    #[non_exhaustive]
    Conv {
        /// The axes that the kernel moves along: 1 or 2. With 1, the height is taken as 1.
        spatial: u8,
        /// How it moves.
        sliding: Sliding,
        /// The channels are split into this many groups, each with its own share of the weights.
        groups: u32,
    },
    /// `x`. What is taken from each window, its height and width, and how it moves.
    Pool(Pooling, [u32; 2], Sliding),
    /// `target`, and a `source` that broadcasts to it, of any types and strides. In place. They may
    /// also be quantized, if they are alike and the target is dense.
    CopyInto,
    /// `target`, `indices`, `rows`; the first and last of any types and strides. In place. They may
    /// also be quantized, if they are alike and the target is dense.
    SetRows,
    /// `logits`, and `targets`: an index for each row, or else weights shaped like the logits. The
    /// loss of each row. One whose index is this number has a loss of 0.
    CrossEntropy(i32),
    /// `x`, and a `key` of 4 integers. Values are dropped with this probability, and the others
    /// scaled up to make good for them. [`Mask`](crate::backend::Mask) says which.
    Dropout(Real),
    /// `like`, with any strides, of which only the shape counts, and a `key` of 4 integers. The
    /// values of [`Distribution::values`], in row-major order.
    Random(Distribution),
    /// `like` and a `key`, as for [`Random`](Self::Random). Integers from the first of these up to
    /// the second, which is left out.
    RandInt([i32; 2]),
    /// A `key` of 4 integers, whose last two, low then high, count up by one. In place.
    Advance,
    /// `x`. The sum of the squares of all its values.
    SumSquares,
    /// `logits` and `targets` as for [`CrossEntropy`](Self::CrossEntropy), and the gradient of its
    /// result. The gradient of the logits, which is 0 in a row that is ignored.
    CrossEntropyBackward(i32),
    /// The operands of [`RoutedLinear`](Self::RoutedLinear), where only the shape of the weight
    /// counts, and the gradient of its result. The gradient of the weight.
    RoutedLinearBackward,
    /// `x` and the gradient of the result, of which only the last axes need be dense, then a weight
    /// if flagged. The gradient of `x`.
    NormBackward(Norm),
    /// `q`, `k`, `v`, the gradient of the result, then a mask and a length if flagged. Only their
    /// last axes need be dense. What a query does not see gets nothing from it, and gives it
    /// nothing, not even NaN.
    #[non_exhaustive]
    AttentionBackward {
        /// Those of the attention.
        settings: Attention,
        /// Whether the result is the gradient of the scaled scores, `[.., heads, queries, keys]`.
        /// Otherwise it is those of `q`, `k` and `v`, each in row-major order, as one vector.
        of_scores: bool,
    },
    /// `x`, and the gradient of the result of [`Pool`](Self::Pool). The gradient of `x`. Of equal
    /// greatest values, the first gets it.
    PoolBackward(Pooling, [u32; 2], Sliding),
    /// `base` and `part`, with any strides. A copy of `base`, with `part` added to a slice of it.
    #[non_exhaustive]
    SliceAdd {
        /// The axis of the slice.
        axis: Axis,
        /// Its first position, counted from the end if negative.
        start: isize,
        /// The distance between its positions.
        step: usize,
    },
    /// `base`, `indices`, `values`. A copy of `base`, with each value added where
    /// [`TakeAlong`](Self::TakeAlong) would take it from. The two are both float32, or both int32,
    /// and then it fails if a sum overflows.
    ScatterAlong,
    /// `base`, `columns`. A copy of `base`, with each value added where [`Im2col`](Self::Im2col)
    /// would take it from.
    Col2im([u32; 2], Sliding),
    /// `weight`, a `velocity` if flagged, a `gradient`, and 4 numbers: `scale`, `decay`, `rate` and
    /// `momentum`. In place, on the weight and the velocity:
    ///
    /// ```text
    /// step = gradient * scale + decay * weight     (with no decay, just the first term)
    /// velocity = momentum * velocity + step
    /// step = velocity, or with nesterov, step + momentum * velocity
    /// weight -= rate * step
    /// ```
    #[non_exhaustive]
    Sgd {
        /// Whether there is a velocity.
        velocity: bool,
        /// Whether the step looks ahead.
        nesterov: bool,
    },
    /// `weight`, `mean`, `square`, a `gradient`, and 8 numbers: `scale`, `kept`, `rate`, `a`,
    /// `b`, `c`, `correction` and `eps`. In place, on the first three:
    ///
    /// ```text
    /// g = gradient * scale
    /// mean += a * (g - mean)
    /// square = b * square + c * g * g
    /// weight = kept * weight - rate * mean / (sqrt(square) * correction + eps)
    /// ```
    AdamW,
    /// As [`AdamW`](Self::AdamW), with `decay` in place of `kept`:
    ///
    /// ```text
    /// g = gradient * scale + decay * weight        (with no decay, just the first term)
    /// weight -= rate * mean / (sqrt(square) * correction + eps)
    /// ```
    Adam,
    /// `weight`, `square`, a `velocity` and a `mean` if flagged, a `gradient`, and 7 numbers:
    /// `scale`, `decay`, `rate`, `a`, `b`, `momentum` and `eps`. In place, on all before the gradient:
    ///
    /// ```text
    /// g = gradient * scale + decay * weight        (with no decay, just the first term)
    /// square = a * square + b * g * g
    /// mean += b * (g - mean)
    /// step = g / (sqrt(square, or with a mean, max(square - mean * mean, 0)) + eps)
    /// step = velocity = momentum * velocity + step
    /// weight -= rate * step
    /// ```
    #[non_exhaustive]
    RmsProp {
        /// Whether there is a velocity.
        velocity: bool,
        /// Whether there is a mean.
        centered: bool,
    },
}

impl Op {
    /// The name that messages use, such as `"matmul"` or `"rms_norm"`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Constant(_) => "scalar",
            Self::Unary(op) => op.name(),
            Self::Binary(op) => op.name(),
            Self::Divmod { remainder: false } => "floor_divide",
            Self::Divmod { remainder: true } => "remainder",
            Self::Where => "where",
            Self::MatMul { .. } => "matmul",
            Self::Reduce { op, .. } => op.name(),
            Self::RoutedLinear => "routed_linear",
            Self::RoutedLinearBackward => "routed_linear_backward",
            Self::Scan { product: false, .. } => "cumsum",
            Self::Scan { product: true, .. } => "cumprod",
            Self::TopK(_) => "top_k",
            Self::Argsort { .. } => "argsort",
            Self::Softmax { log: false, .. } => "softmax",
            Self::Softmax { log: true, .. } => "log_softmax",
            Self::CausalMask(_) => "causal_mask",
            Self::Norm(Norm { centred: true, .. }) => "layer_norm",
            Self::Norm(_) => "rms_norm",
            Self::Rope(_) => "rope",
            Self::Attention(_) => "attention",
            Self::GetRows => "get_rows",
            Self::TakeAlong => "take_along",
            Self::PutAlong => "put_along",
            Self::IndexAdd => "index_add",
            Self::Check(_) => "check",
            Self::Concat(_) => "concat",
            Self::Cast(_) => "cast",
            Self::Im2col(..) => "im2col",
            Self::Conv { spatial: 1, .. } => "conv1d",
            Self::Conv { .. } => "conv2d",
            Self::Pool(op, ..) => op.name(),
            Self::CopyInto => "copy_into",
            Self::SetRows => "set_rows",
            Self::CrossEntropy(_) => "cross_entropy",
            Self::Dropout(_) => "dropout",
            Self::Random(Distribution::Uniform) => "rand",
            Self::Random(Distribution::Normal) => "randn",
            Self::RandInt(_) => "randint",
            Self::Advance => "advance",
            Self::SumSquares => "sum_squares",
            Self::CrossEntropyBackward(_) => "cross_entropy_backward",
            Self::NormBackward(_) => "norm_backward",
            Self::AttentionBackward { .. } => "attention_backward",
            Self::PoolBackward(..) => "pool_backward",
            Self::SliceAdd { .. } => "slice_add",
            Self::ScatterAlong => "scatter_along",
            Self::Col2im(..) => "col2im",
            Self::Sgd { .. } => "sgd",
            Self::AdamW => "adamw",
            Self::Adam => "adam",
            Self::RmsProp { .. } => "rmsprop",
        }
    }

    /// Whether the result is the first operand, changed where it lies.
    pub fn is_in_place(&self) -> bool {
        self.targets() > 0
    }

    /// How many of its leading operands it changes where they lie.
    pub fn targets(&self) -> usize {
        match self {
            Self::CopyInto | Self::SetRows | Self::Advance => 1,
            Self::Sgd { velocity, .. } => 1 + usize::from(*velocity),
            Self::AdamW | Self::Adam => 3,
            Self::RmsProp { velocity, centered } => {
                2 + usize::from(*velocity) + usize::from(*centered)
            }
            _ => 0,
        }
    }

    /// Whether it is part of an optimizer's step, which once begun must finish.
    pub(crate) fn is_update(&self) -> bool {
        matches!(self, Self::Sgd { .. } | Self::AdamW | Self::Adam | Self::RmsProp { .. })
    }
}
