//! The back ends, and their names.

use magnus::prelude::*;
use magnus::{RArray, RModule, Ruby, Symbol, Value};
use tannin::Device;

use crate::entry::function;
use crate::error::Result;
use crate::{convert, vm};

fn devices(ruby: &Ruby) -> Result<RArray> {
    let devices = vm::without_gvl(ruby, tannin::devices)?.into_iter();
    Ok(ruby.ary_from_iter(devices.map(|device| {
        let Device { name, description, buffer_type, free_bytes, total_bytes, .. } = device;
        (name, description, buffer_type.name(), free_bytes, total_bytes)
    })))
}

/// The one Symbol for all the ways to write a device's name, or nil for any other name. Unlike the
/// lists, it does not start CUDA.
fn device_named(ruby: &Ruby, name: Value) -> Result<Option<Symbol>> {
    Ok(tannin::backend_key(&convert::text(name)?).map(|key| ruby.to_symbol(key)))
}

pub fn define(native: RModule) -> std::result::Result<(), magnus::Error> {
    native.define_singleton_method("backend_names", function!(tannin::backend_names, 0))?;
    native.define_singleton_method("devices", function!(devices, 0))?;
    native.define_singleton_method("device_named", function!(device_named, 1))
}
