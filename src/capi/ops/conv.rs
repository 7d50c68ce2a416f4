//! Ops that slide a window over an image.

use std::ffi::c_int;

use crate::capi::graph::build;
use crate::capi::{number, tnn_session, tnn_tensor};
use crate::error::{Result, error};
use crate::session::{ConvOptions, Interpolation};

/// A mode of tnn_interpolate: the value of the position in which a new one begins.
pub const TNN_INTERPOLATE_NEAREST: c_int = 0;
/// The value of the position in which the centre of a new one lies.
pub const TNN_INTERPOLATE_NEAREST_EXACT: c_int = 1;
/// A straight line through two positions along each axis, which for an image is bilinear.
pub const TNN_INTERPOLATE_LINEAR: c_int = 2;
/// A cubic through four positions along each axis.
pub const TNN_INTERPOLATE_CUBIC: c_int = 3;
/// The mean of the positions that a new one touches.
pub const TNN_INTERPOLATE_AREA: c_int = 4;

pub(super) fn interpolation_of(code: c_int) -> Result<Interpolation> {
    match code {
        TNN_INTERPOLATE_NEAREST => Ok(Interpolation::Nearest),
        TNN_INTERPOLATE_NEAREST_EXACT => Ok(Interpolation::NearestExact),
        TNN_INTERPOLATE_LINEAR => Ok(Interpolation::Linear),
        TNN_INTERPOLATE_CUBIC => Ok(Interpolation::Cubic),
        TNN_INTERPOLATE_AREA => Ok(Interpolation::Area),
        _ => Err(error!(Argument, "there is no mode {code}; use a TNN_INTERPOLATE_* constant")),
    }
}

pub(super) fn counts<const N: usize>(name: &str, values: [c_int; N]) -> Result<[usize; N]> {
    let mut counts = [0; N];
    for (count, value) in counts.iter_mut().zip(values) {
        *count = number::count(name, value)?;
    }
    Ok(counts)
}

fn options<const N: usize>(
    stride: [c_int; N],
    padding: [c_int; N],
    dilation: [c_int; N],
) -> Result<ConvOptions<N>> {
    Ok(ConvOptions::default()
        .stride(counts("the stride", stride)?)
        .padding(counts("the padding", padding)?)
        .dilation(counts("the dilation", dilation)?))
}

/// PyTorch's convolution: x [.., channels, length] and weight [filters, channels / groups, size]
/// give [.., filters, positions]. `bias` is [filters], or TNN_NONE. Padding adds zeros on both sides.
/// The plain case has a stride, dilation and groups of 1, and a padding of 0.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_conv1d(
    s: *mut tnn_session,
    x: *mut tnn_tensor,
    weight: *mut tnn_tensor,
    bias: *mut tnn_tensor,
    stride: c_int,
    padding: c_int,
    dilation: c_int,
    groups: c_int,
) -> *mut tnn_tensor {
    build(s, |open| {
        let (x, weight, bias) = (open.tensor(x)?, open.tensor(weight)?, open.optional(bias)?);
        let options = options([stride], [padding], [dilation])?;
        open.session.conv1d(x, weight, bias, options.groups(number::count("groups", groups)?))
    })
}

/// tnn_conv1d along two axes: x [.., channels, height, width] and
/// weight [filters, channels / groups, rows, columns] give
/// [.., filters, positions down, positions across].
#[unsafe(no_mangle)]
pub extern "C" fn tnn_conv2d(
    s: *mut tnn_session,
    x: *mut tnn_tensor,
    weight: *mut tnn_tensor,
    bias: *mut tnn_tensor,
    stride_h: c_int,
    stride_w: c_int,
    padding_h: c_int,
    padding_w: c_int,
    dilation_h: c_int,
    dilation_w: c_int,
    groups: c_int,
) -> *mut tnn_tensor {
    build(s, |open| {
        let (x, weight, bias) = (open.tensor(x)?, open.tensor(weight)?, open.optional(bias)?);
        let options =
            options([stride_h, stride_w], [padding_h, padding_w], [dilation_h, dilation_w])?;
        open.session.conv2d(x, weight, bias, options.groups(number::count("groups", groups)?))
    })
}

/// Every window of x [.., channels, height, width] as a column, as PyTorch's unfold has it:
/// [.., channels * kernel_h * kernel_w, positions].
#[unsafe(no_mangle)]
pub extern "C" fn tnn_im2col_nd(
    s: *mut tnn_session,
    x: *mut tnn_tensor,
    kernel_h: c_int,
    kernel_w: c_int,
    stride_h: c_int,
    stride_w: c_int,
    padding_h: c_int,
    padding_w: c_int,
    dilation_h: c_int,
    dilation_w: c_int,
) -> *mut tnn_tensor {
    build(s, |open| {
        let (x, kernel) = (open.tensor(x)?, counts("the kernel's size", [kernel_h, kernel_w])?);
        let options =
            options([stride_h, stride_w], [padding_h, padding_w], [dilation_h, dilation_w])?;
        open.session.im2col(x, kernel, options)
    })
}
