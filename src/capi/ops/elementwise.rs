//! Elementwise ops.

use crate::capi::graph::build;
use crate::capi::{number, tnn_session, tnn_tensor};
use crate::error::error;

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
