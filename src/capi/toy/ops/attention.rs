//! Masks, softmax and attention.

use std::ffi::c_int;

use super::{op, optional};
use crate::capi::graph::build;
use crate::capi::table::Open;
use crate::capi::toy::axes::{copied, lengths, with_rank};
use crate::capi::{number, tnn_session, tnn_tensor};
use crate::error::{Result, ensure};
use crate::session::{AttentionOptions, SoftmaxOptions, Tensor};

/// What is added to the scores of `x`, whose rows are the queries. ggml's masks may have rows to
/// spare, and with ALiBi each head has its own multiple.
fn bias(
    open: &mut Open,
    x: Tensor,
    mask: *mut tnn_tensor,
    max_bias: f64,
) -> Result<Option<Tensor>> {
    let has_slopes = max_bias > 0.0;
    let Some(mut mask) = optional(open, mask)? else {
        ensure!(!has_slopes, Argument, "max_bias scales the mask; give one, or a max_bias of 0");
        return Ok(None);
    };
    let s = &mut *open.session;
    let ([_, heads, queries, _], rank) = (lengths(s, x)?, s.shape(x)?.len());
    if lengths(s, mask)?[2] > queries {
        mask = s.slice(mask, -2, ..queries as isize)?;
    }
    if has_slopes {
        mask = s.alibi_slopes(heads, max_bias).and_then(|slopes| s.mul(mask, slopes))?;
    }
    with_rank(open.session, mask, rank).map(Some)
}

/// A copy with minus infinity where i0 > n_past + i1.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_diag_mask_inf(
    s: *mut tnn_session,
    a: *mut tnn_tensor,
    n_past: c_int,
) -> *mut tnn_tensor {
    op(s, [a], |s, [a]| {
        with_rank(s, a, 2).and_then(|a| s.causal_mask(a, number::count("n_past", n_past)?))
    })
}

/// softmax(a * scale + mask) along each row. `mask` may be NULL, or have more rows than a. A
/// max_bias above 0 multiplies it by ALiBi's slope for each head, along ne2.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_soft_max_ext(
    s: *mut tnn_session,
    a: *mut tnn_tensor,
    mask: *mut tnn_tensor,
    scale: f64,
    max_bias: f64,
) -> *mut tnn_tensor {
    build(s, |open| {
        let a = open.tensor(a)?;
        let mask = bias(open, a, mask, max_bias)?;
        open.session.softmax_with(a, SoftmaxOptions::default().scale(scale as f32).mask(mask))
    })
}

/// Attention: q [d, queries, heads, batch], and k and v [d, keys, groups, batch], give [d, heads,
/// queries, batch]. `mask` and `max_bias` are those of tnn_soft_max_ext. Unless `softcap` is 0, the
/// scaled scores become softcap * tanh(score / softcap).
#[unsafe(no_mangle)]
pub extern "C" fn tnn_flash_attn_ext(
    s: *mut tnn_session,
    q: *mut tnn_tensor,
    k: *mut tnn_tensor,
    v: *mut tnn_tensor,
    mask: *mut tnn_tensor,
    scale: f64,
    max_bias: f64,
    softcap: f64,
) -> *mut tnn_tensor {
    build(s, |open| {
        let [q, k, v] =
            [q, k, v].map(|t| open.tensor(t).and_then(|t| with_rank(open.session, t, 4)));
        let [q, k, v] = [q?, k?, v?];
        let (mask, s) = (bias(open, q, mask, max_bias)?, &mut *open.session);
        let by_head = match softcap {
            0.0 => s.attention(q, k, v, AttentionOptions::default().scale(scale as f32).mask(mask)),
            _ => {
                let options = SoftmaxOptions::default().scale(scale as f32).mask(mask);
                s.capped_attention([q, k, v], softcap as f32, options)
            }
        }?;
        let by_query = s.transpose(by_head, 1, 2).and_then(|transposed| copied(s, transposed))?;
        with_rank(s, by_query, 2)
    })
}
