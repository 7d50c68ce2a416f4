//! Ops whose shapes depend on values. No plan can hold one, so they work at once on arrays, on the
//! host. Their results are PyTorch's.

use bytemuck::{Zeroable, cast_slice};

use crate::backend::memory::Array;
use crate::error::{Result, ensure, error};
use crate::fallible;
use crate::tensor::{DType, Layout, Shape, TensorType};

impl Array {
    /// A vector of the values where the bool `mask` is true. The two broadcast. Any float becomes
    /// float32.
    pub fn masked_select(&self, mask: &Self) -> Result<Self> {
        let (own, given) = (self.ty(), mask.ty());
        ensure!(
            given.dtype == DType::Bool,
            DType,
            "masked_select: the mask is {given}; compare it, or cast it to bool"
        );
        let shape = broadcast(own.shape, given.shape)?;
        check_countable("masked_select", shape)?;
        let (values, mask) = (self.widened()?.bytes()?, mask.bytes()?);
        let (values, mask): (&[i32], &[i32]) = (cast_slice(&values), cast_slice(&mask));
        let [value_at, mask_at] = [own, given].map(|ty| {
            let layout = Layout::dense(ty).broadcast_to(shape);
            move |index| if ty.shape == shape { index } else { layout.offset(index) }
        });
        let chosen = || (0..shape.elements()).filter(|&index| mask[mask_at(index)] != 0);
        of_words(own.dtype.picked(), chosen().count(), chosen().map(|at| values[value_at(at)]))
    }

    /// The int32 indices of the values that are not 0, as a row for each.
    pub fn nonzero(&self) -> Result<Self> {
        let (shape, found) = (self.shape(), self.flat_nonzero()?.bytes()?);
        let (found, layout): (&[i32], _) = (cast_slice(&found), Layout::dense(self.ty()));
        Self::from_fn(&[found.len(), shape.len()], |index| {
            let (position, axis) = (found[index / shape.len()] as usize, index % shape.len());
            (position / layout.strides()[axis] % shape[axis]) as i32
        })
    }

    /// The different values, least first; each value's int32 index among those; and how often each
    /// occurs. No NaN equals another, and they come last. Any float becomes float32.
    pub fn unique(&self) -> Result<(Self, Self, Self)> {
        check_countable("unique", self.shape())?;
        let (dtype, words) = (self.dtype().picked(), self.widened()?.bytes()?);
        let words: &[i32] = cast_slice(&words);
        let keys = words.iter().enumerate().map(|(at, &word)| (rank(dtype, word), at as u32));
        let mut sorted = fallible::collect(keys).map_err(|_| out_of_memory("unique"))?;
        sorted.sort_unstable();

        let is_number = |key: i32| !dtype.is_float() || key != i32::MAX;
        let runs = || sorted.chunk_by(|a, b| a.0 == b.0 && is_number(a.0));
        let (count, mut inverse) = (runs().count(), zeroed::<i32>("unique", words.len())?);
        for (number, run) in runs().enumerate() {
            run.iter().for_each(|&(_, at)| inverse[at as usize] = number as i32);
        }
        Ok((
            of_words(dtype, count, runs().map(|run| words[run[0].1 as usize]))?,
            Self::from_slice(&self.shape(), &inverse)?,
            of_words(DType::I32, count, runs().map(|run| run.len() as i32))?,
        ))
    }

    /// How often each integer from 0 occurs in an int32 vector, as at least `minlength` int32. With
    /// `weights`, each counts for its number among those, and the result is float32.
    pub fn bincount(&self, weights: Option<&Self>, minlength: usize) -> Result<Self> {
        let (ty, bytes) = (self.ty(), self.bytes()?);
        ensure!(
            ty.dtype == DType::I32 && ty.shape.len() == 1,
            Argument,
            "bincount needs an int32 vector, and this is {ty}; flatten or cast it"
        );
        check_countable("bincount", ty.shape)?;
        let classes: &[i32] = cast_slice(&bytes);
        let least = classes.iter().min().unwrap_or(&0);
        ensure!(*least >= 0, Argument, "bincount counts from 0, and was given {least}; shift it");
        let bins = classes.iter().max().map_or(0, |&most| most as usize + 1).max(minlength);
        let Some(weights) = weights else {
            return Self::filled_by(TensorType::new(DType::I32, &[bins])?, |zeros| {
                let counts: &mut [i32] = bytemuck::cast_slice_mut(zeros);
                classes.iter().for_each(|&class| counts[class as usize] += 1);
                Ok(())
            });
        };
        ensure!(
            weights.shape() == ty.shape,
            Shape,
            "bincount: the weights are {}, and the integers {ty}; give one weight for each",
            weights.ty()
        );
        let positions = classes.iter().map(|&class| class as usize);
        totals("bincount", bins, positions.zip(weights.bytes()?.numbers()))
    }

