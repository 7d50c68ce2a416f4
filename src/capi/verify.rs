//! Runs that go a node at a time: the search for NaN, and one back end against another.

use std::ffi::{CString, c_char, c_int, c_void};
use std::fmt::Display;
use std::ops::ControlFlow;

use arrayvec::ArrayVec;

use super::errors::status;
use super::handle::Handle;
use super::inspect::report;
use super::table::{self, Open};
use super::{number, pointer, tnn_plan, tnn_session, tnn_tensor};
use crate::error::Result;
use crate::session::{Comparison, Tensor};
use crate::tensor::MAX_RANK;

/// One node as two back ends compute it. It belongs to the library, and lasts, with its strings and
/// arrays, until the callback returns. Later versions may add fields at the end.
#[repr(C)]
pub struct tnn_comparison {
    /// The node.
    pub tensor: *mut tnn_tensor,
    /// The name of its op.
    pub op: *const c_char,
    /// Its name, its op, and the names and types of its operands.
    pub description: *const c_char,
    /// The dtype of both results.
    pub dtype: c_int,
    /// Their `rank` lengths.
    pub shape: *const i64,
    /// The number of axes.
    pub rank: usize,
    /// The number of values in each.
    pub count: usize,
    /// The values on the session's back end, in row-major order.
    pub own: *const c_void,
    /// The values on the other.
    pub other: *const c_void,
    /// The squared differences over the squares of `other`, each summed. It is infinite if they
    /// differ in an integer, or in where they hold NaN or an infinity.
    pub error: f64,
    /// The index at which they differ most, or -1 if they are the same.
    pub worst: i64,
}

/// Sees one node of tnn_compare. It returns 0 to go on, and anything else to stop the run.
pub type tnn_compare_callback =
    Option<unsafe extern "C" fn(context: *mut c_void, node: *const tnn_comparison) -> c_int>;

/// Guards a call that looks for a node, and gives it with a report.
///
/// # Safety
/// As for [`pointer::give`] and [`pointer::give_text`].
unsafe fn search<T: Display>(
    s: *mut tnn_session,
    node: *mut *mut tnn_tensor,
    text: *mut c_char,
    capacity: usize,
    look: impl FnOnce(&mut Open) -> Result<Option<(Tensor, T)>>,
) -> i64 {
    let mut handle = std::ptr::null_mut();
    let write = |open: &mut Open| {
        let Some((tensor, finding)) = look(open)? else { return Ok(String::new()) };
        handle = open.own.part(tensor.serial)?;
        Ok(finding.to_string())
    };
    // SAFETY: the caller's promise.
    unsafe {
        let length = report(s, text, capacity, write);
        pointer::give(node, handle);
        length
    }
}

/// Lends `node` to `visit` in its C form.
fn show<R>(home: Handle, node: &Comparison, visit: impl FnOnce(&tnn_comparison) -> R) -> Result<R> {
    // Labels have their control characters escaped, so neither holds a NUL.
    let [op, description] =
        [node.op, &node.description].map(|text| CString::new(text).unwrap_or_default());
    let (tensor, shape) = (home.part(node.tensor.serial)?, node.own.shape());
    let lengths: ArrayVec<_, MAX_RANK> = shape.iter().map(|&length| length as i64).collect();
    node.own.with_bytes(|own| {
        node.other.with_bytes(|other| {
            visit(&tnn_comparison {
                tensor,
                op: op.as_ptr(),
                description: description.as_ptr(),
                dtype: node.own.dtype().code(),
                shape: lengths.as_ptr(),
                rank: lengths.len(),
                count: shape.elements(),
                own: own.as_ptr().cast(),
                other: other.as_ptr().cast(),
                error: node.error,
                worst: node.worst.map_or(-1, |index| index as i64),
            })
        })
    })?
}

/// Runs a plan a node at a time, up to the first that produces a NaN or an infinity, and reports it
/// as text. The length is 0 if there is none. Unless `node` is NULL, it receives that node or NULL.
/// The run works on a copy, so the session's values do not change.
///
/// Masks are made of minus infinity, so that does not count where it is a scalar, comes from
/// tnn_causal_mask, or is passed on from an operand. Nor does what a write leaves as it was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_find_non_finite(
    s: *mut tnn_session,
    p: *mut tnn_plan,
    node: *mut *mut tnn_tensor,
    text: *mut c_char,
    capacity: usize,
) -> i64 {
    let look = |open: &mut Open| {
        Ok(open.session.find_non_finite(open.any_plan(p)?)?.map(|found| (found.tensor, found)))
    };
    // SAFETY: the caller has room for `capacity` bytes, and for a handle unless `node` is NULL.
    unsafe { search(s, node, text, capacity, look) }
}

/// Copies a plan and its data to the back end of this name, runs both a node at a time, and calls
/// `callback` on this thread with each node that is computed, until it says to stop. Each side goes
/// on from its own results. Both work on copies, so the session's values do not change.
///
/// The callback must return, without a longjmp or an exception. Any call that it makes on this
/// session, its tensors or its plans fails with TNN_ERR_STATE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_compare(
    s: *mut tnn_session,
    p: *mut tnn_plan,
    backend: *const c_char,
    callback: tnn_compare_callback,
    context: *mut c_void,
) -> c_int {
    status(|| {
        table::with(s, |open| {
            // SAFETY: the caller passes a C string.
            let (plan, backend) =
                (open.any_plan(p)?, unsafe { pointer::text("backend", backend) }?);
            let callback = pointer::callback("callback", callback)?;
            let (home, mut answer) = (open.own, Ok(0));
            open.session.compare(plan, &backend, |node| {
                // SAFETY: the caller gave this callback and this context together.
                let ask = || show(home, node, |node| unsafe { callback(context, node) });
                answer = table::call_back(home, ask);
                if let Ok(0) = answer { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            })?;
            answer.map(drop)
        })
    })
}

/// Runs tnn_compare up to the first node whose error is above `tolerance`, and reports it as
/// tnn_find_non_finite does. A tolerance of TNN_AUTO is 1e-8, or about 1 part in 10,000.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_first_difference(
    s: *mut tnn_session,
    p: *mut tnn_plan,
    backend: *const c_char,
    tolerance: f64,
    node: *mut *mut tnn_tensor,
    text: *mut c_char,
    capacity: usize,
) -> i64 {
    let look = |open: &mut Open| {
        // SAFETY: the caller passes a C string.
        let (plan, backend) = (open.any_plan(p)?, unsafe { pointer::text("backend", backend) }?);
        let found =
            open.session.first_difference(plan, &backend, number::real_or_auto(tolerance))?;
        Ok(found.map(|found| (found.tensor, found)))
    };
    // SAFETY: the caller has room for `capacity` bytes, and for a handle unless `node` is NULL.
    unsafe { search(s, node, text, capacity, look) }
}
