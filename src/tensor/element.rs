//! The Rust types of a tensor's elements.

use half::{bf16, f16};

use super::DType;

/// A Rust type that a tensor can hold. It cannot be implemented outside this crate.
pub trait Element: sealed::Sealed {
    /// The matching element type.
    const DTYPE: DType;

    /// The nearest element to `number`. There is none if a finite number would become infinity, or
    /// if an integer cannot hold it exactly.
    fn from_number(number: f64) -> Option<Self>;
}

mod sealed {
    pub trait Sealed: bytemuck::Pod + Default + Into<f64> {}
}

macro_rules! elements {
    ($($type:ty => $dtype:ident, $convert:expr;)*) => {$(
        impl sealed::Sealed for $type {}

        impl Element for $type {
            const DTYPE: DType = DType::$dtype;

            #[inline]
            fn from_number(number: f64) -> Option<Self> {
                $convert(number)
            }
        }
    )*};
}

elements! {
    f32 => F32, |number| nearest(number, f32::from, f32::is_finite);
    f16 => F16, |number| nearest(number, f16::from_f32, f16::is_finite);
    bf16 => BF16, |number| nearest(number, bf16::from_f32, bf16::is_finite);
    i32 => I32, |number| Some(number as i32).filter(|&integer| f64::from(integer) == number);
    Bool => Bool, |number| Some(Bool::from(number != 0.0));
}

/// By way of float32, so that a number rounds as it does in a cast, on every processor.
#[inline]
fn nearest<T: Copy>(number: f64, narrow: fn(f32) -> T, is_finite: fn(T) -> bool) -> Option<T> {
    Some(narrow(number as f32)).filter(|&near| is_finite(near) || !number.is_finite())
}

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
