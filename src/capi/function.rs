//! Arrays in sessions: as weights, as values, and as the arguments and results of functions.

use std::ffi::c_int;
use std::ptr::null_mut;

use rustc_hash::FxHashMap;

use super::buffer::TNN_WRITABLE;
use super::errors::{or_null, status};
use super::graph::{build, with_tensor};
use super::{array, number, pointer, table, tnn_array, tnn_plan, tnn_session, tnn_tensor};
use crate::backend::memory::Array;
use crate::error::{Result, ensure, error};
use crate::fallible;
use crate::session::{Function, PlanId, Session, Workspace};

/// The plans of a session that are functions, and the memory that their calls reuse.
#[derive(Default)]
pub struct Functions {
    /// Each with the number of its results.
    pub by_plan: FxHashMap<PlanId, (Function, usize)>,
    pub workspace: Workspace,
}

/// Gives each array a handle, or none of them.
pub fn export_all(arrays: Vec<Array>, handles: &mut [*mut tnn_array]) -> Result<()> {
    for (index, array) in arrays.into_iter().enumerate() {
        handles[index] = array::export(array).inspect_err(|_| {
            for handle in &mut handles[..index] {
                let _ = array::free(std::mem::replace(handle, null_mut()));
            }
        })?;
    }
    Ok(())
}

/// Declares a weight whose storage is the array itself, which any number of sessions can share. It
/// sees every write to the array. `flags` is 0, or TNN_WRITABLE to let a write to the weight be a
/// write to the array. Binding the same array again gives the same weight, and only the first
/// `flags` counts. Keep the array for as long as a plan uses the weight.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_weight_bind(
    s: *mut tnn_session,
    a: *mut tnn_array,
    flags: c_int,
) -> *mut tnn_tensor {
    build(s, |open| {
        let writable = number::flag(flags, TNN_WRITABLE, "TNN_WRITABLE")?;
        open.session.bind(&array::import(a)?, writable)
    })
}

/// Writes all of an input or a weight from an array of the same shape and dtype.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_tensor_assign(t: *mut tnn_tensor, value: *mut tnn_array) -> c_int {
    status(|| with_tensor(t, |s, t| s.assign(t, &array::import(value)?)))
}

/// The present value of anything that can be downloaded, as an array that nothing in the session
/// changes afterwards. A result is not copied: the array takes its memory, on a device too. The
/// caller frees it with tnn_array_free.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_tensor_value(t: *mut tnn_tensor) -> *mut tnn_array {
    or_null(|| array::export(with_tensor(t, Session::value)?))
}

/// Makes a plan that tnn_function_call runs as a function from `inputs` to `outputs`. Every write
/// in the graph so far is part of it, and reads and writes happen in the order in which their ops
/// were added. It is realized at its first call. The caller may free it with tnn_plan_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_function_new(
    s: *mut tnn_session,
    inputs: *const *mut tnn_tensor,
    input_count: usize,
    outputs: *const *mut tnn_tensor,
    output_count: usize,
) -> *mut tnn_plan {
    or_null(|| {
        table::with(s, |open| {
            // SAFETY: the caller passes `input_count` handles.
            let inputs = unsafe { open.tensors("inputs", inputs, input_count) }?;
            // SAFETY: the caller passes `output_count` handles.
            let outputs = unsafe { open.tensors("outputs", outputs, output_count) }?;
            let function = open.session.function(&inputs, &outputs)?;
            let plan = function.plan();
            open.functions.by_plan.insert(plan, (function, output_count));
            open.own.part(plan.serial)
        })
    })
}

/// Runs a function on one array for each input, which is resized to fit, and stores a new array for
/// each output in `results`. Arguments are read where they lie, and results stay where they were
/// written, on a device too. The caller frees each result with tnn_array_free, and later calls
/// reuse its memory. Afterwards the function's inputs are unwritten, and its outputs unreadable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_function_call(
    function: *mut tnn_plan,
    arguments: *const *mut tnn_array,
    argument_count: usize,
    results: *mut *mut tnn_array,
    result_count: usize,
) -> c_int {
    status(|| {
        let mut values = Vec::new();
        // SAFETY: the caller passes `argument_count` handles.
        for &argument in unsafe { pointer::slice("arguments", arguments, argument_count) }? {
            fallible::push(&mut values, array::import(argument)?)?;
        }
        // SAFETY: the caller has room for `result_count` handles. They may be where the arguments
        // were, which have been read.
        let results = unsafe { pointer::slice_mut("results", results, result_count) }?;
        let values = table::with(function, |open| {
            let Some((function, count)) = open.functions.by_plan.get(&open.plan(function)?) else {
                return Err(error!(
                    Handle,
                    "this plan is stale or is not a function; make one with tnn_function_new"
                ));
            };
            ensure!(
                *count == result_count,
                Argument,
                "the function gives {count} results, not {result_count}"
            );
            open.session.call(function, &values, &open.functions.workspace)
        })?;
        export_all(values, results)
    })
}
