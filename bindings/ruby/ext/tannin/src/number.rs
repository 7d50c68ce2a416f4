//! Numbers as elements. One that a type cannot hold is refused, and never becomes infinity.

use tannin::{Array, Element, Error, ErrorKind, bf16, f16};

/// An element type that a Ruby number can become.
pub trait FromNumber: Element + Default + Into<f64> {
    fn from_number(number: f64) -> Option<Self>;
}

impl FromNumber for i32 {
    fn from_number(number: f64) -> Option<Self> {
        Some(number as i32).filter(|&integer| f64::from(integer) == number)
    }
}

macro_rules! floats {
    ($($float:ty: $narrow:expr),*) => {
        $(impl FromNumber for $float {
            fn from_number(number: f64) -> Option<Self> {
                Some($narrow(number as f32)).filter(|near| near.is_finite() || !number.is_finite())
            }
        })*
    };
}

// By way of float32, so that a number rounds as it does in a cast, on every processor.
floats!(f32: f32::from, f16: f16::from_f32, bf16: bf16::from_f32);

/// Evaluates `$body` with `$T` as the element type of `$dtype`.
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_element!($dtype, $T => $body; F32: f32, I32: i32, F16: tannin::f16, BF16: tannin::bf16)
    };
    ($dtype:expr, $T:ident => $body:expr; $($variant:ident: $type:ty),*) => {
        match $dtype {
            $(tannin::DType::$variant => {
                type $T = $type;
                $body
            })*
            other => $crate::error::refuse(
                tannin::ErrorKind::DType,
                format!("cannot convert between {other} and numbers"),
            ),
        }
    };
}
pub(crate) use with_element;

pub fn fit<T: FromNumber>(number: f64) -> tannin::Result<T> {
    T::from_number(number).ok_or_else(|| {
        let message = format!("{} cannot hold {number:?}; use a type that can", T::DTYPE);
        Error::new(ErrorKind::DType, message)
    })
}

/// The values of `array`, whose elements are `From`, as `To`.
pub fn converted<From: FromNumber, To: FromNumber>(array: &Array) -> tannin::Result<Array> {
    array.with_bytes(|bytes| {
        let (values, mut misfit) = (bytemuck::cast_slice::<_, From>(bytes), None);
        let converted = Array::from_fn(&array.shape(), |index| {
            To::from_number(values[index].into()).unwrap_or_else(|| {
                misfit.get_or_insert(index);
                To::default()
            })
        });
        let Some(index) = misfit else { return converted };
        let (value, dtype): (f64, _) = (values[index].into(), To::DTYPE);
        let message = format!("the value at place {index} is {value:?}, which {dtype} cannot hold");
        Err(Error::new(ErrorKind::DType, message))
    })?
}
