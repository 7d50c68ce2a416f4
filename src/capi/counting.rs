//! Ops whose shapes depend on values, and which so take and give arrays.

use std::ptr::null_mut;

use super::array::{export, free, import};
use super::errors::or_null;
use super::function::export_all;
use super::{number, pointer, tnn_array};

/// A vector of the values of `a` where the TNN_BOOL `mask` is true. The two broadcast.
///
/// No shape in a plan depends on values, so this and the next five calls work at once on arrays, and
/// have no gradient. The caller frees each result with tnn_array_free.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_array_masked_select(
    a: *mut tnn_array,
    mask: *mut tnn_array,
) -> *mut tnn_array {
    or_null(|| export(import(a)?.masked_select(&import(mask)?)?))
}

/// The TNN_I32 indices of the values that are not 0, as a row for each.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_array_nonzero(a: *mut tnn_array) -> *mut tnn_array {
    or_null(|| export(import(a)?.nonzero()?))
}

/// The different values, least first. Unless they are NULL, `inverse` receives each value's TNN_I32
/// index among those, and `counts` how often each occurs; or, on failure, NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_array_unique(
    a: *mut tnn_array,
    inverse: *mut *mut tnn_array,
    counts: *mut *mut tnn_array,
) -> *mut tnn_array {
    let mut handles = [null_mut(); 3];
    let values = or_null(|| {
        export_all(<[_; 3]>::from(import(a)?.unique()?).into(), &mut handles).map(|()| handles[0])
    });
    for (place, handle) in [(inverse, handles[1]), (counts, handles[2])] {
        if place.is_null() && !handle.is_null() {
            let _ = free(handle);
        }
        // SAFETY: it is NULL, or has room for a handle.
        unsafe { pointer::give(place, handle) };
    }
    values
}

/// How often each integer from 0 occurs in a TNN_I32 vector, as at least `minlength` TNN_I32 counts.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_array_bincount(a: *mut tnn_array, minlength: i64) -> *mut tnn_array {
    or_null(|| export(import(a)?.bincount(None, number::count("minlength", minlength)?)?))
}

/// tnn_array_bincount, as TNN_F32, where each integer counts for its number among the `weights`.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_array_bincount_with(
    a: *mut tnn_array,
    weights: *mut tnn_array,
    minlength: i64,
) -> *mut tnn_array {
    or_null(|| {
        let (a, weights) = (import(a)?, import(weights)?);
        export(a.bincount(Some(&weights), number::count("minlength", minlength)?)?)
    })
}

/// How many values lie in each of `bins` equal parts from `min` to `max`, as TNN_F32. If those two
/// are equal, the parts go from the least value to the greatest.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_array_histc(
    a: *mut tnn_array,
    bins: i64,
    min: f64,
    max: f64,
) -> *mut tnn_array {
    or_null(|| export(import(a)?.histc(number::count("bins", bins)?, min, max)?))
}
