//! The check, before each replay, that Ruby's objects are as they were when it was traced. A model
//! has thousands of variables, which Ruby code would take too long to read.
#![allow(unsafe_code)]

use magnus::prelude::*;
use magnus::rb_sys::AsRawValue;
use magnus::{Fixnum, RArray, RModule, Symbol};

use crate::entry::function;

/// Takes a flat list of triples: an object, the name of a variable, and the very object that this
/// must hold. With nil for a name, the third is how many variables there must be.
fn variables_hold(triples: RArray) -> bool {
    // SAFETY: this thread has the GVL, and reading a variable runs no Ruby code and never raises.
    unsafe {
        triples.as_slice().as_chunks().0.iter().all(|&[object, name, expected]| {
            match Symbol::from_value(name) {
                Some(name) => {
                    let name = rb_sys::rb_sym2id(name.as_raw());
                    rb_sys::rb_ivar_get(object.as_raw(), name) == expected.as_raw()
                }
                None => Fixnum::from_value(expected)
                    .is_some_and(|n| n.to_i64() == rb_sys::rb_ivar_count(object.as_raw()) as i64),
            }
        })
    }
}

pub fn define(native: RModule) -> Result<(), magnus::Error> {
    native.define_singleton_method("variables_hold?", function!(variables_hold, 1))
}
