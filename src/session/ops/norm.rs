//! Ops that normalise rows.

use crate::error::Result;
use crate::graph::{Norm, Op, Real};
use crate::session::{Session, Tensor};
use crate::tensor::DType;

/// What happens to the scores of [`Session::softmax_with`] first: `x * scale + mask`.
#[derive(Debug, Clone, Copy)]
pub struct SoftmaxOptions {
    scale: f32,
    mask: Option<Tensor>,
    log: bool,
}

impl Default for SoftmaxOptions {
    fn default() -> Self {
        Self { scale: 1.0, mask: None, log: false }
    }
}

impl SoftmaxOptions {
    /// Sets the factor, which is 1 by default.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale, ..self }
    }

    /// Sets a mask that broadcasts to the scores, with rows as long as theirs. A float mask is
    /// added; an int32 one hides the places where it is 0. A place that is hidden, or has minus
    /// infinity added, counts for nothing even if its score is NaN.
    pub fn mask(self, mask: impl Into<Option<Tensor>>) -> Self {
        Self { mask: mask.into(), ..self }
    }

    /// Asks for the logarithm of the softmax.
    pub fn log(self, log: bool) -> Self {
        Self { log, ..self }
    }
}

impl Session {
    /// `e^x` over its sum along `axis`. Where all are minus infinity, the result is zeros.
    pub fn softmax(&mut self, x: Tensor, axis: isize) -> Result<Tensor> {
        self.softmax_along(x, axis, SoftmaxOptions::default())
    }

    /// The logarithm of [`softmax`](Self::softmax), without its underflow.
    pub fn log_softmax(&mut self, x: Tensor, axis: isize) -> Result<Tensor> {
        self.softmax_along(x, axis, SoftmaxOptions::default().log(true))
    }

    /// [`softmax`](Self::softmax) along the last axis, with a scale and a mask.
    pub fn softmax_with(&mut self, x: Tensor, options: SoftmaxOptions) -> Result<Tensor> {
        let op = Op::Softmax { scale: Real::new(options.scale), log: options.log };
        let mask = self.additive(options.mask)?;
        self.apply(op, [x].into_iter().chain(mask))
    }

    /// `(x - mean) / sqrt(variance + eps) * weight + bias`, along the last axis.
    pub fn layer_norm(
        &mut self,
        x: Tensor,
        weight: impl Into<Option<Tensor>>,
        bias: impl Into<Option<Tensor>>,
        eps: f32,
    ) -> Result<Tensor> {
        self.norm(true, x, [weight.into(), bias.into()], eps)
    }

    /// `x / sqrt(mean(x^2) + eps) * weight`, along the last axis.
    pub fn rms_norm(
        &mut self,
        x: Tensor,
        weight: impl Into<Option<Tensor>>,
        eps: f32,
    ) -> Result<Tensor> {
        self.norm(false, x, [weight.into(), None], eps)
    }

    fn softmax_along(&mut self, x: Tensor, axis: isize, options: SoftmaxOptions) -> Result<Tensor> {
        if axis == -1 {
            return self.softmax_with(x, options);
        }
        let turned = self.transpose(x, axis, -1).map_err(|error| error.within("softmax"))?;
        self.softmax_with(turned, options).and_then(|y| self.transpose(y, axis, -1))
    }

    /// A mask as something to add to scores.
    pub(super) fn additive(&mut self, mask: Option<Tensor>) -> Result<Option<Tensor>> {
        match mask {
            Some(mask) if self.dtype(mask)? == DType::I32 => {
                let (shown, hidden) = (self.scalar(0.0)?, self.scalar(f32::NEG_INFINITY)?);
                self.select(mask, shown, hidden).map(Some)
            }
            _ => Ok(mask),
        }
    }

    fn norm(
        &mut self,
        centred: bool,
        x: Tensor,
        factors: [Option<Tensor>; 2],
        eps: f32,
    ) -> Result<Tensor> {
        let [weight, bias] = factors.map(|factor| factor.is_some());
        let op = Op::Norm(Norm { centred, eps: Real::new(eps), weight, bias });
        self.apply(op, [x].into_iter().chain(factors.into_iter().flatten()))
    }
}
