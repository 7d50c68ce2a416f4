//! Elementwise ops.

use crate::capi::graph::build;
use crate::capi::{number, tnn_session, tnn_tensor};
use crate::error::{Result, error};
use crate::session::{Session, Tensor};

fn unary(
    s: *mut tnn_session,
    op: fn(&mut Session, Tensor) -> Result<Tensor>,
    x: *mut tnn_tensor,
) -> *mut tnn_tensor {
    build(s, |open| op(open.session, open.tensor(x)?))
}

fn binary(
    s: *mut tnn_session,
    op: fn(&mut Session, Tensor, Tensor) -> Result<Tensor>,
    a: *mut tnn_tensor,
    b: *mut tnn_tensor,
) -> *mut tnn_tensor {
    build(s, |open| op(open.session, open.tensor(a)?, open.tensor(b)?))
}

/// A TNN_F32 constant with no axes. Its value is part of the plan; for one that changes, declare an
/// input.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_scalar_f32(s: *mut tnn_session, value: f64) -> *mut tnn_tensor {
    build(s, |open| open.session.scalar(number::real("scalar: the value", value)?))
}

/// A TNN_I32 constant with no axes. A value that does not fit is an error.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_scalar_i32(s: *mut tnn_session, value: i64) -> *mut tnn_tensor {
    build(s, |open| {
        let too_wide = |_| error!(DType, "scalar: int32 cannot hold {value}; use tnn_scalar_f32");
        open.session.scalar(i32::try_from(value).map_err(too_wide)?)
    })
}

/// a + b. Like all elementwise ops, it broadcasts as NumPy does. TNN_I32 with TNN_I32 gives
/// TNN_I32, and an overflow makes the compute fail; a pair with a float gives TNN_F32.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_add(
    s: *mut tnn_session,
    a: *mut tnn_tensor,
    b: *mut tnn_tensor,
) -> *mut tnn_tensor {
    binary(s, Session::add, a, b)
}

/// a - b.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_sub(
    s: *mut tnn_session,
    a: *mut tnn_tensor,
    b: *mut tnn_tensor,
) -> *mut tnn_tensor {
    binary(s, Session::sub, a, b)
}

/// a * b, value by value.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_mul(
    s: *mut tnn_session,
    a: *mut tnn_tensor,
    b: *mut tnn_tensor,
) -> *mut tnn_tensor {
    binary(s, Session::mul, a, b)
}

/// a / b, as TNN_F32 even for integers.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_div(
    s: *mut tnn_session,
    a: *mut tnn_tensor,
    b: *mut tnn_tensor,
) -> *mut tnn_tensor {
    binary(s, Session::div, a, b)
}

/// a to the power b, as TNN_F32 even for integers.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_pow(
    s: *mut tnn_session,
    a: *mut tnn_tensor,
    b: *mut tnn_tensor,
) -> *mut tnn_tensor {
    binary(s, Session::pow, a, b)
}

/// The greater of each pair, or NaN if either is.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_maximum(
    s: *mut tnn_session,
    a: *mut tnn_tensor,
    b: *mut tnn_tensor,
) -> *mut tnn_tensor {
    binary(s, Session::maximum, a, b)
}

/// The lesser of each pair, or NaN if either is.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_minimum(
    s: *mut tnn_session,
    a: *mut tnn_tensor,
    b: *mut tnn_tensor,
) -> *mut tnn_tensor {
    binary(s, Session::minimum, a, b)
}

/// Whether a == b, as TNN_BOOL.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_equal(
    s: *mut tnn_session,
    a: *mut tnn_tensor,
    b: *mut tnn_tensor,
) -> *mut tnn_tensor {
    binary(s, Session::equal, a, b)
}

/// Whether a != b, as TNN_BOOL.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_not_equal(
    s: *mut tnn_session,
    a: *mut tnn_tensor,
    b: *mut tnn_tensor,
) -> *mut tnn_tensor {
    binary(s, Session::not_equal, a, b)
}

/// Whether a < b, as TNN_BOOL.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_less(
    s: *mut tnn_session,
    a: *mut tnn_tensor,
    b: *mut tnn_tensor,
) -> *mut tnn_tensor {
    binary(s, Session::less, a, b)
}

/// Whether a <= b, as TNN_BOOL.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_less_equal(
    s: *mut tnn_session,
    a: *mut tnn_tensor,
    b: *mut tnn_tensor,
) -> *mut tnn_tensor {
    binary(s, Session::less_equal, a, b)
}

