//! Views: the elements of another node under another shape, without a copy.

use arrayvec::ArrayVec;

use super::axis::check_distinct;
use super::rules::Operand;
use super::{Axis, Fit, Op};
use crate::error::{Result, ensure, error};
use crate::tensor::{Layout, MAX_RANK, Shape, TensorType};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum View {
    /// Puts `lengths`, of which one may be -1, in place of all the axes or a run of them.
    Reshape {
        axes: Option<[Axis; 2]>,
        lengths: ArrayVec<isize, MAX_RANK>,
    },
    Permute(ArrayVec<Axis, MAX_RANK>),
    Transpose(Axis, Axis),
    /// Negative positions count from the end. Without an end, it goes as far as there is.
    Slice {
        axis: Axis,
        start: isize,
        end: Option<isize>,
        step: usize,
    },
    Broadcast(Shape),
    /// Rows of the base's storage, `stride` apart, from `offset` after the operand's first element.
    Strided {
        shape: Shape,
        stride: usize,
        offset: usize,
    },
    /// Elements of the base's storage that lie so, from the operand's first on.
    Layout(Layout),
    /// The same elements, through which no gradient passes.
    Detach,
    /// The same elements, once a second operand has been computed as well.
    Then,
    /// With a second operand as the model.
    Fit(Fit),
}

/// How a node comes by its value.
pub(super) enum Form {
    /// As its source says.
    Own,
    /// It lies in other storage.
    Window(Box<Window>),
    /// It is a view that strides cannot express, so this op stands in.
    Computed(Op),
}

impl Form {
    pub fn window(window: Window) -> (TensorType, Self) {
        let ty = window.layout.ty;
        // With no elements, the offset could lie past the end of the base.
        let window = if ty.shape.elements() == 0 { Window::whole(window.base, ty) } else { window };
        (ty, Self::Window(Box::new(window)))
    }
}

/// Some elements of the storage of `base`, the first of them `offset` elements in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Window {
    pub base: usize,
    pub offset: usize,
    pub layout: Layout,
}

impl Window {
    pub fn whole(base: usize, ty: TensorType) -> Self {
        Self { base, offset: 0, layout: Layout::dense(ty) }
    }

    /// Checks that it lies inside its `base`.
    fn check_within(&self, base: &Operand) -> Result<()> {
        let (end, bytes) = (self.start() + self.layout.span(), base.ty.bytes());
        ensure!(
            end <= bytes,
            Shape,
            "{} would end at byte {end} of {base}, which has {bytes}; use a smaller shape, stride \
             or offset",
            self.layout
        );
        Ok(())
    }

    /// The byte of the base at which it starts.
    pub fn start(&self) -> usize {
        self.layout.dtype().bytes(self.offset)
    }
}

impl View {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Reshape { .. } => "reshape",
            Self::Permute(_) => "permute",
            Self::Transpose(..) => "transpose",
            Self::Slice { .. } => "slice",
            Self::Broadcast(_) => "broadcast_to",
            Self::Strided { .. } | Self::Layout(_) => "view",
            Self::Detach => "detach",
            Self::Then => "then",
            Self::Fit(fit) => fit.name(),
        }
    }

    /// This view of the first operand, which lies in `from`, a window on `base`.
    pub(super) fn of(
        &self,
        operands: &[Operand],
        from: Window,
        base: &Operand,
    ) -> Result<(TensorType, Form)> {
        let (x, old, mut offset) = (&operands[0], from.layout, from.offset);
        let layout = match *self {
            Self::Reshape { axes, ref lengths } => {
                let shape = reshape(x, axes, lengths)?;
                check_blocks(x, shape.length_from_end(0), true)?;
                let Some(layout) = old.reshaped(shape) else {
                    return Ok((
                        TensorType { shape, ..old.ty },
                        Form::Computed(Op::Cast(old.dtype())),
                    ));
                };
                layout
            }
            Self::Permute(ref axes) => {
                let rank = x.shape().len();
                ensure!(axes.len() == rank, Shape, "{axes:?} are not the {rank} axes of {x}");
                check_distinct(axes.iter().copied(), x)?;
                permute(old, |axis| axes[axis].index(rank))?
            }
            Self::Transpose(a, b) => {
                let (a, b) = (a.of(x)?, b.of(x)?);
                permute(old, |axis| if axis == a || axis == b { a + b - axis } else { axis })?
            }
            Self::Slice { axis, start, end, step } => {
                let axis = axis.of(x)?;
                let (start, count) = slice(x, axis, start, end, step)?;
                offset += start * old.strides()[axis];
                let factor = |index| if index == axis && count > 1 { step } else { 1 };
                old.restrided(x.shape().with_length(axis, count)?, |i| old.strides()[i] * factor(i))
            }
            Self::Broadcast(shape) => {
                x.check_fits(&shape, "as asked")?;
                old.broadcast_to(shape)
            }
            Self::Strided { shape, stride, offset: more } => {
                // Far past any base, so `check_within` refuses it, but no sum can overflow.
                let (rows, columns) = shape.as_matrix();
                let stride = if rows > 1 { stride.min((1 << 60) / rows) } else { columns };
                offset += more.min(1 << 60);
                check_blocks(x, stride, true)?;
                let layout = old.restrided(shape, |axis| match shape[axis + 1..].split_last() {
                    Some((_, between)) => stride * between.iter().product::<usize>(),
                    None => 1,
                });
                Window { offset, layout, ..from }.check_within(base)?;
                layout
            }
            Self::Layout(layout) => {
                Window { layout, ..from }.check_within(base).map(|()| layout)?
            }
            Self::Detach | Self::Then => old,
            Self::Fit(fit) => return fit.of(x, from, base, &operands[1]),
        };
        let in_order = layout.has_dense_rows() && offset.is_multiple_of(x.ty.dtype.block_len());
        check_blocks(x, layout.shape().length_from_end(0), in_order)?;
        Ok(Form::window(Window { base: from.base, offset, layout }))
    }
}

