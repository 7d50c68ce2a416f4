//! Rotary embeddings, in ggml's terms.

use std::ffi::c_int;

use super::optional;
use crate::capi::graph::build;
use crate::capi::table::Open;
use crate::capi::toy::axes::{reshaped, with_rank};
use crate::capi::{number, tnn_session, tnn_tensor};
use crate::error::{Result, ensure, error};
use crate::graph::Pairing;
use crate::session::{RopeOptions, Tensor, Yarn};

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
            let (context, [fast, slow]) = (self.n_ctx_orig.max(0) as usize, self.betas);
            let yarn = Yarn::new(scale.recip(), context).betas(fast, slow);
            let table =
                s.yarn_factors(yarn.extrapolation(self.ext_factor), dims, self.freq_base)?;
            factors = Some(factors.map_or(Ok(table), |own| s.mul(own, table))?);
            (scale, magnitude) = (1.0, magnitude * yarn.attention_factor());
        }
        let options = RopeOptions::default().pairing(pairing).dims(dims).factors(factors);
        let options = options.base(self.freq_base as f32).scale((scale * direction) as f32);
        let rotated = s.rope(x, pos, options)?;
        if magnitude == 1.0 {
            return Ok(rotated);
        }
        let gains = s.constants(size, |index| if index < dims { magnitude } else { 1.0 })?;
        s.mul(rotated, gains)
    }
}

/// Rotates values i and i + n_dims / 2 of each row by pos * freq_scale * freq_base^(-2i / n_dims) /
/// freq_factors[i]. The int32 `pos` has one position for each index along ne2. For a plain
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
