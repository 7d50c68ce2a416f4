//! Rotary embeddings, with YaRN's scaling as a factor for each pair.

use std::f64::consts::TAU;
use std::ffi::c_int;

use super::{optional, table};
use crate::capi::graph::build;
use crate::capi::table::Open;
use crate::capi::toy::axes::{reshaped, with_rank};
use crate::capi::{number, tnn_session, tnn_tensor};
use crate::error::{Result, ensure, error};
use crate::graph::Pairing;
use crate::session::{RopeOptions, Tensor};

const ADJACENT: c_int = 0;
const NEOX: c_int = 2;

struct Rope {
    n_dims: c_int,
    mode: c_int,
    n_ctx_orig: c_int,
    freq_base: f64,
    freq_scale: f64,
    ext_factor: f64,
    attn_factor: f64,
    betas: [f64; 2],
}

impl Rope {
    /// `direction` is 1, or -1 to rotate back.
    fn rotate(
        &self,
        open: &mut Open,
        [x, pos, factors]: [*mut tnn_tensor; 3],
        direction: f64,
    ) -> Result<Tensor> {
        let pairing = match self.mode {
            ADJACENT => Pairing::Adjacent,
            NEOX => Pairing::Halves,
            mode => {
                return Err(error!(Argument, "rope: mode {mode} is not supported; give 0 or 2"));
            }
        };
        let (x, mut pos, mut factors) =
            (open.tensor(x)?, open.tensor(pos)?, optional(open, factors)?);
        let (dims, s) = (number::count("n_dims", self.n_dims)?, &mut *open.session);
        let (shape, positions) = (s.shape(x)?, s.shape(pos)?.elements());
        let size = shape.length_from_end(0);
        ensure!(dims <= size, Shape, "rope: n_dims is {dims}, but a row has only {size} values");
        // Positions run along ne2. A lone one serves every row.
        pos = match shape.len() {
            ..2 => with_rank(s, pos, 0),
            2 => with_rank(s, pos, 1),
            _ => reshaped(s, pos, &[positions, 1]),
        }?;
        factors = factors.map(|factors| with_rank(s, factors, 1)).transpose()?;

        let (mut scale, mut magnitude) = (self.freq_scale, self.attn_factor);
        if self.ext_factor != 0.0 {
            let yarn = table(open, (0..dims / 2).map(|pair| self.yarn_factor(pair)))?;
            factors = Some(factors.map_or(Ok(yarn), |own| open.session.mul(own, yarn))?);
            (scale, magnitude) = (1.0, magnitude * (1.0 - 0.1 * self.freq_scale.ln()));
        }
        let options = RopeOptions::default().pairing(pairing).dims(dims).factors(factors);
        let options = options.base(self.freq_base as f32).scale((scale * direction) as f32);
        let rotated = open.session.rope(x, pos, options)?;
        if magnitude == 1.0 {
            return Ok(rotated);
        }
        let gains = table(open, (0..size).map(|place| if place < dims { magnitude } else { 1.0 }))?;
        open.session.mul(rotated, gains)
    }

    /// What the frequency of a pair is divided by. Pairs that rotate often within the original
    /// context keep theirs, those that rotate seldom are scaled, and a ramp joins the two.
    fn yarn_factor(&self, pair: usize) -> f64 {
        let (dims, context) = (f64::from(self.n_dims), f64::from(self.n_ctx_orig));
        let pair_with = |revolutions: f64| {
            dims * (context / (revolutions * TAU)).ln() / (2.0 * self.freq_base.ln())
        };
        let [fast, slow] = self.betas.map(pair_with);
        let (first, last) = (fast.floor().max(0.0), slow.ceil().min(dims - 1.0));
        let ramp = ((pair as f64 - first) / (last - first).max(1e-3)).clamp(0.0, 1.0);
        let kept = (1.0 - ramp) * self.ext_factor;
        1.0 / (self.freq_scale * (1.0 - kept) + kept)
    }
}

/// Turns values i and i + n_dims / 2 of each row by pos * freq_scale * freq_base^(-2i / n_dims) /
/// freq_factors[i]. The int32 `pos` has one position for each place along ne2. For a plain
/// rotation, the arguments after freq_base are 1, 0, 1, 32, 1 and NULL.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_rope_ext(
    s: *mut tnn_session,
    a: *mut tnn_tensor,
    pos: *mut tnn_tensor,
    n_dims: c_int,
    freq_base: f64,
    freq_scale: f64,
    ext_factor: f64,
    attn_factor: f64,
    beta_fast: f64,
    beta_slow: f64,
    freq_factors: *mut tnn_tensor,
) -> *mut tnn_tensor {
    let rope = Rope {
        n_dims,
        mode: NEOX,
        n_ctx_orig: 0,
        freq_base,
        freq_scale,
        ext_factor,
        attn_factor,
        betas: [beta_fast, beta_slow],
    };
    build(s, |open| rope.rotate(open, [a, pos, freq_factors], 1.0))
}

/// The same, with the context that YaRN stretches. Mode 0 pairs neighbours, and mode 2 halves.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_rope_ext_yarn(
    s: *mut tnn_session,
    a: *mut tnn_tensor,
    pos: *mut tnn_tensor,
    n_dims: c_int,
    mode: c_int,
    n_ctx_orig: c_int,
    freq_base: f64,
    freq_scale: f64,
    ext_factor: f64,
    attn_factor: f64,
    beta_fast: f64,
    beta_slow: f64,
    freq_factors: *mut tnn_tensor,
) -> *mut tnn_tensor {
    let rope = Rope {
        n_dims,
        mode,
        n_ctx_orig,
        freq_base,
        freq_scale,
        ext_factor,
        attn_factor,
        betas: [beta_fast, beta_slow],
    };
    build(s, |open| rope.rotate(open, [a, pos, freq_factors], 1.0))
}

/// The gradient of the first operand of tnn_rope_ext, from that of its result.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_rope_ext_back(
    s: *mut tnn_session,
    dy: *mut tnn_tensor,
    pos: *mut tnn_tensor,
    n_dims: c_int,
    freq_base: f64,
    freq_scale: f64,
    ext_factor: f64,
    attn_factor: f64,
    beta_fast: f64,
    beta_slow: f64,
    freq_factors: *mut tnn_tensor,
) -> *mut tnn_tensor {
    let rope = Rope {
        n_dims,
        mode: NEOX,
        n_ctx_orig: 0,
        freq_base,
        freq_scale,
        ext_factor,
        attn_factor,
        betas: [beta_fast, beta_slow],
    };
    build(s, |open| rope.rotate(open, [dy, pos, freq_factors], -1.0))
}
