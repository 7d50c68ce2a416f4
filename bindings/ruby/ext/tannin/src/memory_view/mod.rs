//! Ruby's MemoryView protocol, by which libraries read each other's arrays where they lie.
#![allow(unsafe_code)]

mod export;
mod import;

use magnus::prelude::*;
use magnus::rb_sys::AsRawValue;
use magnus::{RModule, Ruby, TypedData};

use crate::bytes::RubyBytes;
use crate::entry::function;
use crate::tensor::Tensor;

pub use import::import;

pub fn define(ruby: &Ruby, native: RModule) -> std::result::Result<(), magnus::Error> {
    for class in [Tensor::class(ruby), RubyBytes::class(ruby)] {
        // SAFETY: it is a class, and the entry lives for ever.
        unsafe { rb_sys::rb_memory_view_register(class.as_raw(), &export::ENTRY) };
    }
    native.define_singleton_method("memory_view?", function!(import::is_offered, 1))
}
