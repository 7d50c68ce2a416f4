//! Numbers as elements. One that a type cannot hold is refused, and never becomes infinity.

use tannin::Bool;
use tannin::{Array, DType, Element, Error, ErrorKind, Shape, bf16, f16};

use crate::error::Result;

/// An element type that a Ruby number can become.
pub trait FromNumber: Element + Default + Into<f64> {
    fn from_number(number: f64) -> Option<Self>;
}

impl FromNumber for i32 {
    fn from_number(number: f64) -> Option<Self> {
        Some(number as i32).filter(|&integer| f64::from(integer) == number)
    }
}

impl FromNumber for Bool {
    fn from_number(number: f64) -> Option<Self> {
        Some((number != 0.0).into())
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

pub fn no_elements(dtype: DType) -> Error {
    let advice = "work in float32, and convert with to(:float32), to(:q8_0) or to(:q4_0)";
    Error::new(ErrorKind::DType, format!("{dtype} holds blocks, not single numbers; {advice}"))
}

/// Evaluates `$body` with `$T` as the element type of `$dtype`.
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_element!(
            $dtype, $T => $body;
            F32: f32, I32: i32, Bool: tannin::Bool, F16: tannin::f16, BF16: tannin::bf16
        )
    };
    ($dtype:expr, $T:ident => $body:expr; $($variant:ident: $type:ty),*) => {
        match $dtype {
            $(tannin::DType::$variant => {
                type $T = $type;
                $body
            })*
            other => Err($crate::number::no_elements(other).into()),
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

/// An array of the numbers that `number` gives for each row-major index, in order.
pub fn collect<T: FromNumber>(
    shape: &[usize],
    mut number: impl FnMut(usize) -> f64,
) -> tannin::Result<Array> {
    let mut misfit = None;
    let array = Array::from_fn(shape, |index| {
        let number = number(index);
        T::from_number(number).unwrap_or_else(|| {
            misfit.get_or_insert((index, number));
            T::default()
        })
    });
    let Some((index, number)) = misfit else { return array };
    let message = format!(
        "the value at place {index} is {number:?}, which {} cannot hold; use a type that can",
        T::DTYPE
    );
    Err(Error::new(ErrorKind::DType, message))
}

/// The values of `array`, whose elements are `From`, as `To`.
pub fn converted<From: FromNumber, To: FromNumber>(array: &Array) -> tannin::Result<Array> {
    let bytes = array.bytes()?;
    let values = bytemuck::cast_slice::<_, From>(&bytes);
    collect::<To>(&array.shape(), |index| values[index].into())
}

/// The values of `array`, whose elements may be blocks, as `To`.
pub fn expanded<To: FromNumber>(array: &Array) -> tannin::Result<Array> {
    let bytes = array.bytes()?;
    let mut numbers = bytes.numbers();
    collect::<To>(&array.shape(), |_| numbers.next().expect("there is one for each place"))
}

/// The bytes that one element takes.
pub fn size(dtype: DType) -> Result<usize> {
    with_element!(dtype, T => Ok(size_of::<T>()))
}

/// The bytes from one element to the next along each axis, in row-major order.
pub fn strides(shape: &[usize], item_size: usize) -> Vec<isize> {
    let inner = |axis: usize| shape[axis + 1..].iter().product::<usize>();
    (0..shape.len()).map(|axis| (item_size * inner(axis)) as isize).collect()
}

/// The work, for [`crate::vm::run`], of a few nanoseconds on each element.
pub fn work(shape: &Shape) -> u64 {
    shape.elements() as u64 * 128
}
