//! Ops that normalise rows.

use crate::error::{Result, ensure};
use crate::graph::{Norm, Op, Real};
use crate::session::{Session, Tensor};

/// What happens to the scores of [`Session::softmax_with`] first: `x * scale + bias`, and the mask.
#[derive(Debug, Clone, Copy)]
pub struct SoftmaxOptions<T = Tensor> {
    axis: isize,
    pub(super) scale: Option<f32>,
    mask: Option<T>,
    bias: Option<T>,
    log: bool,
}

impl<T> Default for SoftmaxOptions<T> {
    fn default() -> Self {
        Self { axis: -1, scale: None, mask: None, bias: None, log: false }
    }
}

impl<T> SoftmaxOptions<T> {
    /// Sets the axis, which is the last by default.
    pub fn axis(self, axis: isize) -> Self {
        Self { axis, ..self }
    }

    /// Sets the factor, which by default is 1, or in [`Session::capped_attention`] one over the
    /// root of the head's size.
    pub fn scale(self, scale: impl Into<Option<f32>>) -> Self {
        Self { scale: scale.into(), ..self }
    }

    /// Sets a mask that broadcasts to the scores, and hides those where it is false or, as int32,
    /// 0. A float mask is added, as a [`bias`](Self::bias) is. A position that is hidden, or has minus
    /// infinity added, counts for nothing even if its score is NaN.
    pub fn mask(self, mask: impl Into<Option<T>>) -> Self {
        Self { mask: mask.into(), ..self }
    }

    /// Sets floats that broadcast to the scores, and are added to them.
    pub fn bias(self, bias: impl Into<Option<T>>) -> Self {
        Self { bias: bias.into(), ..self }
    }

    /// Asks for the logarithm of the softmax.
    pub fn log(self, log: bool) -> Self {
        Self { log, ..self }
    }

    pub(crate) fn try_map(self, tensor: impl Fn(T) -> Result<Tensor>) -> Result<SoftmaxOptions> {
        let Self { axis, scale, mask, bias, log } = self;
        let [mask, bias] = [mask, bias].map(|x| x.map(&tensor).transpose());
        Ok(SoftmaxOptions { axis, scale, mask: mask?, bias: bias?, log })
    }
}

pub fn softmax(s: &mut Session, x: Tensor, axis: isize) -> Result<Tensor> {
    s.softmax_with(x, SoftmaxOptions::default().axis(axis))
}

pub fn log_softmax(s: &mut Session, x: Tensor, axis: isize) -> Result<Tensor> {
    s.softmax_with(x, SoftmaxOptions::default().axis(axis).log(true))
}

pub fn layer_norm(
    s: &mut Session,
    x: Tensor,
    weight: Option<Tensor>,
    bias: Option<Tensor>,
    eps: f32,
) -> Result<Tensor> {
    normed(s, true, x, [weight, bias], eps)
}

pub fn rms_norm(s: &mut Session, x: Tensor, weight: Option<Tensor>, eps: f32) -> Result<Tensor> {
    normed(s, false, x, [weight, None], eps)
}

pub fn softmax_with(s: &mut Session, x: Tensor, options: SoftmaxOptions) -> Result<Tensor> {
    let SoftmaxOptions { axis, scale, mask, bias, log } = options;
    let op = Op::Softmax { scale: Real::new(scale.unwrap_or(1.0)), log };
    let added = additive(s, mask, bias)?;
    if axis == -1 {
        return s.apply(op, [x].into_iter().chain(added));
    }
    // The kernels work along the last axis, so what is added has to move with the scores.
    let moved = s.transpose(x, axis, -1).map_err(|error| error.within("softmax"))?;
    let added = added.map(|added| {
        let full = s.spread_zeros(x).and_then(|zeros| s.add(added, zeros))?;
        s.shaped_like(full, x).and_then(|full| s.transpose(full, axis, -1))
    });
    let added = added.transpose().map_err(|error| error.within("softmax"))?;
    let y = s.apply(op, [moved].into_iter().chain(added))?;
    s.transpose(y, axis, -1)
}

/// A mask and a bias as one thing to add to scores.
pub fn additive(
    s: &mut Session,
    mask: Option<Tensor>,
    bias: Option<Tensor>,
) -> Result<Option<Tensor>> {
    if let Some(bias) = bias {
        let (dtype, label) = (s.dtype(bias)?, s.graph[s.node(bias)?].label());
        ensure!(
            dtype.is_float(),
            DType,
            "the bias {label} holds {dtype}; give it as the mask, or cast it to float32"
        );
    }
    let Some(mask) = mask else { return Ok(bias) };
    if s.dtype(mask)?.is_float() {
        return bias.map_or(Ok(mask), |bias| s.add(mask, bias)).map(Some);
    }
    let shown = bias.map_or_else(|| s.scalar(0.0), Ok)?;
    let hidden = s.scalar(f32::NEG_INFINITY)?;
    s.select(mask, shown, hidden).map(Some)
}

fn normed(
    s: &mut Session,
    centred: bool,
    x: Tensor,
    factors: [Option<Tensor>; 2],
    eps: f32,
) -> Result<Tensor> {
    let [weight, bias] = factors.map(|factor| factor.is_some());
    let op = Op::Norm(Norm { centred, eps: Real::new(eps), weight, bias });
    s.apply(op, [x].into_iter().chain(factors.into_iter().flatten()))
}
