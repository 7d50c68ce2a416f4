//! The back ends, and their names.
#![allow(unsafe_code)]

use magnus::prelude::*;
use magnus::rb_sys::{AsRawId, AsRawValue};
use magnus::value::LazyId;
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
/// lists, it starts a GPU only to learn which `:gpu` is.
fn device_named(ruby: &Ruby, name: Value) -> Result<Option<Symbol>> {
    Ok(tannin::backend_key(&convert::text(name)?).map(|key| ruby.to_symbol(key)))
}

/// The id of the name of a tensor's device, unless that is the CPU.
pub fn device_of(ruby: &Ruby, tensor: Value) -> Option<u64> {
    static DEVICE: LazyId = LazyId::new("@device");
    let variable = LazyId::get_inner_with(&DEVICE, ruby).as_raw();
    // SAFETY: this thread has the GVL, and reading a variable never raises.
    let name = unsafe { rb_sys::rb_attr_get(tensor.as_raw(), variable) };
    // SAFETY: if set, it is a Symbol. Unlike its address, its id stays its own.
    unsafe { rb_sys::TEST(name).then(|| rb_sys::rb_sym2id(name)) }
}

pub fn define(native: RModule) -> std::result::Result<(), magnus::Error> {
    native.define_singleton_method("backend_names", function!(tannin::backend_names, 0))?;
    native.define_singleton_method("devices", function!(devices, 0))?;
    native.define_singleton_method("device_named", function!(device_named, 1))
}
