//! Ways of telling attention about positions that are tables of constants: YaRN and ALiBi.

use std::f64::consts::TAU;

use crate::error::{Result, ensure};
use crate::session::{Session, Tensor};

/// YaRN (Peng et al., 2023), which stretches a rotary embedding over a longer context. Pairs that
/// rotate often within the original context keep their frequency, those that rotate seldom are
/// interpolated, and a ramp joins the two.
#[derive(Debug, Clone, Copy)]
pub struct Yarn {
    factor: f64,
    context: f64,
    betas: [f64; 2],
    extrapolation: f64,
}

impl Yarn {
    /// For a context that is `factor` times the `original_context` of the model's training.
    pub fn new(factor: f64, original_context: usize) -> Self {
        Self { factor, context: original_context as f64, betas: [32.0, 1.0], extrapolation: 1.0 }
    }

    /// Sets the revolutions at which the ramp starts and ends, which are 32 and 1 by default.
    pub fn betas(self, fast: f64, slow: f64) -> Self {
        Self { betas: [fast, slow], ..self }
    }

    /// Sets how much of their frequency the fast pairs keep, which is 1 by default.
    pub fn extrapolation(self, extrapolation: f64) -> Self {
        Self { extrapolation, ..self }
    }

    /// What the rotated values are to be multiplied by.
    pub fn attention_factor(&self) -> f64 {
        1.0 + 0.1 * self.factor.ln()
    }

    /// What the frequency of `pair` is divided by, in a rope of `dims` and `base`.
    pub fn divisor(&self, pair: usize, dims: f64, base: f64) -> f64 {
        let pair_with =
            |revolutions: f64| dims * (self.context / (revolutions * TAU)).ln() / (2.0 * base.ln());
        let [fast, slow] = self.betas.map(pair_with);
        let (first, last) = (fast.floor().max(0.0), slow.ceil().min(dims - 1.0));
        let ramp = ((pair as f64 - first) / (last - first).max(1e-3)).clamp(0.0, 1.0);
        let kept = (1.0 - ramp) * self.extrapolation;
        1.0 / ((1.0 - kept) / self.factor + kept)
    }
}

pub fn yarn_factors(s: &mut Session, yarn: Yarn, dims: usize, base: f64) -> Result<Tensor> {
    let Yarn { factor, betas: [fast, slow], .. } = yarn;
    ensure!(
        [factor, base].iter().all(|x| x.is_finite() && *x > 0.0) && fast >= 0.0 && slow >= 0.0,
        Argument,
        "yarn_factors: the factor is {factor}, the base {base} and the betas {fast} and {slow}; \
         give finite numbers above 0"
    );
    s.constants(dims / 2, |pair| yarn.divisor(pair, dims as f64, base))
}

pub fn alibi_slopes(s: &mut Session, heads: usize, max_bias: f64) -> Result<Tensor> {
    ensure!(max_bias.is_finite(), Argument, "max_bias is {max_bias}; give a finite number");
    // They fall geometrically over a power of two of heads, and the rest lie between those.
    let slopes = s.constants(heads, |head| {
        let first = 1usize << heads.ilog2();
        let steps = if head < first { (head + 1) as f64 } else { (head - first) as f64 + 0.5 };
        (-max_bias * steps / first as f64).exp2()
    })?;
    s.reshape(slopes, &[heads as isize, 1, 1])
}
