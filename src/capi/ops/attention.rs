//! Attention, and the ops that lead up to it.

use std::ffi::c_int;

use crate::capi::graph::build;
use crate::capi::{number, tnn_session, tnn_tensor};
use crate::error::error;
use crate::graph::Pairing;
use crate::session::{AttentionOptions, RopeOptions};

/// For tnn_rope: values i and i + dims / 2 make a pair, as in GPT-NeoX and Hugging Face's Llama.
pub const TNN_PAIRING_HALVES: c_int = 0;
/// For tnn_rope: values 2i and 2i + 1 make a pair, as in GPT-J and the original Llama.
pub const TNN_PAIRING_ADJACENT: c_int = 1;

/// A flag of tnn_attention: no query sees the keys after it. The last query stands at the last key
/// in use.
pub const TNN_CAUSAL: c_int = 4;

/// Scores x [.., queries, keys], with minus infinity where a key comes after its query. `past` is
/// the number of keys before the first query, or TNN_AUTO for the keys less the queries.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_causal_mask(
    s: *mut tnn_session,
    x: *mut tnn_tensor,
    past: i64,
) -> *mut tnn_tensor {
    build(s, |open| {
        open.session.causal_mask(open.tensor(x)?, number::count_or_auto("causal_mask: past", past)?)
    })
}

/// Rotary embedding: rotates pair i of each row of x by
/// position * scale * base^(-2i / dims) / factors[i]. TNN_AUTO gives what most models have: a base
/// of 10000, and a scale of 1.
///
/// The TNN_I32 `positions` broadcast to the axes of x before the last, so give [T] for
/// [heads, T, size], and [T, 1] for [T, heads, size]. `factors` is [dims / 2], or TNN_NONE.
/// `pairing` is a TNN_PAIRING_*. The first `dims` values of each row rotate, or all of them for
/// TNN_AUTO.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_rope(
    s: *mut tnn_session,
    x: *mut tnn_tensor,
    positions: *mut tnn_tensor,
    factors: *mut tnn_tensor,
    pairing: c_int,
    dims: i64,
    base: f64,
    scale: f64,
) -> *mut tnn_tensor {
    build(s, |open| {
        let (x, positions) = (open.tensor(x)?, open.tensor(positions)?);
        let options = RopeOptions::default()
            .factors(open.optional(factors)?)
            .pairing(match pairing {
                TNN_PAIRING_HALVES => Pairing::Halves,
                TNN_PAIRING_ADJACENT => Pairing::Adjacent,
                _ => Err(error!(
                    Argument,
                    "rope: there is no pairing {pairing}; use a TNN_PAIRING_*"
                ))?,
            })
            .dims(number::count_or_auto("rope: dims", dims)?);
        let options = number::real_or_auto(base).map_or(options, |base| options.base(base as f32));
        let options = number::real_or_auto(scale).map_or(options, |by| options.scale(by as f32));
        open.session.rope(x, positions, options)
    })
}

/// softmax(q k' * scale + mask) v, without ever storing all the scores. `scale` may be TNN_AUTO,
/// for one over the root of `size`. `flags` is 0 or TNN_CAUSAL.
///
/// q [.., heads, queries, size], k [.., groups, keys, size] and v [.., groups, keys, n] give
/// [.., heads, queries, n]. Each run of heads / groups heads shares its keys and values.
///
/// `mask` is as for tnn_softmax_with, over [.., heads, queries, keys]. `length` is TNN_NONE, or
/// TNN_I32 data that says how many keys are in use: one number, or one for each place along the
/// axes before the heads. The rest of a cache is never read, and costs nothing. A query that sees
/// no key gives zeros.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_attention(
    s: *mut tnn_session,
    q: *mut tnn_tensor,
    k: *mut tnn_tensor,
    v: *mut tnn_tensor,
    mask: *mut tnn_tensor,
    length: *mut tnn_tensor,
    scale: f64,
    flags: c_int,
) -> *mut tnn_tensor {
    build(s, |open| {
        let (q, k, v) = (open.tensor(q)?, open.tensor(k)?, open.tensor(v)?);
        let options = AttentionOptions::default()
            .mask(open.optional(mask)?)
            .length(open.optional(length)?)
            .scale(number::real_or_auto(scale).map(|scale| scale as f32))
            .causal(number::flag(flags, TNN_CAUSAL, "TNN_CAUSAL")?);
        open.session.attention(q, k, v, options)
    })
}