/// Whether a > b, as TNN_BOOL.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_greater(
    s: *mut tnn_session,
    a: *mut tnn_tensor,
    b: *mut tnn_tensor,
) -> *mut tnn_tensor {
    binary(s, Session::greater, a, b)
}

/// Whether a >= b, as TNN_BOOL.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_greater_equal(
    s: *mut tnn_session,
    a: *mut tnn_tensor,
    b: *mut tnn_tensor,
) -> *mut tnn_tensor {
    binary(s, Session::greater_equal, a, b)
}

/// Whether both a and b are true. This and the next three take and give TNN_BOOL.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_logical_and(
    s: *mut tnn_session,
    a: *mut tnn_tensor,
    b: *mut tnn_tensor,
) -> *mut tnn_tensor {
    binary(s, Session::logical_and, a, b)
}

/// Whether a or b is true.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_logical_or(
    s: *mut tnn_session,
    a: *mut tnn_tensor,
    b: *mut tnn_tensor,
) -> *mut tnn_tensor {
    binary(s, Session::logical_or, a, b)
}

/// Whether just one of a and b is true.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_logical_xor(
    s: *mut tnn_session,
    a: *mut tnn_tensor,
    b: *mut tnn_tensor,
) -> *mut tnn_tensor {
    binary(s, Session::logical_xor, a, b)
}

/// Whether x is false.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_logical_not(s: *mut tnn_session, x: *mut tnn_tensor) -> *mut tnn_tensor {
    unary(s, Session::logical_not, x)
}

/// a where `condition` is true or not 0, and b elsewhere.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_where(
    s: *mut tnn_session,
    condition: *mut tnn_tensor,
    a: *mut tnn_tensor,
    b: *mut tnn_tensor,
) -> *mut tnn_tensor {
    build(s, |open| open.session.select(open.tensor(condition)?, open.tensor(a)?, open.tensor(b)?))
}

/// x * factor, as TNN_F32.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_scale(
    s: *mut tnn_session,
    x: *mut tnn_tensor,
    factor: f64,
) -> *mut tnn_tensor {
    build(s, |open| open.session.scale(open.tensor(x)?, number::real("scale: the factor", factor)?))
}

/// -x, of floats or integers.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_neg(s: *mut tnn_session, x: *mut tnn_tensor) -> *mut tnn_tensor {
    unary(s, Session::neg, x)
}

/// The magnitude, of floats or integers.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_abs(s: *mut tnn_session, x: *mut tnn_tensor) -> *mut tnn_tensor {
    unary(s, Session::abs, x)
}

/// e^x.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_exp(s: *mut tnn_session, x: *mut tnn_tensor) -> *mut tnn_tensor {
    unary(s, Session::exp, x)
}

/// The natural logarithm.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_log(s: *mut tnn_session, x: *mut tnn_tensor) -> *mut tnn_tensor {
    unary(s, Session::log, x)
}

/// The square root.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_sqrt(s: *mut tnn_session, x: *mut tnn_tensor) -> *mut tnn_tensor {
    unary(s, Session::sqrt, x)
}

/// The hyperbolic tangent.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_tanh(s: *mut tnn_session, x: *mut tnn_tensor) -> *mut tnn_tensor {
    unary(s, Session::tanh, x)
}

/// 1 / (1 + e^-x).
#[unsafe(no_mangle)]
pub extern "C" fn tnn_sigmoid(s: *mut tnn_session, x: *mut tnn_tensor) -> *mut tnn_tensor {
    unary(s, Session::sigmoid, x)
}

/// max(x, 0). NaN stays NaN.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_relu(s: *mut tnn_session, x: *mut tnn_tensor) -> *mut tnn_tensor {
    unary(s, Session::relu, x)
}

/// log(1 + e^x), without overflow.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_softplus(s: *mut tnn_session, x: *mut tnn_tensor) -> *mut tnn_tensor {
    unary(s, Session::softplus, x)
}

/// x / (1 + e^-x).
#[unsafe(no_mangle)]
pub extern "C" fn tnn_silu(s: *mut tnn_session, x: *mut tnn_tensor) -> *mut tnn_tensor {
    unary(s, Session::silu, x)
}

/// GELU in its tanh form.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_gelu(s: *mut tnn_session, x: *mut tnn_tensor) -> *mut tnn_tensor {
    unary(s, Session::gelu, x)
}

/// GELU in its exact form, x / 2 * (1 + erf(x / sqrt 2)).
#[unsafe(no_mangle)]
pub extern "C" fn tnn_gelu_erf(s: *mut tnn_session, x: *mut tnn_tensor) -> *mut tnn_tensor {
    unary(s, Session::gelu_erf, x)
}
