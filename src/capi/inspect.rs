//! Seeing inside a plan: summaries, drawings and profiles.

use std::ffi::{c_char, c_int};

use super::errors::{or_code, status};
use super::graph::with_tensor;
use super::table::{self, Open};
use super::{pointer, tnn_plan, tnn_session, tnn_tensor};
use crate::error::{Result, error};
use crate::session::{Profile, Session};

/// For tnn_plan_stat: the steps that the plan runs.
pub const TNN_PLAN_STEPS: c_int = 100;
/// For tnn_plan_stat: the ops that ride on another op's step.
pub const TNN_PLAN_FUSED: c_int = 101;
/// For tnn_plan_stat: the steps that run on the CPU in place of the session's back end.
pub const TNN_PLAN_FALLBACKS: c_int = 102;
/// For tnn_plan_stat: the copies between the back end's memory and the host's.
pub const TNN_PLAN_COPIES: c_int = 103;
/// For tnn_plan_stat: the roots and pins that the plan computes.
pub const TNN_PLAN_PINS: c_int = 104;
/// For tnn_plan_stat: the bytes that the plan's temporaries take.
pub const TNN_PLAN_ARENA_BYTES: c_int = 105;
/// For tnn_plan_stat: the most bytes of temporaries that are alive at once.
pub const TNN_PLAN_PEAK_LIVE_BYTES: c_int = 106;
/// For tnn_plan_stat: the bytes that the temporaries would take with no fusion and no reuse.
pub const TNN_PLAN_UNPLANNED_BYTES: c_int = 107;
/// For tnn_plan_stat: the bytes of working memory that the plan's kernels may use besides.
pub const TNN_PLAN_SCRATCH_BYTES: c_int = 108;

/// Guards a call that gives text.
///
/// # Safety
/// As for [`pointer::give_text`].
pub unsafe fn report(
    s: *mut tnn_session,
    text: *mut c_char,
    capacity: usize,
    write: impl FnOnce(&mut Open) -> Result<String>,
) -> i64 {
    // SAFETY: the caller's promise.
    or_code(|| unsafe { pointer::give_text(&table::with(s, write)?, text, capacity) })
}

fn last_profile<'a>(open: &'a Open) -> Result<&'a Profile> {
    let missing = || error!(State, "this session has no profile yet; call tnn_profile first");
    open.profile.as_ref().ok_or_else(missing)
}

/// 1 if the session's back end has a kernel for the op that makes t, at its present shapes; 0 if
/// the op would run on the CPU instead; or a negative error code. Leaves and views need no kernel.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_supports(t: *mut tnn_tensor) -> c_int {
    or_code(|| Ok(with_tensor(t, Session::supports)?.into()))
}

/// Describes a plan as it would run now: its steps, fusions, pins and memory, and whatever falls
/// back to the CPU. Here and below, p is one of the session's plans or TNN_DEFAULT_PLAN, and the
/// plan cache and its counters stay as they are.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_plan_summary(
    s: *mut tnn_session,
    p: *mut tnn_plan,
    text: *mut c_char,
    capacity: usize,
) -> i64 {
    let write = |open: &mut Open| Ok(open.session.summary(open.any_plan(p)?)?.to_string());
    // SAFETY: the caller has room for `capacity` bytes.
    unsafe { report(s, text, capacity, write) }
}

/// The number in a plan's summary that a TNN_PLAN_* names, or a negative error code.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_plan_stat(s: *mut tnn_session, p: *mut tnn_plan, stat: c_int) -> i64 {
    or_code(|| {
        let summary = table::with(s, |open| open.session.summary(open.any_plan(p)?))?;
        let number = match stat {
            TNN_PLAN_STEPS => summary.steps.len(),
            TNN_PLAN_FUSED => summary.fused,
            TNN_PLAN_FALLBACKS => summary.fallbacks,
            TNN_PLAN_COPIES => summary.copies,
            TNN_PLAN_PINS => summary.pins.len(),
            TNN_PLAN_ARENA_BYTES => summary.arena_bytes,
            TNN_PLAN_PEAK_LIVE_BYTES => summary.peak_live_bytes,
            TNN_PLAN_UNPLANNED_BYTES => summary.unplanned_bytes,
            TNN_PLAN_SCRATCH_BYTES => summary.scratch_bytes,
            _ => Err(error!(Argument, "there is no statistic {stat}; use a TNN_PLAN_* constant"))?,
        };
        Ok(number.try_into().unwrap_or(i64::MAX))
    })
}

/// A plan as text in Graphviz's DOT language. Leaves are ovals and views are dashed. Roots and pins
/// have a double border, ops that are fused share a box, and those that fall back to the CPU are
/// orange.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_plan_dot(
    s: *mut tnn_session,
    p: *mut tnn_plan,
    text: *mut c_char,
    capacity: usize,
) -> i64 {
    // SAFETY: the caller has room for `capacity` bytes.
    unsafe { report(s, text, capacity, |open| open.session.to_dot(open.any_plan(p)?)) }
}

/// Runs a plan, and times each step. Its writes go to copies, so every input and weight stays as it
/// is, and so do optimizers and generators. What it computes can be read afterwards. Profile twice,
/// or the times may include the first touch of memory. The session keeps its last profile for the
/// next three calls, which run nothing.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_profile(s: *mut tnn_session, p: *mut tnn_plan) -> c_int {
    status(|| {
        table::with(s, |open| {
            *open.profile = Some(open.session.profile(open.any_plan(p)?)?);
            Ok(())
        })
    })
}

/// The last profile as text, with a line for each step.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_profile_table(
    s: *mut tnn_session,
    text: *mut c_char,
    capacity: usize,
) -> i64 {
    // SAFETY: the caller has room for `capacity` bytes.
    unsafe { report(s, text, capacity, |open| Ok(last_profile(open)?.to_string())) }
}

/// The last profile as JSON text in the Trace Event Format, which Perfetto and Chrome open.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_profile_chrome_trace(
    s: *mut tnn_session,
    text: *mut c_char,
    capacity: usize,
) -> i64 {
    // SAFETY: the caller has room for `capacity` bytes.
    unsafe { report(s, text, capacity, |open| Ok(last_profile(open)?.to_chrome_trace())) }
}

/// Stores the seconds that each step of the last profile took, as far as `capacity` goes, and
/// returns the number of steps or a negative error code.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_profile_seconds(
    s: *mut tnn_session,
    seconds: *mut f64,
    capacity: usize,
) -> i64 {
    or_code(|| {
        table::with(s, |open| {
            let steps = &last_profile(open)?.steps;
            // SAFETY: the caller has room for `capacity` numbers.
            let room =
                unsafe { pointer::slice_mut("seconds", seconds, capacity.min(steps.len())) }?;
            (room.iter_mut().zip(steps)).for_each(|(to, step)| *to = step.duration.as_secs_f64());
            Ok(steps.len() as i64)
        })
    })
}
