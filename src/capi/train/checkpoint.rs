//! Checkpoints.

use std::collections::BTreeMap;
use std::ffi::{c_char, c_int};

use super::{generator, optimizer};
use crate::capi::errors::{or_code, or_null, status};
use crate::capi::handle::Handle;
use crate::capi::slots::Slots;
use crate::capi::{
    pointer, table, tnn_checkpoint, tnn_generator, tnn_optimizer, tnn_session, tnn_tensor,
};
use crate::error::{Result, error};
use crate::process::Reservation;
use crate::session::{Checkpoint, Tensor, check_unreserved};

#[derive(Clone)]
struct Run {
    session: Handle,
    weights: Vec<(String, Tensor)>,
    /// All but the weights.
    rest: Checkpoint,
    metadata: BTreeMap<String, String>,
}

static RUNS: Slots<Run> = Slots::new();

fn with_run<T>(c: *mut tnn_checkpoint, call: impl FnOnce(&mut Run) -> Result<T>) -> Result<T> {
    RUNS.with(c, |run, _| call(run))
}

/// A clone, so that no checkpoint's lock is held while a session's is awaited. It comes with
/// the memory for one more.
fn import(c: *mut tnn_checkpoint) -> Result<(Run, [Reservation; 2])> {
    with_run(c, |run| {
        let names = Reservation::for_items(run.weights.len(), "for the checkpoint")?;
        let memory = [names, run.rest.reserve()?];
        Ok((run.clone(), memory))
    })
}

fn extend(c: *mut tnn_checkpoint, add: impl FnOnce(Checkpoint) -> Checkpoint) -> Result<()> {
    with_run(c, |run| {
        run.rest = add(std::mem::take(&mut run.rest));
        Ok(())
    })
}

/// Makes a checkpoint of `count` weights, under the names that tnn_tensor_set_name has given them.
/// It stands for the weights themselves, not for their present values. The caller frees it with
/// tnn_checkpoint_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_checkpoint_new(
    s: *mut tnn_session,
    weights: *const *mut tnn_tensor,
    count: usize,
) -> *mut tnn_checkpoint {
    or_null(|| {
        let (session, weights) = table::with(s, |open| {
            // SAFETY: the caller passes `count` handles.
            let weights = unsafe { open.tensors("weights", weights, count) }?;
            Ok((open.own, Checkpoint::names(open.session, &weights)?))
        })?;
        RUNS.insert(|| Ok(Run { session, weights, rest: Checkpoint::new(), metadata: [].into() }))
    })
}

/// Frees a checkpoint, and nothing that it stands for. NULL is ignored.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_checkpoint_free(c: *mut tnn_checkpoint) {
    RUNS.free(c);
}

/// Makes an optimizer part of a checkpoint: its state, its learning rate, its counts of steps and
/// any accumulated gradients, but not its other settings. Loading refuses a file whose optimizer had
/// the weights in another order.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_checkpoint_set_optimizer(
    c: *mut tnn_checkpoint,
    o: *mut tnn_optimizer,
) -> c_int {
    status(|| {
        let (own, named) = (optimizer::import(o)?, import(c)?.0.weights);
        let _memory = Reservation::for_items(own.weights.len(), "for the checkpoint")?;
        let name = |weight| named.iter().find(|pair| pair.1 == weight).map_or("", |pair| &pair.0);
        let names = own.weights.iter().copied().map(name);
        extend(c, |rest| rest.optimizer(&own.optimizer).trained(names))
    })
}

/// Makes a generator part of a checkpoint.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_checkpoint_set_generator(
    c: *mut tnn_checkpoint,
    g: *mut tnn_generator,
) -> c_int {
    status(|| generator::import(g).and_then(|own| extend(c, |rest| rest.generator(&own))))
}

/// Sets a text of the caller's own to be saved, such as the place in the data. Both strings are
/// UTF-8, and are copied. Keys that begin with "tannin." are reserved.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_checkpoint_set_metadata(
    c: *mut tnn_checkpoint,
    key: *const c_char,
    value: *const c_char,
) -> c_int {
    status(|| {
        // SAFETY: the caller passes C strings.
        let (key, value) =
            unsafe { (pointer::exact_text("key", key)?, pointer::exact_text("value", value)?) };
        check_unreserved(key)?;
        with_run(c, |run| Ok(run.metadata.insert(key.into(), value.into()))).map(drop)
    })
}

/// Gives, as text, what was last set or loaded for a key. An absent key is an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_checkpoint_metadata(
    c: *mut tnn_checkpoint,
    key: *const c_char,
    text: *mut c_char,
    capacity: usize,
) -> i64 {
    or_code(|| {
        // SAFETY: the caller passes a C string.
        let key = unsafe { pointer::exact_text("key", key) }?;
        let value = with_run(c, |run| Ok(run.metadata.get(key).cloned()))?;
        let value = value.ok_or_else(|| error!(Argument, "the checkpoint has no key {key:?}"))?;
        // SAFETY: the caller has room for `capacity` bytes.
        unsafe { pointer::give_text(&value, text, capacity) }
    })
}

/// Writes all of a checkpoint, as it is between two steps, to one safetensors file. If that fails,
/// or the process dies, a file that was at `path` is still whole.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_checkpoint_save(c: *mut tnn_checkpoint, path: *const c_char) -> c_int {
    status(|| {
        // SAFETY: the caller passes a C string.
        let ((run, _memory), path) = (import(c)?, unsafe { pointer::path(path) }?);
        let metadata: Vec<_> = run.metadata.iter().map(|(key, text)| (&**key, &**text)).collect();
        table::with_own(run.session, |open| {
            run.rest.save_from(open.session, &run.weights, path, &metadata)
        })
    })
}

/// Overwrites all of a checkpoint from a file, its metadata too, or else none of it. A run with the
/// same settings then goes on bit for bit. The file must have exactly these weights. Its optimizer
/// and its generator are passed over if the checkpoint has none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_checkpoint_load(c: *mut tnn_checkpoint, path: *const c_char) -> c_int {
    status(|| {
        // SAFETY: the caller passes a C string.
        let ((run, _memory), path) = (import(c)?, unsafe { pointer::path(path) }?);
        let metadata = table::with_own(run.session, |open| {
            run.rest.load_into(open.session, &run.weights, path)
        })?;
        with_run(c, |run| {
            run.metadata = metadata.into_iter().collect();
            Ok(())
        })
    })
}
