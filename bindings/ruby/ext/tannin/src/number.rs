//! Numbers as elements. One that a type cannot hold is refused, and never becomes infinity.

use tannin::{Array, DType, Element, Error, ErrorKind, Shape};

use crate::error::Result;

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
            other => Err(tannin::Error::no_elements(other).into()),
        }
    };
}
pub(crate) use with_element;

pub fn fit<T: Element>(number: f64) -> tannin::Result<T> {
    T::from_number(number).ok_or_else(|| {
        let message = format!("{} cannot hold {number:?}; use a type that can", T::DTYPE);
        Error::new(ErrorKind::DType, message)
    })
}

/// The values of `array`, whose elements may be blocks, as `dtype`.
pub fn converted(array: &Array, dtype: DType) -> tannin::Result<Array> {
    let (bytes, shape) = (array.bytes()?, array.shape());
    if array.dtype().is_quantized() {
        return Array::from_numbers(dtype, &shape, bytes.numbers());
    }
    with_element!(array.dtype(), T => {
        Array::from_numbers(dtype, &shape, bytemuck::cast_slice::<_, T>(&bytes).iter().copied())
    })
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
