//! Elementwise ops that fuse into one step. At a kink, their gradients are PyTorch's.

use super::{check_bool, with};
use crate::error::{Result, ensure};
use crate::graph::{Binary, Op};
use crate::session::{Session, Tensor};

pub fn square(s: &mut Session, x: Tensor) -> Result<Tensor> {
    s.mul(x, x)
}

pub fn clamp(
    s: &mut Session,
    x: Tensor,
    min: Option<Tensor>,
    max: Option<Tensor>,
) -> Result<Tensor> {
    ensure!(min.or(max).is_some(), Argument, "there is no bound; give min, max or both");
    let sides = [(min, Binary::Le, Binary::Maximum), (max, Binary::Ge, Binary::Minimum)];
    sides.into_iter().try_fold(x, |x, (bound, reaches, limit)| {
        let Some(bound) = bound else { return Ok(x) };
        // At the bound `x` gets no gradient, as in PyTorch when the bound is a number.
        let (reached, limited) =
            (s.apply(Op::Binary(reaches), [x, bound])?, s.apply(Op::Binary(limit), [x, bound])?);
        s.select(reached, bound, limited)
    })
}

pub fn masked_fill(s: &mut Session, x: Tensor, mask: Tensor, value: Tensor) -> Result<Tensor> {
    check_bool(s, mask).and_then(|()| s.select(mask, value, x))
}

pub fn leaky_relu(s: &mut Session, x: Tensor, negative_slope: f32) -> Result<Tensor> {
    let (above, leaked) = (with(s, Binary::Gt, x, 0.0)?, s.scale(x, negative_slope)?);
    s.select(above, x, leaked)
}

pub fn elu(s: &mut Session, x: Tensor, alpha: f32) -> Result<Tensor> {
    let (above, zero) = (with(s, Binary::Gt, x, 0.0)?, s.scalar(0.0)?);
    // A power that overflowed would put NaN in the gradient, even where it is not chosen.
    let curve = s.select(above, zero, x).and_then(|below| s.expm1(below))?;
    s.scale(curve, alpha).and_then(|curve| s.select(above, x, curve))
}

pub fn soft_cap(s: &mut Session, x: Tensor, cap: f32) -> Result<Tensor> {
    ensure!(cap.is_normal(), Argument, "the cap is {cap}; give a finite number other than 0");
    let unit = s.scale(x, cap.recip()).and_then(|x| s.tanh(x))?;
    s.scale(unit, cap)
}

pub fn lerp(s: &mut Session, x: Tensor, other: Tensor, weight: Tensor) -> Result<Tensor> {
    // Starting from the nearer end makes both ends exact.
    let (is_near, beyond) = (with(s, Binary::Lt, weight, 0.5)?, with(s, Binary::Sub, weight, 1.0)?);
    let (start, share) = (s.select(is_near, x, other)?, s.select(is_near, weight, beyond)?);
    s.sub(other, x).and_then(|span| s.mul(share, span)).and_then(|step| s.add(start, step))
}

pub fn floor_divide(s: &mut Session, a: Tensor, b: Tensor) -> Result<Tensor> {
    s.apply(Op::Divmod { remainder: false }, [a, b])
}

pub fn remainder(s: &mut Session, a: Tensor, b: Tensor) -> Result<Tensor> {
    s.apply(Op::Divmod { remainder: true }, [a, b])
}
