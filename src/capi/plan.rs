//! Realizing plans and running them.

use std::ffi::c_int;

use super::errors::{or_null, status};
#[cfg(feature = "toy")]
use super::toy::{compute, realize};
use super::{table, tnn_plan, tnn_session, tnn_tensor};

#[cfg(not(feature = "toy"))]
fn realize(open: &mut table::Open, root: crate::Tensor) -> crate::Result<()> {
    open.session.realize(root)
}

#[cfg(not(feature = "toy"))]
fn compute(open: &mut table::Open) -> crate::Result<()> {
    open.session.compute()
}

/// Makes `root` the result of the session's default plan, in place of any earlier root, and pins
/// it. This orders and fuses the ops, picks kernels, allocates memory and packs weights. It
/// computes nothing.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_realize(s: *mut tnn_session, root: *mut tnn_tensor) -> c_int {
    status(|| table::with(s, |open| realize(open, open.tensor(root)?)))
}

/// Runs the default plan; an error until tnn_realize has named a root. Inputs keep their values.
/// After a resize, a new pin or an eviction from the cache, it first finds or builds the plan.
/// Otherwise it allocates nothing.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_compute(s: *mut tnn_session) -> c_int {
    status(|| table::with(s, compute))
}

/// Realizes a further plan over the same graph, which computes `count` roots in order and pins
/// them. The caller may free it with tnn_plan_free; it also ends with its session.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_plan_new(
    s: *mut tnn_session,
    roots: *const *mut tnn_tensor,
    count: usize,
) -> *mut tnn_plan {
    or_null(|| {
        table::with(s, |open| {
            // SAFETY: the caller passes `count` handles.
            let roots = unsafe { open.tensors("roots", roots, count) }?;
            let plan = open.session.plan(&roots)?;
            open.own.part(plan.serial)
        })
    })
}

/// Runs a plan, as tnn_compute runs the default one.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_plan_run(p: *mut tnn_plan) -> c_int {
    status(|| table::with(p, |open| open.session.run(open.plan(p)?)))
}

/// Frees a plan. Its results stay readable. NULL is ignored.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_plan_free(p: *mut tnn_plan) {
    if !p.is_null() {
        status(|| {
            table::with(p, |open| {
                let plan = open.plan(p)?;
                open.functions.by_plan.remove(&plan);
                open.session.free_plan(plan)
            })
        });
    }
}
