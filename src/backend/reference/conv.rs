//! Ops that slide a window over an image, by their definitions.

use super::elementwise::exceeds;
use super::reduce::{greatest, sum};
use super::{Operand, Output};
use crate::error::Result;
use crate::graph::{Pooling, Sliding};

/// The windows over the planes that the last axes of `x` form. Each pair is height, then width.
struct Windows<'a> {
    x: &'a Operand<'a>,
    image: [usize; 2],
    kernel: [usize; 2],
    stride: [usize; 2],
    padding: [usize; 2],
    dilation: [usize; 2],
}

impl<'a> Windows<'a> {
    fn new(x: &'a Operand, spatial: u8, kernel: [usize; 2], sliding: Sliding) -> Self {
        let [stride, padding, dilation] =
            [sliding.stride, sliding.padding, sliding.dilation].map(widened);
        Self { x, image: plane_of(x, spatial), kernel, stride, padding, dilation }
    }

    /// How many windows fit along an axis.
    fn positions(&self, axis: usize) -> usize {
        let extent = (self.kernel[axis] - 1) * self.dilation[axis] + 1;
        (self.image[axis] + 2 * self.padding[axis] - extent) / self.stride[axis] + 1
    }

    fn count(&self) -> usize {
        self.positions(0) * self.positions(1)
    }

    fn taps(&self) -> usize {
        self.kernel[0] * self.kernel[1]
    }

    /// Where a window starts in the padded image.
    fn corner(&self, window: usize) -> [usize; 2] {
        let across = self.positions(1);
        [window / across * self.stride[0], window % across * self.stride[1]]
    }

    fn index(&self, plane: usize, row: usize, column: usize) -> usize {
        (plane * self.image[0] + row) * self.image[1] + column
    }

    /// Where in `x` the values in one window of each plane from `first` on are, by depth.
    fn sources(&self, first: usize, window: usize) -> impl Fn(usize) -> Option<usize> {
        let corner = self.corner(window);
        move |depth| {
            let tap = [depth % self.taps() / self.kernel[1], depth % self.kernel[1]];
            let inside = |axis: usize| {
                let padded = corner[axis] + tap[axis] * self.dilation[axis];
                padded.checked_sub(self.padding[axis]).filter(|&at| at < self.image[axis])
            };
            Some(self.index(first + depth / self.taps(), inside(0)?, inside(1)?))
        }
    }

    /// Those values. Padding is zeros.
    fn column(&self, first: usize, window: usize) -> impl Fn(usize) -> f64 {
        let sources = self.sources(first, window);
        move |depth| sources(depth).map_or(0.0, |index| self.x.at(index))
    }

    /// Where the values of an undilated window are that are not padding. Windows are counted
    /// through all the planes.
    fn covered(&self, window: usize) -> impl Iterator<Item = usize> {
        let (plane, corner) = (window / self.count(), self.corner(window % self.count()));
        let [rows, columns] = [0, 1].map(|axis| {
            let clip = |at: usize| at.saturating_sub(self.padding[axis]).min(self.image[axis]);
            clip(corner[axis])..clip(corner[axis] + self.kernel[axis])
        });
        rows.flat_map(move |row| columns.clone().map(move |column| self.index(plane, row, column)))
    }
}

pub fn im2col(x: &Operand, kernel: [u32; 2], sliding: Sliding, out: &mut Output) -> Result<()> {
    let windows = Windows::new(x, 2, widened(kernel), sliding);
    out.fill(|index| windows.column(0, index % windows.count())(index / windows.count()))
}

pub fn col2im(
    base: &Operand,
    columns: &Operand,
    kernel: [u32; 2],
    sliding: Sliding,
    out: &mut Output,
) -> Result<()> {
    let windows = Windows::new(base, 2, widened(kernel), sliding);
    out.fill(|index| base.at(index))?;
    (0..columns.shape().elements()).try_for_each(|index| {
        let source = windows.sources(0, index % windows.count())(index / windows.count());
        source.map_or(Ok(()), |source| out.add(source, columns.at(index)))
    })
}

pub fn conv(
    operands: &[Operand],
    spatial: u8,
    sliding: Sliding,
    groups: u32,
    out: &mut Output,
) -> Result<()> {
    let (x, weight, bias) = (&operands[0], &operands[1], operands.get(2));
    let windows = Windows::new(x, spatial, plane_of(weight, spatial), sliding);
    let (filters, channels) = (weight.shape()[0], weight.shape()[1]);
    let (depth, group_filters) = (channels * windows.taps(), filters / groups as usize);
    out.fill(|index| {
        // Planes of the result, and so groups, are counted through the whole batch.
        let (plane, window) = (index / windows.count(), index % windows.count());
        let (filter, group) = (plane % filters, plane / group_filters);
        let column = windows.column(group * channels, window);
        let products = (0..depth).map(|at| column(at) * weight.at(filter * depth + at));
        sum(products) + bias.map_or(0.0, |bias| bias.at(filter))
    })
}

pub fn pool(
    op: Pooling,
    x: &Operand,
    kernel: [u32; 2],
    sliding: Sliding,
    out: &mut Output,
) -> Result<()> {
    let windows = Windows::new(x, 2, widened(kernel), sliding);
    out.fill(|index| {
        let values = windows.covered(index).map(|at| x.at(at));
        match op {
            Pooling::Max => greatest(values),
            Pooling::Average => sum(values) / windows.taps() as f64,
        }
    })
}

pub fn pool_backward(
    op: Pooling,
    x: &Operand,
    gradient: &Operand,
    kernel: [u32; 2],
    sliding: Sliding,
    out: &mut Output,
) -> Result<()> {
    let windows = Windows::new(x, 2, widened(kernel), sliding);
    out.fill(|_| 0.0)?;
    (0..gradient.shape().elements()).try_for_each(|window| {
        let (mut covered, g) = (windows.covered(window), gradient.at(window));
        let better = |best, next| if exceeds(x.at(next), x.at(best)) { next } else { best };
        match op {
            Pooling::Max => covered.reduce(better).map_or(Ok(()), |best| out.add(best, g)),
            Pooling::Average => covered.try_for_each(|at| out.add(at, g / windows.taps() as f64)),
        }
    })
}

/// The height and the width of `x`. Along one axis, the height is 1.
fn plane_of(x: &Operand, spatial: u8) -> [usize; 2] {
    let height = if spatial == 1 { 1 } else { x.shape().length_from_end(1) };
    [height, x.shape().length_from_end(0)]
}

fn widened(pair: [u32; 2]) -> [usize; 2] {
    pair.map(|length| length as usize)
}
