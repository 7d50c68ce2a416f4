//! Scratch: each session's row of 32-bit words, through which toy moves values one at a time.

use std::ffi::c_int;

use bytemuck::{cast_slice, cast_slice_mut};

use super::pad::{self, POISON, Scratch};
use super::values::PIECE;
use crate::capi::errors::{or_zero, status};
use crate::capi::table::{self, Open};
use crate::capi::{number, tnn_session};
use crate::error::Result;
use crate::fallible;
use crate::graph::{Op, Unary};
use crate::session::{Session, Tensor};
use crate::tensor::DType;

#[inline]
fn get(s: *mut tnn_session, index: c_int) -> u32 {
    pad::peek(s, index as u32).unwrap_or_else(|| get_in_turn(s, index))
}

#[cold]
#[inline(never)]
extern "C" fn get_in_turn(s: *mut tnn_session, index: c_int) -> u32 {
    let read = |open: &mut Open| {
        let mut word = [0];
        open.toy.scratch.read(number::count("the index", index)?, &mut word);
        Ok(Some(word[0]))
    };
    or_zero(|| table::with(s, read)).unwrap_or(POISON)
}

#[inline]
fn set(s: *mut tnn_session, index: c_int, word: u32) {
    if !pad::poke(s, index as u32, word) {
        stage(s, |open| {
            open.toy.scratch.write(open.own, number::count("the index", index)?, &[word])
        });
    }
}

/// Guards a call that writes scratch and returns nothing. If it runs out of memory, the next upload
/// fails too.
#[inline(never)]
fn stage(s: *mut tnn_session, write: impl FnOnce(&mut Open) -> Result<()>) {
    status(|| {
        table::with(s, |open| {
            write(open).inspect_err(|error| {
                if error.kind() == crate::ErrorKind::Memory {
                    open.toy.scratch.lost = Some(error.clone());
                }
            })
        })
    });
}

/// Folds the first `n` words as floats, or gives 0 if there are none, and NaN if it fails.
fn fold(s: *mut tnn_session, n: c_int, map: fn(f64) -> f64, join: fn(f64, f64) -> f64) -> f64 {
    let folded = or_zero(|| {
        table::with(s, |open| {
            let n = n.max(0) as usize;
            let mut buffer = fallible::zeroed::<f32>(PIECE.min(n))?;
            let pieces = (0..n).step_by(PIECE).filter_map(|first| {
                let values = &mut buffer[..PIECE.min(n - first)];
                open.toy.scratch.read(first, cast_slice_mut(values));
                values.iter().map(|&value| map(value.into())).reduce(join)
            });
            Ok(Some(pieces.reduce(join).unwrap_or(0.0)))
        })
    });
    folded.unwrap_or(f64::NAN)
}

/// Runs `op` in a session of its own, on the first `N` blocks of `n` floats. It returns its root,
/// and the tensors that go back to scratch, each with the number of its block. A failure poisons
/// scratch.
fn on_blocks<const N: usize>(
    s: *mut tnn_session,
    n: c_int,
    op: impl FnOnce(&mut Session, [Tensor; N]) -> Result<(Tensor, Vec<(usize, Tensor)>)>,
) {
    let run = |open: &mut Open| {
        let (n, own) = (number::count("n", n)?, &mut Session::new()?);
        Scratch::check_len(n * N)?;
        let (mut values, mut blocks) = (fallible::zeroed::<f32>(n)?, Vec::new());
        for number in 0..N {
            blocks.push(own.input(DType::F32, &[n])?);
            open.toy.scratch.read(number * n, cast_slice_mut(&mut values));
            own.upload(blocks[number], &values)?;
        }
        let (root, results) = op(own, std::array::from_fn(|number| blocks[number]))?;
        own.realize(root).and_then(|()| own.compute())?;
        results.into_iter().try_for_each(|(number, result)| {
            own.download(result, &mut values)?;
            open.toy.scratch.write(open.own, number * n, cast_slice(&values))
        })
    };
    stage(s, |open| run(open).inspect_err(|_| open.toy.scratch.poison(open.own)));
}

/// Stores a float at `index`. Scratch starts as zeros, and grows to fit.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_scratch_set(s: *mut tnn_session, index: c_int, value: f64) {
    set(s, index, (value as f32).to_bits());
}

/// Stores an integer at `index`, in the same words.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_scratch_set_i32(s: *mut tnn_session, index: c_int, value: c_int) {
    set(s, index, value as u32);
}

/// The float at `index`, or NaN if the call fails. It takes no lock.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_scratch_get(s: *mut tnn_session, index: c_int) -> f64 {
    f32::from_bits(get(s, index)).into()
}

/// The integer at `index`, or INT_MAX if the call fails.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_scratch_get_i32(s: *mut tnn_session, index: c_int) -> c_int {
    get(s, index) as c_int
}

/// The least of the first `n` floats that are not NaN. Like the sums below, it gives NaN if it fails.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_scratch_min_f32(s: *mut tnn_session, n: c_int) -> f64 {
    fold(s, n, |x| x, f64::min)
}

/// The greatest of the first `n` floats that are not NaN.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_scratch_max_f32(s: *mut tnn_session, n: c_int) -> f64 {
    fold(s, n, |x| x, f64::max)
}

/// The sum of the first `n` floats, in double precision.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_scratch_sum_f32(s: *mut tnn_session, n: c_int) -> f64 {
    fold(s, n, |x| x, |a, b| a + b)
}

/// The sum of their magnitudes.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_scratch_sum_abs_f32(s: *mut tnn_session, n: c_int) -> f64 {
    fold(s, n, f64::abs, |a, b| a + b)
}

/// The sum of their squares.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_scratch_sum_sq_f32(s: *mut tnn_session, n: c_int) -> f64 {
    fold(s, n, |x| x * x, |a, b| a + b)
}

/// How many of them are NaN, or larger in magnitude than 1e30. It is -1 if the call fails.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_scratch_nan_count_f32(s: *mut tnn_session, n: c_int) -> c_int {
    let count = fold(s, n, |x| (x.is_nan() || x.abs() > 1e30f32.into()).into(), |a, b| a + b);
    if count.is_nan() { -1 } else { count as c_int }
}

/// From blocks of `n` floats that hold x and dh, writes dh * gelu'(x) to the third block. If this
/// or the next call fails, scratch is as after a failed tnn_download.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_gelu_back_scratch(s: *mut tnn_session, n: c_int) {
    on_blocks(s, n, |s, [x, dh]| {
        let dx = s
            .apply(Op::Unary(Unary::GeluGrad), [x])
            .and_then(|derivative| s.mul(dh, derivative))?;
        Ok((dx, vec![(2, dx)]))
    });
}

/// An Adam step on blocks of `n` floats that hold the parameters, their gradient, m and v. `omc1`
/// and `omc2` are 1 - beta1^t and 1 - beta2^t.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_adam_step_scratch(
    s: *mut tnn_session,
    n: c_int,
    lr: f64,
    beta1: f64,
    beta2: f64,
    eps: f64,
    omc1: f64,
    omc2: f64,
) {
    on_blocks(s, n, |s, [p, g, m, v]| {
        let values = [1.0, 1.0, lr / omc1, 1.0 - beta1, beta2, 1.0 - beta2, omc2.powf(-0.5), eps];
        let settings = s.input(DType::F32, &[values.len()])?;
        s.upload(settings, &values.map(|value| value as f32))?;
        Ok((s.apply(Op::AdamW, [p, m, v, g, settings])?, vec![(0, p), (2, m), (3, v)]))
    });
}
