//! Views that take their shape from another node, whose value they never need. Gradients are built
//! with them, and so follow a resize as the rest of a graph does.

use arrayvec::ArrayVec;

use super::rules::{Operand, floats};
use super::view::{Form, View};
use super::{Axes, Axis, Op, Reduction, Window};
use crate::error::{Result, ensure};
use crate::tensor::{MAX_RANK, Shape, TensorType};

/// How `x` is fitted to its `model`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fit {
    /// It has the model's shape already, or else that is an error.
    Same,
    Reshape,
    /// Summed along the axes by which the model would be broadcast to it.
    Sum,
    /// Repeated along the axes of the model that a reduction has combined.
    Spread {
        axes: Axes,
        keep: bool,
    },
    /// A single value, repeated in the model's shape, except that one length is multiplied and then
    /// added to.
    Resize {
        axis: Axis,
        times: usize,
        plus: isize,
    },
    /// A single value, repeated as a vector that is as long as an axis of the model.
    Along(Axis),
    /// No view of `x` at all: how many values of the model a reduction combines.
    Count(Axes),
    /// Its first positions along an axis, as many as the model has.
    Head(Axis),
    /// The positions after those.
    Tail(Axis),
}

impl Fit {
    pub fn name(self) -> &'static str {
        match self {
            Self::Same => "match",
            Self::Reshape => "reshape",
            Self::Sum => "sum",
            Self::Spread { .. } | Self::Resize { .. } | Self::Along(_) => "broadcast_to",
            Self::Count(_) => "count",
            Self::Head(_) | Self::Tail(_) => "slice",
        }
    }

    pub(super) fn of(
        self,
        x: &Operand,
        from: Window,
        base: &Operand,
        model: &Operand,
    ) -> Result<(TensorType, Form)> {
        let (own, shape) = (*x.shape(), *model.shape());
        let combined = |axes: Axes, axis: usize| axes.contains(axis, shape.len());
        let view = match self {
            Self::Same => x.check_shape(&shape, model).map(|()| View::Detach)?,
            Self::Reshape => reshape(&shape),
            Self::Sum => {
                model.check_fits(&own, x)?;
                let repeated = |&axis: &usize| {
                    own[axis] != 1 && shape.length_from_end(own.len() - 1 - axis) == 1
                };
                let axes = (0..own.len()).filter(repeated).map(|axis| axis as isize);
                let axes: ArrayVec<_, MAX_RANK> = axes.collect();
                if !axes.is_empty() {
                    let sum =
                        Op::Reduce { op: Reduction::Sum, axes: Axes::new(&axes)?, keep: true };
                    return Ok((floats(shape), Form::Computed(sum)));
                }
                reshape(&shape)
            }
            Self::Spread { axes, keep } => {
                let kept = |axis: usize| if combined(axes, axis) { 1 } else { shape[axis] };
                let kept: ArrayVec<_, MAX_RANK> = (0..shape.len()).map(kept).collect();
                let kept = Shape::new(&kept)?;
                let fits = if keep { own == kept } else { own.elements() == kept.elements() };
                let layout = from.layout.reshaped(kept).filter(|_| fits);
                ensure!(layout.is_some(), Shape, "{x} is no reduction of {model}");
                let layout = layout.unwrap_or(from.layout).broadcast_to(shape);
                return Ok(Form::window(Window { layout, ..from }));
            }
            Self::Resize { axis, times, plus } => {
                let axis = axis.of(model)?;
                let length = shape[axis].saturating_mul(times).saturating_add_signed(plus);
                View::Broadcast(shape.with_length(axis, length)?)
            }
            Self::Along(axis) => View::Broadcast(Shape::new(&[shape[axis.of(model)?]])?),
            Self::Count(axes) => {
                let lengths = (0..shape.len()).filter(|&axis| combined(axes, axis));
                let count = lengths.map(|axis| shape[axis]).product::<usize>() as f32;
                return Ok((floats(Shape::new(&[])?), Form::Computed(Op::Constant(count.into()))));
            }
            Self::Head(axis) | Self::Tail(axis) => {
                let cut = shape[axis.of(model)?] as isize;
                let (start, end) =
                    if self == Self::Head(axis) { (0, Some(cut)) } else { (cut, None) };
                View::Slice { axis, start, end, step: 1 }
            }
        };
        view.of(&[*x], from, base)
    }
}

fn reshape(shape: &Shape) -> View {
    View::Reshape { axes: None, lengths: shape.iter().map(|&length| length as isize).collect() }
}
