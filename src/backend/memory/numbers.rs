//! Arrays from numbers of types that no tensor has, such as the bytes of an image.

use half::{bf16, f16};

use super::Array;
use crate::error::{Error, Result, ensure, error};
use crate::tensor::{Bool, DType, Element, Shape};

impl Array {
    /// Converts `numbers`, which are in row-major order, to `dtype`, as [`Element::from_number`] does.
    /// One that does not fit is an error.
    ///
    /// ```
    /// # use tannin::{Array, DType};
    /// let pixels = Array::from_numbers(DType::F32, &[3], [0u8, 128, 255])?;
    /// assert_eq!(pixels.to_vec::<f32>()?, [0.0, 128.0, 255.0]);
    /// # Ok::<(), tannin::Error>(())
    /// ```
    pub fn from_numbers(
        dtype: DType,
        shape: &[usize],
        numbers: impl IntoIterator<Item: Into<f64>, IntoIter: ExactSizeIterator>,
    ) -> Result<Self> {
        let (shape, numbers) = (Shape::new(shape)?, numbers.into_iter().map(Into::into));
        let (count, given) = (shape.elements(), numbers.len());
        ensure!(given == count, Shape, "shape {shape} takes {count} values, but there are {given}");
        match dtype {
            DType::F32 => collect::<f32>(&shape, numbers),
            DType::F16 => collect::<f16>(&shape, numbers),
            DType::BF16 => collect::<bf16>(&shape, numbers),
            DType::I32 => collect::<i32>(&shape, numbers),
            DType::Bool => collect::<Bool>(&shape, numbers),
            _ => Err(Error::no_elements(dtype)),
        }
    }
}

fn collect<T: Element>(shape: &[usize], mut numbers: impl Iterator<Item = f64>) -> Result<Array> {
    let mut misfit = None;
    let array = Array::from_fn(shape, |index| {
        let number = numbers.next().unwrap_or(f64::NAN);
        T::from_number(number).unwrap_or_else(|| {
            misfit.get_or_insert((index, number));
            T::default()
        })
    });
    let Some((index, number)) = misfit else { return array };
    Err(error!(
        DType,
        "the value at index {index} is {number:?}, which {} cannot hold; use a type that can",
        T::DTYPE
    ))
}