/// Checks a view whose rows have `length` values. They are `in_order` if they start with a block of
/// `x`, and have no gaps.
fn check_blocks(x: &Operand, length: usize, in_order: bool) -> Result<()> {
    let (dtype, block) = (x.ty.dtype, x.ty.dtype.block_len());
    ensure!(
        !dtype.is_quantized() || (in_order && length.is_multiple_of(block)),
        DType,
        "{x} holds {dtype}, and this would break up its blocks of {block} values along the last \
         axis; cast it to float32 first, or use linear to multiply by its transpose"
    );
    Ok(())
}

fn reshape(x: &Operand, axes: Option<[Axis; 2]>, lengths: &[isize]) -> Result<Shape> {
    let old = x.shape();
    let run = match axes {
        Some([first, last]) => first.of(x)?..last.of(x)? + 1,
        None => 0..old.len(),
    };
    ensure!(axes.is_none() || !run.is_empty(), Argument, "the first axis comes after the last");
    let open = lengths.iter().filter(|&&length| length < 0).count();
    ensure!(
        open <= 1 && lengths.iter().all(|&length| length >= -1),
        Shape,
        "{lengths:?} is no shape; only one length may be left open, as -1"
    );
    let filled = |with| lengths.iter().map(move |&length| length.try_into().unwrap_or(with));
    let count: usize = old[run.clone()].iter().product();
    let known = filled(1).fold(1, usize::saturating_mul);
    ensure!(
        if open == 1 { known > 0 && count.is_multiple_of(known) } else { count == known },
        Shape,
        "cannot arrange {count} values of {x} as {lengths:?}; give lengths with that product"
    );
    let new: ArrayVec<_, MAX_RANK> = filled(count / known.max(1)).collect();
    Shape::from_parts(&[&old[..run.start], &new, &old[run.end..]])
}

/// Axis `i` of the result is axis `source(i)` of `old`.
fn permute(old: Layout, source: impl Fn(usize) -> usize) -> Result<Layout> {
    let lengths: ArrayVec<_, MAX_RANK> =
        (0..old.shape().len()).map(|axis| old.shape()[source(axis)]).collect();
    Ok(old.restrided(Shape::new(&lengths)?, |axis| old.strides()[source(axis)]))
}

/// The first position, and the number of positions.
pub(super) fn slice(
    x: &Operand,
    axis: usize,
    start: isize,
    end: Option<isize>,
    step: usize,
) -> Result<(usize, usize)> {
    ensure!(step > 0, Argument, "the step is 0; give at least 1");
    let length = x.shape()[axis];
    let position = |at: isize| at.try_into().ok().or_else(|| length.checked_add_signed(at));
    match (position(start), end.map_or(Some(length), position)) {
        (Some(start), Some(end)) if start <= end && end <= length => {
            Ok((start, (end - start).div_ceil(step)))
        }
        _ => Err(error!(
            Shape,
            "{start}..{} is not a range within axis {axis} of {x}; keep it inside 0..{length}",
            end.map_or(String::new(), |end| end.to_string())
        )),
    }
}
