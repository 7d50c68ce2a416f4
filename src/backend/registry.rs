//! The back ends that a session can open, by name.

use std::ffi::CStr;

use super::Backend;
use super::cpu::Cpu;
use super::reference::Reference;
use crate::error::{Result, error};

type Open = fn() -> Result<Box<dyn Backend>>;

const BACKENDS: [(&CStr, Open); 2] =
    [(c"CPU", || Ok(Box::new(Cpu::from_environment()?))), (c"REF", || Ok(Box::new(Reference)))];

/// As C strings, so that the C interface can hand them out for good.
pub fn names() -> impl ExactSizeIterator<Item = &'static CStr> {
    BACKENDS.iter().map(|(name, _)| *name)
}

/// The names that [`Session::open`](crate::Session::open) accepts on this machine.
pub fn backend_names() -> Vec<String> {
    names().map(|name| name.to_string_lossy().into()).collect()
}

/// Opens a back end by its name, in any case.
pub fn open(name: &str) -> Result<Box<dyn Backend>> {
    let matches = |known: &CStr| known.to_bytes().eq_ignore_ascii_case(name.as_bytes());
    match BACKENDS.iter().find(|(known, _)| matches(known)) {
        Some((_, open)) => open(),
        None => Err(error!(
            Backend,
            "there is no back end named '{name:.100}' here; use one of {}",
            backend_names().join(", ")
        )),
    }
}
