//! Attention, and the ops that lead up to it.

use std::ffi::c_int;

use crate::capi::graph::build;
use crate::capi::{TNN_AUTO, TNN_NONE, number, tnn_session, tnn_tensor};
use crate::error::error;
use crate::graph::Pairing;
use crate::session::{AttentionOptions, RopeOptions, SoftmaxOptions, Yarn};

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
/// TNN_I32 data that says how many keys are in use: one number, or one for each index along the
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
    tnn_attention_with(s, q, k, v, mask, TNN_NONE, length, scale, TNN_AUTO, flags)
}

/// tnn_attention with a bias and a sliding window. `bias` is TNN_NONE, or floats that broadcast as
/// the mask does, and are added to the scores. Unless `window` is TNN_AUTO, a query sees only the
/// keys that are less than that many positions from it, and the others cost nothing. Without
/// TNN_CAUSAL, query i stands at key i.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_attention_with(
    s: *mut tnn_session,
    q: *mut tnn_tensor,
    k: *mut tnn_tensor,
    v: *mut tnn_tensor,
    mask: *mut tnn_tensor,
    bias: *mut tnn_tensor,
    length: *mut tnn_tensor,
    scale: f64,
    window: i64,
    flags: c_int,
) -> *mut tnn_tensor {
    build(s, |open| {
        let (q, k, v) = (open.tensor(q)?, open.tensor(k)?, open.tensor(v)?);
        let options = AttentionOptions::default()
            .mask(open.optional(mask)?)
            .bias(open.optional(bias)?)
            .length(open.optional(length)?)
            .scale(number::real_or_auto(scale).map(|scale| scale as f32))
            .window(number::count_or_auto("attention: the window", window)?)
            .causal(number::flag(flags, TNN_CAUSAL, "TNN_CAUSAL")?);
        open.session.attention(q, k, v, options)
    })
}

/// softmax(soft_cap(q k' * scale) + bias) v, as in Gemma 2. The operands are those of
/// tnn_attention_with, and have an axis of heads. Unlike that, it stores all the scores.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_capped_attention(
    s: *mut tnn_session,
    q: *mut tnn_tensor,
    k: *mut tnn_tensor,
    v: *mut tnn_tensor,
    mask: *mut tnn_tensor,
    bias: *mut tnn_tensor,
    scale: f64,
    cap: f64,
) -> *mut tnn_tensor {
    build(s, |open| {
        let [q, k, v] = [open.tensor(q)?, open.tensor(k)?, open.tensor(v)?];
        let scale = number::real_or_auto(scale).map(|scale| number::real("the scale", scale));
        let options = SoftmaxOptions::default().scale(scale.transpose()?);
        let options = options.mask(open.optional(mask)?).bias(open.optional(bias)?);
        open.session.capped_attention([q, k, v], number::real("the cap", cap)?, options)
    })
}

/// The `factors` with which a tnn_rope of `dims` and `base` is YaRN, for a context that is `factor`
/// times the `original_context` of the model's training. The ramp runs from the pair that revolves
/// `beta_fast` times in that context to the one that revolves `beta_slow` times; TNN_AUTO stands for
/// 32 and 1, and for a base of 10000. YaRN also multiplies the rotated values by 1 + 0.1 ln(factor).
///
/// The result is a read-only weight, which every call for the same values shares.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_yarn_factors(
    s: *mut tnn_session,
    dims: i64,
    base: f64,
    factor: f64,
    original_context: i64,
    beta_fast: f64,
    beta_slow: f64,
) -> *mut tnn_tensor {
    build(s, |open| {
        let or = |value, default| number::real_or_auto(value).unwrap_or(default);
        let yarn = Yarn::new(factor, number::count("original_context", original_context)?);
        let yarn = yarn.betas(or(beta_fast, 32.0), or(beta_slow, 1.0));
        open.session.yarn_factors(yarn, number::count("dims", dims)?, or(base, 10_000.0))
    })
}

/// ALiBi's slopes, as [heads, 1, 1]. Times minus the distance from query to key, they are
/// attention's bias. A `max_bias` of TNN_AUTO is the usual 8.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_alibi_slopes(
    s: *mut tnn_session,
    heads: i64,
    max_bias: f64,
) -> *mut tnn_tensor {
    let max_bias = number::real_or_auto(max_bias).unwrap_or(8.0);
    build(s, |open| open.session.alibi_slopes(number::count("heads", heads)?, max_bias))
}
