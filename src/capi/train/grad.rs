//! Gradients, and clipping them.

use std::ffi::c_int;
use std::ptr::null_mut;

use crate::capi::errors::status;
use crate::capi::graph::build;
use crate::capi::table::{self, Open};
use crate::capi::{TNN_NONE, number, pointer, tnn_session, tnn_tensor};
use crate::error::Result;
use crate::session::{GradOptions, Tensor};

/// A flag of tnn_grad_with: the gradients are a pass of their own, over stored values.
pub const TNN_STORED: c_int = 16;

/// Guards a call that adds a node for each of some operands. A failure leaves NULL in each place.
///
/// # Safety
/// `operands` must hold `count` handles, and `results`, which may be the same, have room for as many.
unsafe fn build_each(
    s: *mut tnn_session,
    (operands_name, operands): (&str, *const *mut tnn_tensor),
    count: usize,
    (results_name, results): (&str, *mut *mut tnn_tensor),
    add: impl FnOnce(&mut Open, &[Tensor]) -> Result<Vec<Tensor>>,
) -> c_int {
    status(|| {
        let mut results = pointer::region(results_name, results, count)?;
        let built = table::with(s, |open| {
            // SAFETY: the caller's promise.
            let operands = unsafe { open.tensors(operands_name, operands, count) }?;
            let nodes = add(open, &operands)?;
            nodes.iter().map(|node| open.own.part(node.serial)).collect::<Result<Vec<_>>>()
        });
        // SAFETY: the caller's promise, and the operands have been read.
        let results = unsafe { results.as_mut() };
        results.fill(null_mut());
        built.map(|handles| results.copy_from_slice(&handles))
    })
}

/// Stores in `gradients` the TNN_F32 gradient of `loss`, a single value, with respect to each of
/// `count` tensors; or, on failure, NULL for each.
///
/// Gradients are ordinary nodes, and follow a resize. What none of `wanted` leads to costs nothing.
/// It is an error if `loss` does not depend on one of them, or does so through a write, or through
/// an op that has no gradient.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_grad(
    s: *mut tnn_session,
    loss: *mut tnn_tensor,
    wanted: *const *mut tnn_tensor,
    count: usize,
    gradients: *mut *mut tnn_tensor,
) -> c_int {
    // SAFETY: the caller passes `count` handles, and has room for as many.
    unsafe { tnn_grad_with(s, loss, TNN_NONE, wanted, count, gradients, 0) }
}

/// tnn_grad of a result of any shape, whose own gradient is `grad_output`. For a single value that
/// may be TNN_NONE. `flags` is 0 or TNN_STORED.
///
/// TNN_STORED pins the result, and every value on the way to it that the gradients need, and they
/// read those as tnn_stored does. So run a plan for the result, and then one for the gradients,
/// which computes nothing twice. It is an error to run that if an input or a weight that it needs
/// was written in between, through this session, another one, an array or a buffer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_grad_with(
    s: *mut tnn_session,
    result: *mut tnn_tensor,
    grad_output: *mut tnn_tensor,
    wanted: *const *mut tnn_tensor,
    count: usize,
    gradients: *mut *mut tnn_tensor,
    flags: c_int,
) -> c_int {
    let differentiate = |open: &mut Open, wanted: &[Tensor]| {
        let (result, grad_output) = (open.tensor(result)?, open.optional(grad_output)?);
        let stored = number::flag(flags, TNN_STORED, "TNN_STORED")?;
        open.session.grad_with(
            result,
            wanted,
            GradOptions::default().grad_output(grad_output).stored(stored),
        )
    };
    // SAFETY: the caller passes `count` handles, and has room for as many.
    unsafe { build_each(s, ("wanted", wanted), count, ("gradients", gradients), differentiate) }
}

/// The root of the sum of the squares of all the values of `count` tensors.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_global_norm(
    s: *mut tnn_session,
    tensors: *const *mut tnn_tensor,
    count: usize,
) -> *mut tnn_tensor {
    // SAFETY: the caller passes `count` handles.
    build(s, |open| open.session.global_norm(&unsafe { open.tensors("tensors", tensors, count) }?))
}

/// Stores in `clipped`, which may be `gradients`, each of `count` gradients, all scaled down alike
/// if their tnn_global_norm is above `max_norm`; or, on failure, NULL for each.
/// tnn_optimizer_set_max_norm does the same without a pass of its own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_clip_grad_norm(
    s: *mut tnn_session,
    gradients: *const *mut tnn_tensor,
    count: usize,
    max_norm: f64,
    clipped: *mut *mut tnn_tensor,
) -> c_int {
    let clip = |open: &mut Open, all: &[Tensor]| open.session.clip_grad_norm(all, max_norm as f32);
    // SAFETY: the caller passes `count` handles, and has room for as many.
    unsafe { build_each(s, ("gradients", gradients), count, ("clipped", clipped), clip) }
}
