//! Settings in environment variables.

use crate::error::{Result, error};

/// The value of `variable`, unless it is unset or blank.
pub fn setting(variable: &str) -> Option<String> {
    let value = std::env::var_os(variable)?.to_string_lossy().trim().to_owned();
    (!value.is_empty()).then_some(value)
}

/// Whether a switch is on.
pub fn is_set(variable: &str) -> Result<bool> {
    match setting(variable).as_deref() {
        None | Some("0") => Ok(false),
        Some("1") => Ok(true),
        Some(other) => Err(error!(Backend, "{variable} is '{other}'; unset it, or give 0 or 1")),
    }
}
