//! Shape rules of ops that slide a window over an image.

use super::Sliding;
use super::rules::{Operand, floats};
use crate::error::{Result, ensure};
use crate::tensor::{Shape, TensorType};

pub(super) fn im2col(x: &Operand, kernel: [u32; 2], sliding: Sliding) -> Result<TensorType> {
    let (batch, [channels, height, width]) = x.split("channels, height, width")?;
    let kernel = kernel.map(|length| length as usize);
    let positions = windows(x, [height, width], kernel, sliding)?;
    let depth = Shape::new(&[channels, kernel[0], kernel[1]])?.elements();
    Shape::from_parts(&[batch, &[depth, Shape::new(&positions)?.elements()]]).map(floats)
}

pub(super) fn conv(
    operands: &[Operand],
    spatial: usize,
    sliding: Sliding,
    groups: u32,
) -> Result<TensorType> {
    let (x, w, groups) = (&operands[0], &operands[1], groups as usize);
    operands.iter().try_for_each(Operand::check_float)?;
    let axes = if spatial == 1 { "length" } else { "height, width" };
    ensure!(
        x.shape().len() > spatial && w.shape().len() == spatial + 2,
        Shape,
        "cannot slide {w} over {x}; give them as [out channels, channels / groups, {axes}] \
         and [.., channels, {axes}]"
    );
    let (batch, image) = x.shape().split_at(x.shape().len() - spatial - 1);
    let (channels, [filters, shared]) = (image[0], [w.shape()[0], w.shape()[1]]);
    ensure!(groups > 0, Argument, "there are 0 groups; give at least 1");
    ensure!(
        shared.checked_mul(groups) == Some(channels) && filters.is_multiple_of(groups),
        Shape,
        "{w} does not fit the {channels} channels of {x} in {groups} group(s); give it as \
         [a multiple of groups, channels / groups, {axes}]"
    );
    if let Some(bias) = operands.get(2) {
        ensure!(**bias.shape() == [filters], Shape, "{bias} does not fit {w}; give [{filters}]");
    }
    let plane =
        |lengths: &[usize]| [if spatial == 1 { 1 } else { lengths[0] }, lengths[spatial - 1]];
    let positions = windows(x, plane(&image[1..]), plane(&w.shape()[2..]), sliding)?;
    Shape::from_parts(&[batch, &[filters], &positions[2 - spatial..]]).map(floats)
}

pub(super) fn pool(x: &Operand, kernel: [u32; 2], sliding: Sliding) -> Result<TensorType> {
    let (leading, image) = x.split("height, width")?;
    let (positions, padding) =
        (windows(x, image, kernel.map(|k| k as usize), sliding)?, sliding.padding);
    ensure!(
        (0..2).all(|i| padding[i] <= kernel[i] / 2 && image[i] > 0),
        Shape,
        "with padding {padding:?}, a window of {kernel:?} could miss {x}; \
         pad by at most half the window, round an image that is not empty"
    );
    Shape::from_parts(&[leading, &positions]).map(floats)
}

/// The positions that the kernel takes along each axis of the image.
fn windows(x: &Operand, image: [usize; 2], kernel: [usize; 2], s: Sliding) -> Result<[usize; 2]> {
    x.check_float()?;
    ensure!(
        !kernel.contains(&0) && !s.stride.contains(&0) && !s.dilation.contains(&0),
        Argument,
        "a kernel's size, stride or dilation is 0; give at least 1"
    );
    let padded = [0, 1].map(|i| image[i] + 2 * s.padding[i] as usize);
    let reach = [0, 1].map(|i| (kernel[i] - 1).saturating_mul(s.dilation[i] as usize));
    ensure!(
        reach[0] < padded[0] && reach[1] < padded[1],
        Shape,
        "a kernel of {kernel:?}, dilated by {:?}, is larger than {x} padded to {padded:?}; \
         pad more, or use a smaller kernel",
        s.dilation
    );
    Ok([0, 1].map(|i| (padded[i] - reach[i] - 1) / s.stride[i] as usize + 1))
}
