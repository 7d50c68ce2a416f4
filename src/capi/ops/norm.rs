//! Ops that normalise rows.

use std::ffi::c_int;

use crate::capi::graph::build;
use crate::capi::{number, tnn_session, tnn_tensor};
use crate::session::SoftmaxOptions;

/// A flag of tnn_softmax_with: the result is the logarithm of the softmax.
pub const TNN_LOG: c_int = 2;

/// e^x over its sum along the last axis. Where all are minus infinity, the result is zeros.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_softmax(s: *mut tnn_session, x: *mut tnn_tensor) -> *mut tnn_tensor {
    build(s, |open| open.session.softmax(open.tensor(x)?, -1))
}

/// tnn_softmax of x * scale + mask. A `scale` of TNN_AUTO is 1. `flags` is 0 or TNN_LOG.
///
/// `mask` is TNN_NONE, or broadcasts to x and has rows as long. A float mask is added; a TNN_BOOL
/// or TNN_I32 one hides the positions where it is 0. A position that is hidden, or has minus infinity
/// added, counts for nothing even if it holds NaN.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_softmax_with(
    s: *mut tnn_session,
    x: *mut tnn_tensor,
    mask: *mut tnn_tensor,
    scale: f64,
    flags: c_int,
) -> *mut tnn_tensor {
    build(s, |open| {
        let (x, mask) = (open.tensor(x)?, open.optional(mask)?);
        let log = number::flag(flags, TNN_LOG, "TNN_LOG")?;
        let scale = number::real_or_auto(scale).unwrap_or(1.0);
        let options = SoftmaxOptions::default().mask(mask).scale(scale as f32).log(log);
        open.session.softmax_with(x, options)
    })
}
