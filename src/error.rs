//! The error type, and the guard that turns a panic into one.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering};

/// The result of any call that can be refused.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call was refused. A refused call changes nothing.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{}", self.0.1)]
pub struct Error(Box<(ErrorKind, String)>);

/// The classes of [`Error`]. Each has one C code and one Ruby class.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A handle is freed, stale, foreign or of the wrong kind.
    Handle,
    /// Another call has to come first.
    State,
    /// Memory ran out, or a size cannot be represented.
    Memory,
    /// An argument is out of range.
    Argument,
    /// Shapes do not fit together.
    Shape,
    /// An element type is unknown, or wrong for the call.
    DType,
    /// A back end is absent or badly configured.
    Backend,
    /// A fault in Tannin itself.
    Internal,
    /// A file is damaged, or is not in a format that Tannin knows.
    Format,
    /// The system could not read or write a file.
    Io,
    /// An [`Interrupt`](crate::Interrupt) stopped the call.
    Interrupted,
}

impl Error {
    /// An error of `kind`. Bindings use this for input that never reaches the core.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        // Boxed, so that a `Result` travels in registers.
        Self(Box::new((kind, message.into())))
    }

    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }

    /// What every back end says of integer arithmetic that overflows.
    pub(crate) fn integer_division() -> Self {
        let message = "an int32 was divided by 0, or the least one by -1; give another divisor, \
                       or work in float32";
        Self::new(ErrorKind::DType, message)
    }

    pub(crate) fn integer_overflow() -> Self {
        let message = "a result does not fit int32; cast the operands to float32 first";
        Self::new(ErrorKind::DType, message)
    }

    /// What every back end says of a cast that meets a number which `dtype` does not hold.
    pub(crate) fn cast_overflow(dtype: impl std::fmt::Display) -> Self {
        let advice = "bring it into range first, or keep it as float32";
        Self::new(ErrorKind::DType, format!("{dtype} cannot hold one of the values; {advice}"))
    }

    /// The refusal to take a quantized type's values one at a time.
    #[doc(hidden)] // For the Ruby gem; not part of the stable interface.
    pub fn no_elements(dtype: impl std::fmt::Display) -> Self {
        let advice = "work in float32, and convert that to q8_0 or q4_0";
        Self::new(ErrorKind::DType, format!("{dtype} holds blocks, not single numbers; {advice}"))
    }

    /// Says where the error arose, ahead of what it is.
    #[cold]
    pub(crate) fn within(self, place: impl std::fmt::Display) -> Self {
        Self::new(self.kind(), format!("{place}: {self}"))
    }
}

/// An [`Error`] of the named kind, with a formatted message.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::error::Error::new($crate::error::ErrorKind::$kind, format!($($message)+))
    };
}

/// Returns an [`Error`] unless the condition holds.
macro_rules! ensure {
    ($holds:expr, $($error:tt)+) => {
        match $holds {
            true => {}
            false => return Err($crate::error::error!($($error)+)),
        }
    };
}

pub(crate) use {ensure, error};

thread_local!(static GUARDED: Cell<bool> = const { Cell::new(false) });

/// Runs `call`, and turns a panic into an [`ErrorKind::Internal`] error without printing it.
///
/// Language bindings wrap every entry point in this.
pub fn catch_panic<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_panic_as(call, |text| error!(Internal, "internal error, please report it: {text}"))
}

/// The same, with the error that `blame` makes of the panic's message.
pub fn catch_panic_as<T>(call: impl FnOnce() -> Result<T>, blame: fn(&str) -> Error) -> Result<T> {
    silence_guarded_panics();
    let outer = GUARDED.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(call));
    GUARDED.set(outer);

    outcome.unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| payload.downcast_ref::<&str>().copied());
        Err(blame(text.unwrap_or("no message")))
    })
}

/// Once, chains a panic hook in front of the current one, which still sees all unguarded panics.
pub(crate) fn silence_guarded_panics() {
    static HOOKED: AtomicBool = AtomicBool::new(false);
    // Changing the hook while unwinding would itself panic.
    let hooked = HOOKED.load(Ordering::Relaxed) || std::thread::panicking();
    if hooked || HOOKED.swap(true, Ordering::Relaxed) {
        return;
    }
    let previous = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        if !GUARDED.get() {
            previous(info);
        }
    }));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_error_that_keeps_its_text() {
        let error = catch_panic::<()>(|| panic!("row {}", 7)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Internal);
        assert!(error.to_string().ends_with("row 7"));
    }
}
