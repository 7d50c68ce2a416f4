//! Gradients of single ops, for callers that write a backward pass by hand.

use super::op;
use crate::capi::toy::axes::{ranked_like, with_rank};
use crate::capi::{tnn_session, tnn_tensor};
use crate::graph::{Norm, Op, Real, Unary};

/// The gradient of the operand of tnn_softmax, from `dy` and the result `y`.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_softmax_back(
    s: *mut tnn_session,
    dy: *mut tnn_tensor,
    y: *mut tnn_tensor,
) -> *mut tnn_tensor {
    op(s, [dy, y], |s, [dy, y]| {
        let mean = s.mul(y, dy).and_then(|weighted| s.sum(weighted, &[-1], true))?;
        s.sub(dy, mean).and_then(|excess| s.mul(y, excess))
    })
}

/// The gradient of `x` in an RMS norm that has no weight.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_rms_norm_back(
    s: *mut tnn_session,
    dy: *mut tnn_tensor,
    x: *mut tnn_tensor,
    eps: f64,
) -> *mut tnn_tensor {
    let norm = Norm { centred: false, eps: Real::new(eps as f32), weight: false, bias: false };
    op(s, [dy, x], |s, [dy, x]| {
        ranked_like(s, dy, x).and_then(|dy| s.apply(Op::NormBackward(norm), [x, dy]))
    })
}

/// dy * silu'(x). Unlike the two above, it takes `x` first.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_silu_back(
    s: *mut tnn_session,
    x: *mut tnn_tensor,
    dy: *mut tnn_tensor,
) -> *mut tnn_tensor {
    op(s, [x, dy], |s, [x, dy]| {
        s.apply(Op::Unary(Unary::SiluGrad), [x]).and_then(|derivative| s.mul(dy, derivative))
    })
}

/// Zeros in the shape of `table`, with each row of `dy` added to the row that its index names. The
/// values of `table` are not read.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_get_rows_back(
    s: *mut tnn_session,
    dy: *mut tnn_tensor,
    indices: *mut tnn_tensor,
    table: *mut tnn_tensor,
) -> *mut tnn_tensor {
    op(s, [dy, indices, table], |s, [dy, indices, table]| {
        let (shape, dy, indices) =
            (s.shape(table)?, with_rank(s, dy, 2)?, with_rank(s, indices, 1)?);
        let zeros = s.scalar(0.0).and_then(|zero| s.broadcast_to(zero, &shape))?;
        s.index_add(zeros, indices, dy)
    })
}
