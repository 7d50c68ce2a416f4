//! Ops that slide a window over an image.

use super::chain;
use super::linalg::Epilogue;
use crate::backend::gpu::script::{Argument, Arguments, Grid, Module, Script};
use crate::backend::gpu::tensor::Tensor;
use crate::error::Result;
use crate::graph::{Binary, Op, Pooling, Sliding};
use crate::tensor::{DType, Shape};

const CONV: Module = Module::named("conv");

/// Each pair is height, then width.
struct Windows {
    image: [usize; 2],
    kernel: [usize; 2],
    sliding: Sliding,
}

impl Windows {
    fn over(x: &Tensor, kernel: [u32; 2], sliding: Sliding) -> Self {
        Self { image: plane_of(x, 2), kernel: kernel.map(|length| length as usize), sliding }
    }
}

impl Argument for Windows {
    fn put(&self, to: &mut Arguments) {
        let Sliding { stride, padding, dilation } = self.sliding;
        for axis in 0..2 {
            let [stride, padding, dilation] =
                [stride, padding, dilation].map(|of| of[axis] as usize);
            let (image, kernel) = (self.image[axis], self.kernel[axis]);
            let positions = (image + 2 * padding - (kernel - 1) * dilation - 1) / stride + 1;
            to.all(&[&image, &kernel, &stride, &padding, &dilation, &positions]);
        }
    }
}

/// Along one axis, the height is 1.
fn plane_of(x: &Tensor, spatial: u8) -> [usize; 2] {
    [if spatial == 1 { 1 } else { x.shape().length_from_end(1) }, x.shape().length_from_end(0)]
}

pub fn im2col(
    s: &mut Script,
    x: &Tensor,
    kernel: [u32; 2],
    by: Sliding,
    to: &Tensor,
) -> Result<()> {
    unfold(s, x, &Windows::over(x, kernel, by), to)
}

fn unfold(s: &mut Script, x: &Tensor, windows: &Windows, to: &Tensor) -> Result<()> {
    s.launch((CONV, c"im2col"), Grid::threads(to.count()), &[&x.at, &to.at, &to.count(), windows])
}

pub fn col2im(
    s: &mut Script,
    x: &[Tensor],
    kernel: [u32; 2],
    by: Sliding,
    to: &Tensor,
) -> Result<()> {
    let (windows, count) = (Windows::over(to, kernel, by), to.count());
    let kernel = (CONV, c"col2im");
    s.launch(kernel, Grid::threads(count), &[&x[0].at, &x[1].at, &to.at, &count, &windows])
}

/// Each group's filters, times the columns of its channels.
pub fn conv(
    s: &mut Script,
    x: &[Tensor],
    spatial: u8,
    sliding: Sliding,
    groups: u32,
    to: &Tensor,
) -> Result<()> {
    let (image, weight, groups) = (&x[0], &x[1], groups as usize);
    let (filters, depth) = (weight.shape()[0], weight.shape()[1..].iter().product());
    let positions: usize = plane_of(to, spatial).iter().product();
    let images = to.count() / (filters * positions);

    let columns = s.temporary(DType::F32, &[images * groups, depth, positions])?;
    let (plane, kernel) = (plane_of(image, spatial), plane_of(weight, spatial));
    unfold(s, image, &Windows { image: plane, kernel, sliding }, &columns)?;
    let weights = Tensor::dense(weight.at, weight.dtype(), &[filters, depth])?;
    let weights = weights.broadcast_to(&Shape::new(&[images, filters, depth])?);
    let sizes = [images * groups, filters / groups, positions, depth];
    s.lowering.product(s, [&weights, &columns.transposed()?], sizes, &Epilogue::plain(to.at))?;

    let Some(bias) = x.get(2) else { return Ok(()) };
    let all = Tensor::dense(to.at, DType::F32, &[images, filters, positions])?;
    let bias = Tensor::dense(bias.at, DType::F32, &[filters, 1])?;
    chain::one(s, Op::Binary(Binary::Add), &[all, bias], &all)
}

/// With a second operand, it is the gradient.
pub fn pool(
    s: &mut Script,
    op: Pooling,
    x: &[Tensor],
    kernel: [u32; 2],
    sliding: Sliding,
    to: &Tensor,
) -> Result<()> {
    let (windows, greatest) = (&Windows::over(&x[0], kernel, sliding), &(op == Pooling::Max));
    let (grid, count) = (Grid::threads(to.count()), &to.count());
    match x.get(1) {
        None => s.launch((CONV, c"pool"), grid, &[&x[0].at, &to.at, count, greatest, windows]),
        Some(gradient) => {
            let kernel = (CONV, c"pool_backward");
            s.launch(kernel, grid, &[&x[0].at, &gradient.at, &to.at, count, greatest, windows])
        }
    }
}
