//! The calls of the op table. cbindgen expands no macros, so tests/header.rs declares these from the
//! same table.

use std::ffi::c_int;

use super::conv::{counts, interpolation_of};
use super::loss::reduction_of;
use super::reduce::TNN_KEEP_AXES;
use super::shape::padding_of;
use crate::capi::graph::build;
use crate::capi::table::Open;
use crate::capi::train::generator;
use crate::capi::{number, pointer, tnn_generator, tnn_session, tnn_tensor};
use crate::error::Result;
use crate::op_table::{symbol, with_op_signatures};
use crate::session::Tensor;

/// As [`build`], for a call with a second result, which is NULL on failure.
///
/// # Safety
/// `second` must be NULL, or have room for a handle.
unsafe fn build_two(
    s: *mut tnn_session,
    second: *mut *mut tnn_tensor,
    add: impl FnOnce(&mut Open) -> Result<(Tensor, Tensor)>,
) -> *mut tnn_tensor {
    let mut handle = std::ptr::null_mut();
    let first = build(s, |open| {
        let (first, second) = add(open)?;
        handle = open.own.part(second.serial)?;
        Ok(first)
    });
    // SAFETY: the caller's promise.
    unsafe { pointer::give(second, handle) };
    first
}

/// Turns settings, one at a time, into parameters and the arguments that are read from them.
macro_rules! call {
    ($op:tt [$($known:tt)*] [$($read:tt)*] $name:ident: Real, $($rest:tt)*) => {
        call!($op [$($known)* $name: f64,]
            [$($read)* number::real(stringify!($name), $name)?,] $($rest)*);
    };
    ($op:tt [$($known:tt)*] [$($read:tt)*] $name:ident: Whole, $($rest:tt)*) => {
        call!($op [$($known)* $name: c_int,] [$($read)* $name,] $($rest)*);
    };
    ($op:tt [$($known:tt)*] [$($read:tt)*] $name:ident: Count, $($rest:tt)*) => {
        call!($op [$($known)* $name: i64,]
            [$($read)* number::count(stringify!($name), $name)?,] $($rest)*);
    };
    ($op:tt [$($known:tt)*] [$($read:tt)*] $name:ident: Pair, $($rest:tt)*) => {
        call!($op [$($known)* $name: c_int, across: c_int,]
            [$($read)* counts(stringify!($name), [$name, across])?,] $($rest)*);
    };
    ($op:tt [$($known:tt)*] [$($read:tt)*] $name:ident: Wholes, $($rest:tt)*) => {
        call!($op [$($known)* $name: *const isize, count: usize,]
            // SAFETY: the caller passes `count` integers, of 64 bits as `isize` is.
            [$($read)* unsafe { pointer::slice(stringify!($name), $name, count) }?,] $($rest)*);
    };
    ($op:tt [$($known:tt)*] [$($read:tt)*] $name:ident: Factors, $($rest:tt)*) => {
        call!($op [$($known)* $name: *const f64, count: usize,]
            // SAFETY: the caller passes `count` numbers.
            [$($read)* unsafe { pointer::slice(stringify!($name), $name, count) }?,] $($rest)*);
    };
    ($op:tt [$($known:tt)*] [$($read:tt)*] $name:ident: Padding, $($rest:tt)*) => {
        call!($op [$($known)* $name: c_int,] [$($read)* padding_of($name)?,] $($rest)*);
    };
    ($op:tt [$($known:tt)*] [$($read:tt)*] $name:ident: Interpolation, $($rest:tt)*) => {
        call!($op [$($known)* $name: c_int,] [$($read)* interpolation_of($name)?,] $($rest)*);
    };
    ($op:tt [$($known:tt)*] [$($read:tt)*] $name:ident: Loss, $($rest:tt)*) => {
        call!($op [$($known)* $name: c_int,] [$($read)* reduction_of($name)?,] $($rest)*);
    };
    ($op:tt [$($known:tt)*] [$($read:tt)*] $name:ident: Axis, $($rest:tt)*) => {
        call!($op [$($known)* $name: c_int,] [$($read)* $name as isize,] $($rest)*);
    };
    ($op:tt [$($known:tt)*] [$($read:tt)*] $name:ident: Flag, $($rest:tt)*) => {
        call!($op [$($known)* $name: c_int,] [$($read)* $name != 0,] $($rest)*);
    };
    ($op:tt [$($known:tt)*] [$($read:tt)*] $name:ident: Generator, $($rest:tt)*) => {
        call!($op [$($known)* $name: *mut tnn_generator,]
            [$($read)* &generator::import($name)?,] $($rest)*);
    };
    ($op:tt [$($known:tt)*] [$($read:tt)*] $name:ident: Keep, $($rest:tt)*) => {
        call!($op [$($known)* $name: c_int,]
            [$($read)* number::flag($name, TNN_KEEP_AXES, "TNN_KEEP_AXES")?,] $($rest)*);
    };
    ($op:tt [$($known:tt)*] [$($read:tt)*] $name:ident: Axes, $($rest:tt)*) => {
        call!($op [$($known)* $name: *const c_int, count: usize,]
            // SAFETY: the caller passes `count` axes.
            [$($read)* &unsafe { pointer::per_axis("axes", $name, count) }?,] $($rest)*);
    };
    (
        [$name:ident $symbol:expr, ($($operand:ident)*) ($($optional:ident)*) $($second:ident)?]
        [$($known:tt)*] [$($read:tt)*]
    ) => {
        #[unsafe(export_name = $symbol)]
        unsafe extern "C" fn $name(
            s: *mut tnn_session,
            $($operand: *mut tnn_tensor,)*
            $($optional: *mut tnn_tensor,)*
            $($known)*
            $($second: *mut *mut tnn_tensor)?
        ) -> *mut tnn_tensor {
            call!(@build s $($second)?, |open| {
                open.session.$name($(open.tensor($operand)?,)* $(open.optional($optional)?,)* $($read)*)
            })
        }
    };
    (@build $s:ident, $add:expr) => {
        build($s, $add)
    };
    (@build $s:ident $second:ident, $add:expr) => {
        // SAFETY: it is NULL, or has room for a handle.
        unsafe { build_two($s, $second, $add) }
    };
}

macro_rules! calls {
    ($(
        $(#[doc = $doc:literal])*
        $name:ident(
            $($operand:ident),* $([$($optional:ident),*])?
            $(; $($setting:ident: $kind:ident $(= $default:expr)?),*)?
        ) $($in_c:literal)? -> $gives:ident $(+ $second:ident)?,
    )*) => {$(
        call!(
            [$name symbol!($name $($in_c)?),
                ($($operand)*) ($($($optional)*)?) $($second)?]
            [] [] $($($setting: $kind,)*)?
        );
    )*};
}
with_op_signatures!(calls);
