//! Random ops, and their state.

use std::ffi::c_int;

use crate::capi::errors::{or_null, status};
use crate::capi::graph::build;
use crate::capi::slots::Slots;
use crate::capi::{number, pointer, tnn_generator, tnn_session, tnn_tensor};
use crate::error::Result;
use crate::session::Generator;

static GENERATORS: Slots<Generator> = Slots::new();

pub fn import(g: *mut tnn_generator) -> Result<Generator> {
    GENERATORS.with(g, |generator, _| Ok(generator.clone()))
}

/// Makes a generator, which gives the same draws whenever it has the same seed, on every back end.
/// The caller frees it with tnn_generator_free.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_generator_new(seed: u64) -> *mut tnn_generator {
    or_null(|| GENERATORS.insert(|| Generator::new(seed)))
}

/// Starts a generator again from `seed`.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_generator_reseed(g: *mut tnn_generator, seed: u64) -> c_int {
    status(|| import(g)?.reseed(seed))
}

/// Frees a generator's handle. Graphs that draw from it go on working. NULL is ignored.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_generator_free(g: *mut tnn_generator) {
    GENERATORS.free(g);
}

/// TNN_F32 values from the uniform distribution on [0, 1), under `rank` lengths. Each run draws new
/// ones, and so advances the generator.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_rand(
    s: *mut tnn_session,
    shape: *const i64,
    rank: usize,
    g: *mut tnn_generator,
) -> *mut tnn_tensor {
    // SAFETY: the caller passes `rank` lengths.
    build(s, |open| open.session.rand(&unsafe { pointer::shape(shape, rank) }?, &import(g)?))
}

/// tnn_rand, from the standard normal distribution.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_randn(
    s: *mut tnn_session,
    shape: *const i64,
    rank: usize,
    g: *mut tnn_generator,
) -> *mut tnn_tensor {
    // SAFETY: the caller passes `rank` lengths.
    build(s, |open| open.session.randn(&unsafe { pointer::shape(shape, rank) }?, &import(g)?))
}

/// As tnn_rand, for TNN_I32 values from `low` up to `high`, which is left out.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_randint(
    s: *mut tnn_session,
    low: i32,
    high: i32,
    shape: *const i64,
    rank: usize,
    g: *mut tnn_generator,
) -> *mut tnn_tensor {
    build(s, |open| {
        // SAFETY: the caller passes `rank` lengths.
        open.session.randint(low, high, &unsafe { pointer::shape(shape, rank) }?, &import(g)?)
    })
}

/// The `count` integers from 0, as TNN_I32 in a new random order on each run.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_randperm(
    s: *mut tnn_session,
    count: i64,
    g: *mut tnn_generator,
) -> *mut tnn_tensor {
    build(s, |open| open.session.randperm(number::count("the count", count)?, &import(g)?))
}