    /// How many values lie in each of `bins` equal parts from `min` to `max`, as float32. If those
    /// two are equal, the parts go from the least value to the greatest.
    pub fn histc(&self, bins: usize, min: f64, max: f64) -> Result<Self> {
        ensure!(bins > 0, Argument, "histc: bins is 0; give 1 or more");
        let bytes = self.bytes()?;
        // PyTorch works in float32, which decides the part of a value that lies on an edge.
        let is_float = self.dtype().is_float();
        let round =
            |x: f64| if is_float && (x as f32).is_finite() { f64::from(x as f32) } else { x };
        let (mut low, mut high) = (round(min), round(max));
        if low == high {
            let extreme = |beats: fn(&f64, &f64) -> bool| {
                bytes.numbers().reduce(|a, b| if beats(&b, &a) || b.is_nan() { b } else { a })
            };
            (low, high) = extreme(f64::lt).zip(extreme(f64::gt)).unwrap_or((low, high));
        }
        if low == high {
            (low, high) = (low - 1.0, high + 1.0);
        }
        ensure!(
            (0.0..=f64::MAX).contains(&(high - low)),
            Argument,
            "histc cannot divide {low}..{high}; give a finite min and a greater max"
        );
        let part = |x| round(round(round(x - low) * bins as f64) / round(high - low)) as usize;
        let inside = bytes.numbers().filter(|x| (low..=high).contains(x));
        totals("histc", bins, inside.map(|x| (part(x).min(bins - 1), 1.0)))
    }

    /// The same values in a type of four bytes.
    fn widened(&self) -> Result<Self> {
        if self.dtype() == self.dtype().picked() {
            return Ok(self.clone());
        }
        let bytes = self.bytes()?;
        let mut numbers = bytes.numbers();
        Self::from_fn(&self.shape(), |_| numbers.next().unwrap_or_default() as f32)
    }
}

fn broadcast(own: Shape, mask: Shape) -> Result<Shape> {
    Shape::broadcast(&own, &mask).ok_or_else(|| {
        error!(
            Shape,
            "masked_select: cannot broadcast {own} against the mask's {mask}; counting from the \
             end, make each pair of lengths equal or one of them 1"
        )
    })?
}

fn check_countable(op: &str, shape: Shape) -> Result<()> {
    let fits = i32::try_from(shape.elements()).is_ok();
    ensure!(fits, Shape, "{op}: int32 cannot count all of {shape}; take it in parts");
    Ok(())
}

/// An integer that sorts as the value with these bits does. Only NaN among floats has the greatest.
fn rank(dtype: DType, word: i32) -> i32 {
    match dtype {
        DType::I32 => word,
        DType::Bool => (word != 0).into(),
        _ if f32::from_bits(word as u32).is_nan() => i32::MAX,
        _ if word < 0 => -(word & i32::MAX),
        _ => word,
    }
}

/// A vector of `len` values with these bits.
fn of_words(dtype: DType, len: usize, words: impl Iterator<Item = i32>) -> Result<Array> {
    Array::filled_by(TensorType::new(dtype, &[len])?, |bytes| {
        bytemuck::cast_slice_mut(bytes).iter_mut().zip(words).for_each(|(to, word)| *to = word);
        Ok(())
    })
}

/// The float32 sum of the amounts for each of some `bins`.
fn totals(op: &str, bins: usize, amounts: impl Iterator<Item = (usize, f64)>) -> Result<Array> {
    let mut sums = zeroed::<f64>(op, bins)?;
    amounts.for_each(|(bin, amount)| sums[bin] += amount);
    Array::from_fn(&[bins], |bin| sums[bin] as f32)
}

fn zeroed<T: Zeroable>(op: &str, len: usize) -> Result<Vec<T>> {
    fallible::zeroed(len).map_err(|_| out_of_memory(op))
}

fn out_of_memory(op: &str) -> crate::error::Error {
    error!(Memory, "out of memory for {op}; give it fewer values or bins")
}
