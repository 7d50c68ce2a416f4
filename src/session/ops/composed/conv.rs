//! The transposed convolution: a product of the filters with each pixel, added into its window.

use super::{check_floats, column, describe, resized, to_i32, with_length};
use crate::error::{Result, ensure};
use crate::graph::{Fit, Op, Sliding};
use crate::session::{Session, Tensor};

#[allow(clippy::too_many_arguments)]
pub fn conv_transpose2d(
    s: &mut Session,
    x: Tensor,
    weight: Tensor,
    bias: Option<Tensor>,
    stride: [usize; 2],
    padding: [usize; 2],
    output_padding: [usize; 2],
    groups: usize,
    dilation: [usize; 2],
) -> Result<Tensor> {
    [x, weight].into_iter().chain(bias).try_for_each(|x| check_floats(s, x))?;
    let (image, shape) = (s.shape(x)?, s.shape(weight)?);
    ensure!(
        image.len() >= 3 && shape.len() == 4 && shape[0] == image.length_from_end(2),
        Shape,
        "cannot spread {} by {}; give them as [.., channels, height, width] and \
         [channels, filters / groups, rows, columns]",
        describe(s, x)?,
        describe(s, weight)?
    );
    ensure!(
        (1..=shape[0]).contains(&groups) && shape[0].is_multiple_of(groups),
        Shape,
        "{} channels do not make {groups} groups; give a number that divides them",
        shape[0]
    );
    ensure!(
        (0..2).all(|i| output_padding[i] < stride[i]),
        Argument,
        "output_padding is {output_padding:?} and the stride {stride:?}; keep it below the stride"
    );
    let plane = |name, [a, b]: [usize; 2]| Ok([to_i32(name, a)? as u32, to_i32(name, b)? as u32]);
    let kernel = plane("a kernel's size", [shape[2], shape[3]])?;
    let sliding = Sliding {
        stride: plane("the stride", stride)?,
        padding: plane("the padding", padding)?,
        dilation: plane("the dilation", dilation)?,
    };

    let (zero, filters) = (s.scalar(0.0)?, shape[1] * groups);
    let mut base = with_length(s, x, -3, filters)?;
    for (i, axis) in [(0, -2), (1, -1)] {
        let reach = (kernel[i] as isize - 1) * dilation[i] as isize + 1;
        let plus = reach + output_padding[i] as isize - (stride[i] + 2 * padding[i]) as isize;
        base = resized(s, zero, base, axis, (stride[i], plus))?;
    }
    ensure!(
        !s.shape(base)?.iter().rev().take(2).any(|&length| length == 0),
        Shape,
        "a padding of {padding:?} leaves nothing of the result for {}; pad less",
        describe(s, x)?
    );
    if let Some(bias) = bias {
        let fits = *s.shape(bias)? == [filters];
        ensure!(fits, Shape, "{} does not fit the filters; give [{filters}]", describe(s, bias)?);
        base = column(s, bias, 2).and_then(|bias| s.add(base, bias))?;
    }
    // The kernel's size is part of the op below, so a weight that is resized must be an error.
    let weight = s.broadcast_to(zero, &shape).and_then(|model| s.shaped_like(weight, model))?;
    let columns = spread(s, x, weight, groups)?;
    s.apply(Op::Col2im(kernel, sliding), [base, columns])
}

/// What each pixel adds to its window, as `[.., filters * rows * columns, pixels]`.
fn spread(s: &mut Session, x: Tensor, weight: Tensor, groups: usize) -> Result<Tensor> {
    let grouped = [groups as isize, -1];
    // [groups, depth, channels], and [.., groups, channels, pixels].
    let filters = s.flatten(weight, 1, -1).and_then(|w| s.unflatten(w, 0, &grouped))?;
    let filters = s.transpose(filters, -1, -2)?;
    let pixels = s.flatten(x, -2, -1).and_then(|x| s.unflatten(x, -2, &grouped))?;
    let mut columns = s.matmul(filters, pixels)?;
    // The gradient of that has a copy of the filters for each image. Where those would be larger
    // than the columns, one product takes the whole batch. Either way is right after a resize.
    if let [_, _, channels, count] = *s.shape(pixels)?
        && channels > count
    {
        let model = s.permute(columns, &[1, 2, 0, 3])?;
        let batch = s.permute(pixels, &[1, 2, 0, 3]).and_then(|x| s.flatten(x, 2, 3))?;
        let all = s.matmul(filters, batch).and_then(|all| s.fit(Fit::Reshape, all, model))?;
        columns = s.permute(all, &[2, 0, 1, 3])?;
    }
    s.flatten(columns, -3, -2)
}
