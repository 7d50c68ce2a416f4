//! The operands of a case: their values, and how those lie in memory.

use std::fmt;
use std::ops::Range;
use std::rc::Rc;

use crate::tensor::blocks::arbitrary;
use crate::{DType, Random, Result, Session, Tensor, bf16, f16};

pub const NAN: f64 = f64::NAN;
pub const INF: f64 = f64::INFINITY;

/// How an operand lies in its leaf. Whatever it skips holds guard bytes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Form {
    /// All of the leaf, which a back end may pack.
    Whole,
    /// Dense, but one value into the leaf, and so never packed.
    Offset,
    /// With the last two axes exchanged.
    Transposed,
    /// With all the axes in the opposite order.
    Reversed,
    /// With a margin along every axis.
    Sliced,
    /// At every other position along every axis.
    Stepped,
    /// Broadcast along the axis that is this many before the last.
    Repeated(usize),
}

impl Form {
    /// The views that can be written.
    pub const WRITABLE: [Self; 5] =
        [Self::Offset, Self::Transposed, Self::Reversed, Self::Sliced, Self::Stepped];

    pub fn views() -> impl Iterator<Item = Self> {
        Self::WRITABLE.into_iter().chain([Self::Repeated(0), Self::Repeated(1)])
    }
}

/// From a row-major index to its value.
type Values = dyn Fn(usize, &mut Random) -> f64;

#[derive(Clone)]
pub struct Operand {
    pub dtype: DType,
    pub shape: Vec<usize>,
    form: Form,
    values: Rc<Values>,
}

/// Float32, from the standard normal distribution.
pub fn floats(shape: &[usize]) -> Operand {
    let values = Rc::new(|_, random: &mut Random| random.normal().into());
    Operand { dtype: DType::F32, shape: shape.to_vec(), form: Form::Whole, values }
}

/// Float32, from a uniform distribution.
pub fn between(shape: &[usize], Range { start, end }: Range<f64>) -> Operand {
    let value = move |_, random: &mut Random| start + (end - start) * f64::from(random.uniform());
    Operand { values: Rc::new(value), ..floats(shape) }
}

/// Int32, from a uniform distribution.
pub fn ints(shape: &[usize], range: Range<i32>) -> Operand {
    between(shape, range.start.into()..range.end.into()).map(|_, x| x.floor()).of(DType::I32)
}

/// Float32: `values` in turn, over and over.
pub fn cycle<T: Into<f64> + Copy>(shape: &[usize], values: &[T]) -> Operand {
    let values: Vec<f64> = values.iter().map(|&value| value.into()).collect();
    Operand { values: Rc::new(move |index, _| values[index % values.len()]), ..floats(shape) }
}

/// Of a quantized type, with any bits.
pub fn blocks(shape: &[usize], dtype: DType) -> Operand {
    floats(shape).of(dtype)
}

/// Bool. A caller's bytes may stand for true by any number but 0.
pub fn flags(shape: &[usize]) -> Operand {
    ints(shape, -1..3).map(|index, x| if index % 3 == 0 { 0.0 } else { x }).of(DType::Bool)
}

/// An int32 vector.
pub fn list(values: &[i32]) -> Operand {
    cycle(&[values.len()], values).of(DType::I32)
}

impl Operand {
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn of(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }

    pub fn laid(self, form: Form) -> Self {
        Self { form, ..self }
    }

    /// Passes each index and value through `change`.
    pub fn map(self, change: impl Fn(usize, f64) -> f64 + 'static) -> Self {
        let old = self.values;
        Self { values: Rc::new(move |index, random| change(index, old(index, random))), ..self }
    }

    /// With `value` at one row-major index.
    pub fn with(self, at: usize, value: impl Into<f64>) -> Self {
        let value = value.into();
        self.map(move |index, old| if index == at { value } else { old })
    }

    /// With NaN, infinity and minus infinity in turn, one value in every `period`.
    pub fn spoilt(self, period: usize) -> Self {
        self.map(move |index, old| match index % period == period / 2 {
            true => [NAN, INF, -INF][index / period % 3],
            false => old,
        })
    }

    /// The values to upload.
    pub fn bytes(&self, seed: u64) -> Vec<u8> {
        let shape =
            if let Form::Repeated(_) = self.form { &self.leaf_shape() } else { &self.shape };
        let (mut random, mut bytes) = (Random::new(seed), Vec::new());
        if self.dtype.is_quantized() {
            return arbitrary(self.dtype, shape.iter().product(), &mut random);
        }
        for value in (0..shape.iter().product()).map(|index| (self.values)(index, &mut random)) {
            match self.dtype {
                DType::F32 => bytes.extend((value as f32).to_ne_bytes()),
                DType::I32 | DType::Bool => bytes.extend((value as i32).to_ne_bytes()),
                DType::F16 => bytes.extend(f16::from_f64(value).to_ne_bytes()),
                DType::BF16 => bytes.extend(bf16::from_f64(value).to_ne_bytes()),
                _ => unreachable!("blocks have no values of their own"),
            }
        }
        bytes
    }

    pub fn declare_leaf(&self, s: &mut Session) -> Result<Tensor> {
        s.weight(self.dtype, &self.leaf_shape())
    }

    /// Writes `bytes` into `leaf`, and returns the view of it that is the operand.
    pub fn load(&self, s: &mut Session, leaf: Tensor, bytes: &[u8]) -> Result<Tensor> {
        let mut axes = 0..self.shape.len() as isize;
        let view = match self.form {
            Form::Transposed if axes.len() > 1 => s.transpose(leaf, -1, -2),
            Form::Whole | Form::Transposed | Form::Repeated(_) => Ok(leaf),
            Form::Offset => {
                let shape: Vec<_> = self.shape.iter().map(|&length| length as isize).collect();
                s.slice(leaf, 0, 1..).and_then(|flat| s.reshape(flat, &shape))
            }
            Form::Reversed => s.permute(leaf, &axes.rev().collect::<Vec<_>>()),
            Form::Sliced => axes.try_fold(leaf, |x, axis| s.slice(x, axis, 1..)),
            Form::Stepped => axes.try_fold(leaf, |x, axis| s.slice_by(x, axis, .., 2)),
        }?;
        s.set_bytes(view, 0, bytes)?;
        if let Form::Repeated(_) = self.form { s.broadcast_to(view, &self.shape) } else { Ok(view) }
    }

    fn leaf_shape(&self) -> Vec<usize> {
        let (mut shape, rank) = (self.shape.clone(), self.shape.len());
        match self.form {
            Form::Offset => shape = vec![shape.iter().product::<usize>() + 1],
            Form::Transposed if rank > 1 => shape.swap(rank - 2, rank - 1),
            Form::Reversed => shape.reverse(),
            Form::Sliced => shape.iter_mut().for_each(|length| *length += 1),
            Form::Stepped => shape.iter_mut().for_each(|length| *length *= 2),
            Form::Repeated(back) if back < rank => shape[rank - 1 - back] = 1,
            Form::Whole | Form::Transposed | Form::Repeated(_) => {}
        }
        shape
    }
}

impl fmt::Debug for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.dtype, self.shape)?;
        if self.form == Form::Whole { Ok(()) } else { write!(f, " {:?}", self.form) }
    }
}
