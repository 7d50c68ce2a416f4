//! The gradients of a convolution, which is a product of its filters with the image's windows.

use super::Writer;
use super::linalg::product;
use super::reduce::sum;
use crate::error::Result;
use crate::graph::{Axis, Binary, Fit, NodeId, Op, Sliding, View};
use crate::tensor::Shape;

pub fn conv(
    w: &mut Writer,
    (spatial, sliding, groups): (u8, Sliding, u32),
    operands: &[NodeId],
    dy: NodeId,
) -> Result<()> {
    let (x, weight, spatial) = (operands[0], operands[1], isize::from(spatial));
    let shape = w.graph[weight].ty()?.shape;
    let kernel = [if spatial == 1 { 1 } else { shape[2] }, shape[shape.len() - 1]];
    let kernel = kernel.map(|length| length.try_into().unwrap_or(u32::MAX));
    let grouped = [groups as isize, -1];

    // The kernel's size is part of the ops below, so a weight that is resized must be an error.
    let size = w.scalar(0.0).and_then(|zero| w.view(View::Broadcast(shape), zero))?;
    let weight_as_built = w.value(weight).and_then(|own| w.fit(Fit::Same, own, size))?;
    // [groups, filters, depth]
    let filters = w.regroup(weight_as_built, [1, -1], &[-1])?;
    let filters = w.regroup(filters, [0, 0], &grouped)?;
    // [batch, channels, height, width]
    let image = as_batch(w, x, spatial)?;
    let image = if spatial == 1 { w.regroup(image, [-1, -1], &[1, -1])? } else { image };
    // [batch, filters, positions], and then in groups.
    let flat = as_batch(w, dy, spatial).and_then(|dy| w.regroup(dy, [2, -1], &[-1]))?;
    let (whole, dy) = (dy, w.regroup(flat, [1, 1], &grouped)?);

    w.pass(x, |w| {
        // With a stride of 1 this is itself a convolution, which stores no columns. That builds
        // windows for each filter and copies the weight, so both must be small enough.
        let (shared, results) = (shape[1], w.graph[whole].ty()?.shape.elements());
        if let Some(sliding) = reversed(sliding, kernel)
            && shape[0] <= 2 * shared * groups as usize
            && (1..=results).contains(&shape.elements())
        {
            let back = mirrored(w, filters, &shape)?;
            return w.op(Op::Conv { spatial: spatial as u8, sliding, groups }, [whole, back]);
        }
        let columns = w.transposed(filters).and_then(|back| product(w, back, dy, false))?;
        let (columns, zeros) = (w.regroup(columns, [1, 2], &[-1])?, w.filled(0.0, image)?);
        w.op(Op::Col2im(kernel, sliding), [zeros, columns])
            .and_then(|dx| w.fit(Fit::Reshape, dx, x))
    })?;
    w.pass(weight, |w| {
        let dy_shape = w.graph[dy].ty()?.shape;
        let columns = w.op(Op::Im2col(kernel, sliding), [image])?;
        let mut pair = [dy, w.regroup(columns, [1, 1], &grouped)?];
        // A gradient for each image would be larger than its columns, so the product sums over the
        // batch itself, at the price of a copy. Either way is right after a resize.
        let [count, positions] = [1, 0].map(|back| dy_shape.length_from_end(back));
        if count > positions {
            for x in &mut pair {
                *x = permute(w, *x, [1, 2, 0, 3]).and_then(|x| w.regroup(x, [2, 3], &[-1]))?;
            }
        } else if count < shape[1..].iter().product() {
            // The right-hand operand is packed anew for each image, so that is the smaller one.
            let (each, model) = (product(w, pair[1], pair[0], true)?, w.transposed(filters)?);
            let all = w.fit(Fit::Sum, each, model).and_then(|all| w.transposed(all))?;
            return w.fit(Fit::Reshape, all, weight);
        }
        let each = product(w, pair[0], pair[1], true)?;
        w.fit(Fit::Sum, each, filters).and_then(|all| w.fit(Fit::Reshape, all, weight))
    })?;
    let Some(&bias) = operands.get(2) else { return Ok(()) };
    w.pass(bias, |w| sum(w, flat, &[0, 2]).and_then(|all| w.fit(Fit::Reshape, all, bias)))
}

/// How the mirrored kernel moves over the gradient to give that of the image, if it can.
fn reversed(sliding: Sliding, kernel: [u32; 2]) -> Option<Sliding> {
    let rest = |i: usize| {
        (kernel[i] - 1).checked_mul(sliding.dilation[i])?.checked_sub(sliding.padding[i])
    };
    (sliding.stride == [1, 1]).then_some(Sliding { padding: [rest(0)?, rest(1)?], ..sliding })
}

/// From the `[groups, filters, depth]` of a weight of this `shape`, the weight whose channels are
/// those filters, and whose kernels are back to front.
fn mirrored(w: &mut Writer, filters: NodeId, shape: &Shape) -> Result<NodeId> {
    let (taps, axis) = (shape[2..].iter().product(), Axis::new(0)?);
    let one = w.op(Op::Constant(1.into()), [])?;
    let ones = w.view(View::Broadcast(Shape::new(&[taps])?), one)?;
    let counts = w.op(Op::Scan { product: false, axis, reverse: true }, [ones])?;
    let backwards = w.binary(Binary::Sub, counts, one)?;

    // [taps, groups, channels, filters]
    let by_tap = w.regroup(filters, [2, 2], &[-1, taps as isize])?;
    let by_tap =
        permute(w, by_tap, [3, 0, 2, 1]).and_then(|x| w.op(Op::GetRows, [x, backwards]))?;
    let weight = permute(w, by_tap, [1, 2, 3, 0]).and_then(|x| w.regroup(x, [0, 1], &[-1]))?;
    w.regroup(weight, [2, 2], &Vec::from_iter(shape[2..].iter().map(|&length| length as isize)))
}

fn permute(w: &mut Writer, x: NodeId, order: [isize; 4]) -> Result<NodeId> {
    w.view(View::Permute(order.map(Axis::new).into_iter().collect::<Result<_>>()?), x)
}

/// With exactly one axis before the channels.
fn as_batch(w: &mut Writer, x: NodeId, spatial: isize) -> Result<NodeId> {
    match w.rank(x)? as isize - spatial - 1 {
        0 => w.regroup(x, [0, 0], &[1, -1]),
        leading => w.regroup(x, [0, leading - 1], &[-1]),
    }
}
