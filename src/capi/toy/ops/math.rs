//! Products, reductions and elementwise ops.

use std::ffi::c_int;

use super::op;
use crate::capi::toy::axes::{lengths, ranked_like, reshaped, with_rank};
use crate::capi::{number, tnn_session, tnn_tensor};
use crate::error::Result;
use crate::graph::Op;
use crate::session::{CrossEntropyOptions, Session, Tensor};

fn transposed(s: &mut Session, x: Tensor) -> Result<Tensor> {
    let rank = s.shape(x)?.len().max(2);
    with_rank(s, x, rank).and_then(|x| s.transpose(x, -1, -2))
}

/// tnn_matmul by the transpose of b: a [k, m] and b [n, k] give [m, n].
#[unsafe(no_mangle)]
pub extern "C" fn tnn_matmul_axb(
    s: *mut tnn_session,
    a: *mut tnn_tensor,
    b: *mut tnn_tensor,
) -> *mut tnn_tensor {
    op(s, [a, b], |s, [a, b]| transposed(s, b).and_then(|b| s.linear(b, a)))
}

/// The sum of outer products: a [m, k] and b [n, k] give [m, n].
#[unsafe(no_mangle)]
pub extern "C" fn tnn_out_prod(
    s: *mut tnn_session,
    a: *mut tnn_tensor,
    b: *mut tnn_tensor,
) -> *mut tnn_tensor {
    op(s, [a, b], |s, [a, b]| {
        let (a, b) = (with_rank(s, a, 2)?, transposed(s, b)?);
        s.matmul(b, a)
    })
}

/// The product with routed experts: experts [k, n, count] and the int32 ids [used, tokens] give
/// [n, used, tokens]. x is [k, used, tokens], or has one row of k for each token.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_mul_mat_id(
    s: *mut tnn_session,
    experts: *mut tnn_tensor,
    x: *mut tnn_tensor,
    ids: *mut tnn_tensor,
) -> *mut tnn_tensor {
    op(s, [experts, x, ids], |s, [experts, x, ids]| {
        let (experts, ids) = (with_rank(s, experts, 3)?, with_rank(s, ids, 2)?);
        let (tokens, [leading @ .., k]) = (s.shape(ids)?[0], lengths(s, x)?);
        let is_shared = leading == [1, tokens, 1] || leading == [1, 1, tokens];
        let x = if is_shared { reshaped(s, x, &[tokens, k]) } else { with_rank(s, x, 3) }?;
        s.routed_linear(x, experts, ids, None).and_then(|y| with_rank(s, y, 2))
    })
}

/// a [n, used, tokens], plus the rows of b [n, count] that the int32 ids [used, tokens] name.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_add_id(
    s: *mut tnn_session,
    a: *mut tnn_tensor,
    b: *mut tnn_tensor,
    ids: *mut tnn_tensor,
) -> *mut tnn_tensor {
    op(s, [a, b, ids], |s, [a, b, ids]| {
        let rows = with_rank(s, b, 2).and_then(|b| s.get_rows(b, ids))?;
        s.add(a, rows).and_then(|sum| with_rank(s, sum, 2))
    })
}

/// a * scale + bias.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_scale_bias(
    s: *mut tnn_session,
    a: *mut tnn_tensor,
    scale: f64,
    bias: f64,
) -> *mut tnn_tensor {
    op(s, [a], |s, [a]| {
        let (scaled, bias) = (s.scale(a, scale as f32)?, s.scalar(bias as f32)?);
        s.add(scaled, bias)
    })
}

/// silu(gate) * up.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_swiglu_split(
    s: *mut tnn_session,
    gate: *mut tnn_tensor,
    up: *mut tnn_tensor,
) -> *mut tnn_tensor {
    op(s, [gate, up], |s, [gate, up]| s.silu(gate).and_then(|gate| s.mul(gate, up)))
}

/// Each row over its length, or over eps if that is greater.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_l2_norm(
    s: *mut tnn_session,
    a: *mut tnn_tensor,
    eps: f64,
) -> *mut tnn_tensor {
    op(s, [a], |s, [a]| {
        let squares = s.mul(a, a).and_then(|squares| s.sum(squares, &[-1], true))?;
        let (length, eps) = (s.sqrt(squares)?, s.scalar(eps as f32)?);
        s.maximum(length, eps).and_then(|length| s.div(a, length))
    })
}

/// The sum of all the values.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_sum(s: *mut tnn_session, a: *mut tnn_tensor) -> *mut tnn_tensor {
    op(s, [a], |s, [a]| s.sum(a, &[], true).and_then(|sum| with_rank(s, sum, 2)))
}

/// The sum of each row, as [1, ne1, ...].
#[unsafe(no_mangle)]
pub extern "C" fn tnn_sum_rows(s: *mut tnn_session, a: *mut tnn_tensor) -> *mut tnn_tensor {
    op(s, [a], |s, [a]| s.sum(a, &[-1], true))
}

/// The mean over rows of -sum(labels * log_softmax(logits)). Both have the same shape.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_cross_entropy_loss(
    s: *mut tnn_session,
    logits: *mut tnn_tensor,
    labels: *mut tnn_tensor,
) -> *mut tnn_tensor {
    op(s, [logits, labels], |s, [logits, labels]| {
        let labels = ranked_like(s, labels, logits)?;
        s.cross_entropy(logits, labels, CrossEntropyOptions::default())
            .and_then(|loss| with_rank(s, loss, 2))
    })
}

/// The first index of the greatest value in each row, as int32.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_argmax(s: *mut tnn_session, a: *mut tnn_tensor) -> *mut tnn_tensor {
    op(s, [a], |s, [a]| with_rank(s, a, 2).and_then(|a| s.argmax(a, &[-1], false)))
}

/// The indices of the k greatest values in each row, greatest first, as int32.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_top_k(s: *mut tnn_session, a: *mut tnn_tensor, k: c_int) -> *mut tnn_tensor {
    op(s, [a], |s, [a]| s.apply(Op::TopK(number::count("k", k)?), [a]))
}

/// The indices that would sort each row, as int32. Equal values keep their order.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_argsort(
    s: *mut tnn_session,
    a: *mut tnn_tensor,
    descending: c_int,
) -> *mut tnn_tensor {
    op(s, [a], |s, [a]| s.argsort(a, -1, descending != 0))
}
