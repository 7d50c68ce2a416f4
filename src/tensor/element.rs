//! The Rust types of a tensor's elements.

use half::{bf16, f16};

use super::DType;

/// A Rust type that a tensor can hold. It cannot be implemented outside this crate.
pub trait Element: sealed::Sealed {
    /// The matching element type.
    const DTYPE: DType;
}

mod sealed {
    pub trait Sealed: bytemuck::Pod {}
}

macro_rules! elements {
    ($($type:ty => $dtype:ident),*) => {$(
        impl sealed::Sealed for $type {}

        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

elements!(f32 => F32, i32 => I32, Bool => Bool, f16 => F16, bf16 => BF16);

/// One value of [`DType::Bool`]. It converts to and from `bool`.
#[derive(Debug, Clone, Copy, Default)]
#[repr(transparent)]
pub struct Bool(i32);

// SAFETY: it is an i32, and every one of those is true or false.
#[allow(unsafe_code)]
unsafe impl bytemuck::Zeroable for Bool {}
// SAFETY: likewise.
#[allow(unsafe_code)]
unsafe impl bytemuck::Pod for Bool {}

impl From<bool> for Bool {
    fn from(truth: bool) -> Self {
        Self(truth.into())
    }
}

impl From<Bool> for bool {
    fn from(truth: Bool) -> Self {
        truth.0 != 0
    }
}

impl From<Bool> for f64 {
    fn from(truth: Bool) -> Self {
        bool::from(truth).into()
    }
}
