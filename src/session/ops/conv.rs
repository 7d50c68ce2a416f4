//! Ops that slide a window over an image. Layouts and results are PyTorch's.

use crate::error::{Result, error};
use crate::graph::{Op, Pooling, Sliding};
use crate::session::{Session, Tensor};

/// How a kernel moves along `N` axes.
#[derive(Debug, Clone, Copy)]
pub struct ConvOptions<const N: usize> {
    stride: [usize; N],
    padding: [usize; N],
    dilation: [usize; N],
    groups: usize,
}

impl<const N: usize> Default for ConvOptions<N> {
    fn default() -> Self {
        Self { stride: [1; N], padding: [0; N], dilation: [1; N], groups: 1 }
    }
}

impl<const N: usize> ConvOptions<N> {
    /// Sets the distance from one window to the next, which is 1 by default.
    pub fn stride(self, stride: [usize; N]) -> Self {
        Self { stride, ..self }
    }

    /// Adds zeros on both sides.
    pub fn padding(self, padding: [usize; N]) -> Self {
        Self { padding, ..self }
    }

    /// Sets the distance between the values in a window, which is 1 by default.
    pub fn dilation(self, dilation: [usize; N]) -> Self {
        Self { dilation, ..self }
    }

    /// Splits the channels into groups, each with its own share of the filters.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    fn sliding(&self) -> Result<Sliding> {
        Ok(Sliding {
            stride: plane("stride", self.stride, 1)?,
            padding: plane("padding", self.padding, 0)?,
            dilation: plane("dilation", self.dilation, 1)?,
        })
    }
}

fn to_u32(name: &str, value: usize) -> Result<u32> {
    value.try_into().map_err(|_| error!(Argument, "{name} {value} is too large; stay below 2^32"))
}

/// A setting for height and width. Along one axis, the height gets the `neutral` value.
fn plane<const N: usize>(name: &str, values: [usize; N], neutral: u32) -> Result<[u32; 2]> {
    let height = if N == 1 { neutral } else { to_u32(name, values[0])? };
    Ok([height, to_u32(name, values[N - 1])?])
}

type Pair = [usize; 2];

pub fn max_pool2d(s: &mut Session, x: Tensor, size: Pair, by: Pair, pad: Pair) -> Result<Tensor> {
    s.apply(pool(Pooling::Max, size, by, pad)?, [x])
}

pub fn avg_pool2d(s: &mut Session, x: Tensor, size: Pair, by: Pair, pad: Pair) -> Result<Tensor> {
    s.apply(pool(Pooling::Average, size, by, pad)?, [x])
}

fn pool(op: Pooling, kernel: Pair, stride: Pair, padding: Pair) -> Result<Op> {
    let options = ConvOptions::default().stride(stride).padding(padding);
    Ok(Op::Pool(op, plane("kernel", kernel, 1)?, options.sliding()?))
}

pub fn im2col(s: &mut Session, x: Tensor, kernel: Pair, options: ConvOptions<2>) -> Result<Tensor> {
    s.apply(Op::Im2col(plane("kernel", kernel, 1)?, options.sliding()?), [x])
}

// The options say how many axes there are.
pub use self::{conv as conv1d, conv as conv2d};

pub fn conv<const N: usize>(
    s: &mut Session,
    x: Tensor,
    weight: Tensor,
    bias: impl Into<Option<Tensor>>,
    options: ConvOptions<N>,
) -> Result<Tensor> {
    let (sliding, groups) = (options.sliding()?, to_u32("groups", options.groups)?);
    let op = Op::Conv { spatial: N as u8, sliding, groups };
    s.apply(op, [x, weight].into_iter().chain(bias.into()))
}
