//! Between tensors and Ruby's nested Arrays, with no call into Ruby for an ordinary number.
#![allow(unsafe_code)]

use magnus::prelude::*;
use magnus::rb_sys::{AsRawValue, FromRawValue, protect};
use magnus::value::Flonum;
use magnus::{Fixnum, Float, Integer, RArray, Ruby, Value};
use rb_sys::VALUE;
use tannin::{Array, DType, Element, ErrorKind, MAX_RANK, Shape};

use crate::convert::{self, describe};
use crate::error::{Result, refuse};
use crate::number::with_element;

/// A shape without values takes no memory, so nothing else bounds the Arrays that it stands for.
const MAX_EMPTY_ARRAYS: usize = 1 << 24;
/// How many values are converted between two looks at Ruby's interrupts.
const BETWEEN_INTERRUPTS: usize = 1 << 16;

/// A number, or Arrays of numbers nested evenly. The first items give the shape, unless one is
/// `wanted`. Without a `dtype`, true and false give bool and numbers float32.
pub fn read(
    ruby: &Ruby,
    data: Value,
    wanted: Option<Shape>,
    dtype: Option<DType>,
) -> Result<Array> {
    // One level too many is enough for the error, even from an Array that contains itself.
    let (mut lengths, mut rank, mut first) = ([0; MAX_RANK + 1], 0, data);
    while let Some(array) = RArray::from_value(first).filter(|_| rank <= MAX_RANK) {
        lengths[rank] = array.len();
        (rank, first) = (rank + 1, array.entry(0)?);
    }
    let shape = Shape::new(&lengths[..rank])?;
    check_empty_arrays(&shape)?;
    let inferred = if convert::truth(first).is_some() { DType::Bool } else { DType::F32 };
    with_element!(dtype.unwrap_or(inferred), T => {
        let (path, mut values) = ([0; MAX_RANK], Vec::new());
        if values.try_reserve_exact(shape.elements()).is_err() {
            return refuse(ErrorKind::Memory, format!("out of memory for a tensor of shape {shape}"));
        }
        let (exact, items_read, next_interrupt) = (dtype.is_none(), 0, BETWEEN_INTERRUPTS);
        let mut reader =
            Reader::<T> { ruby, shape: &shape, exact, path, values, items_read, next_interrupt };
        reader.item(data, 0)?;
        Ok(Array::from_slice(wanted.as_ref().unwrap_or(&shape), &reader.values)?)
    })
}

fn check_empty_arrays(shape: &[usize]) -> Result<()> {
    let Some(empty) = shape.iter().position(|&len| len == 0) else { return Ok(()) };
    if shape[..empty].iter().product::<usize>() <= MAX_EMPTY_ARRAYS {
        return Ok(());
    }
    let message = format!(
        "shape {shape:?} is more than 2^24 empty Arrays; make such a tensor with Tannin.zeros, and \
         ask for its shape"
    );
    refuse(ErrorKind::Memory, message)
}

struct Reader<'a, T> {
    ruby: &'a Ruby,
    shape: &'a [usize],
    /// Whether no type was asked for, so that no Integer may be rounded, nor a bool made a number.
    exact: bool,
    /// Where the item at hand is.
    path: [usize; MAX_RANK],
    values: Vec<T>,
    /// The items that were not taken in bulk, and at how many of those and the values together to
    /// look at Ruby's interrupts again.
    items_read: usize,
    next_interrupt: usize,
}

impl<T: Element> Reader<'_, T> {
    fn item(&mut self, item: Value, depth: usize) -> Result<()> {
        match (self.shape.get(depth), RArray::from_value(item)) {
            (None, None) => self.number(item, depth),
            (Some(&len), Some(array)) if array.len() == len => self.items(array, len, depth),
            (_, array) => {
                let what =
                    array.map_or_else(|| describe(item), |a| format!("an Array of {}", a.len()));
                let (place, shape) = (self.place(depth), self.shape);
                let message =
                    format!("{place} is {what}, but the first items give the shape {shape:?}");
                refuse(ErrorKind::Shape, message)
            }
        }
    }

    fn items(&mut self, array: RArray, len: usize, depth: usize) -> Result<()> {
        let mut index = 0;
        loop {
            if depth + 1 == self.shape.len() {
                // SAFETY: no Ruby code runs, and no object is made, while the slice is in use.
                let items = &unsafe { array.as_slice() }[index..];
                index += self.plain_numbers(&items[..items.len().min(BETWEEN_INTERRUPTS)]);
            }
            if index == len {
                return Ok(());
            }
            self.path[depth] = index;
            self.item(array.entry(index as isize)?, depth + 1)?;
            index += 1;
            self.serve_interrupts()?;
            // Either may have run Ruby code, and with it other threads.
            if array.len() != len {
                let message =
                    format!("{} changed while it was read; pass a copy", self.place(depth));
                return refuse(ErrorKind::State, message);
            }
        }
    }

    fn serve_interrupts(&mut self) -> Result<()> {
        self.items_read += 1;
        let progress = self.items_read + self.values.len();
        if progress >= self.next_interrupt {
            self.next_interrupt = progress + BETWEEN_INTERRUPTS;
            self.ruby.thread_check_ints()?;
        }
        Ok(())
    }

    /// Takes items up to the first that needs more care, and says how many.
    fn plain_numbers(&mut self, items: &[Value]) -> usize {
        let (before, exact) = (self.values.len(), self.exact);
        let plain = |&item| match T::DTYPE {
            DType::Bool => convert::truth(item).map(f64::from),
            _ => plain_number(item, exact),
        };
        self.values.extend(items.iter().map_while(|item| T::from_number(plain(item)?)));
        self.values.len() - before
    }

    fn number(&mut self, item: Value, depth: usize) -> Result<()> {
        let truth = convert::truth(item);
        let number = match truth {
            Some(truth) => Some(truth.into()),
            None => convert::number(self.ruby, item)?,
        };
        let dtype = T::DTYPE;
        let fault = match number.and_then(T::from_number) {
            None => format!("which {dtype} cannot hold"),
            Some(_) if self.exact && truth.is_some() != (dtype == DType::Bool) => {
                format!("but the first item makes it {dtype}; give dtype: to mix the two")
            }
            Some(value) if self.exact && is_rounded(self.ruby, item, value.into())? => {
                "which float32 would round; give dtype: :int32, or dtype: :float32 to round it"
                    .into()
            }
            Some(value) => {
                self.values.push(value);
                return Ok(());
            }
        };
        refuse(ErrorKind::DType, format!("{} is {}, {fault}", self.place(depth), describe(item)))
    }

    fn place(&self, depth: usize) -> String {
        self.path[..depth].iter().fold("data".into(), |at, index| format!("{at}[{index}]"))
    }
}

/// Whether `item` is an Integer, and not the `number` that stands for it. Ruby compares exactly.
fn is_rounded(ruby: &Ruby, item: Value, number: f64) -> Result<bool> {
    Ok(Integer::from_value(item).is_some() && !item.equal(ruby.float_from_f64(number))?)
}

/// If the number has to be `exact`, it leaves out an Integer that float32 might round.
#[inline]
fn plain_number(item: Value, exact: bool) -> Option<f64> {
    let is_safe = |integer: &i64| !exact || integer.unsigned_abs() <= 1 << f32::MANTISSA_DIGITS;
    (Flonum::from_value(item).map(Flonum::to_f64))
        .or_else(|| Fixnum::from_value(item).map(Fixnum::to_i64).filter(is_safe).map(|n| n as f64))
        .or_else(|| Float::from_value(item).map(Float::to_f64))
}

/// The elements in `bytes` as nested Arrays. The shape has an axis at least.
pub fn arrays(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Value> {
    check_empty_arrays(shape)?;
    let mut chunk = [0; CHUNK];
    let arrays: Result<_> = with_element!(dtype, T => {
        let values = bytemuck::cast_slice::<_, T>(bytes);
        // SAFETY: this thread has the GVL, and the call is protected.
        Ok(protect(|| unsafe { build(shape, values, &mut chunk) })?)
    });
    // SAFETY: it is the Array that was just made.
    arrays.map(|arrays| unsafe { Value::from_raw(arrays) })
}

/// How many numbers join an Array at once. They wait on the stack, where the collector sees them.
const CHUNK: usize = 128;

/// # Safety
/// It needs the GVL. Ruby raises when memory runs out or it is interrupted, so no caller up to the
/// nearest `protect` may own anything that has to be dropped.
unsafe fn build<T: Element>(shape: &[usize], values: &[T], chunk: &mut [VALUE; CHUNK]) -> VALUE {
    // SAFETY: the caller's promise covers these calls, and `chunk` holds as many objects as is said.
    unsafe {
        let (len, inner) = (shape[0], &shape[1..]);
        if inner.is_empty() && len <= CHUNK {
            box_numbers(values, chunk);
            return rb_sys::rb_ary_new_from_values(len as _, chunk.as_ptr());
        }
        let array = rb_sys::rb_ary_new_capa(len as _);
        if inner.is_empty() {
            for part in values.chunks(CHUNK) {
                box_numbers(part, chunk);
                rb_sys::rb_ary_cat(array, chunk.as_ptr(), part.len() as _);
                rb_sys::rb_thread_check_ints();
            }
        } else {
            let size = inner.iter().product::<usize>();
            for index in 0..len {
                rb_sys::rb_ary_push(array, build(inner, &values[index * size..][..size], chunk));
                rb_sys::rb_thread_check_ints();
            }
        }
        array
    }
}

/// # Safety
/// As for [`build`].
unsafe fn box_numbers<T: Element>(values: &[T], objects: &mut [VALUE]) {
    // SAFETY: the caller has the GVL.
    let ruby = unsafe { Ruby::get_unchecked() };
    for (object, &value) in objects.iter_mut().zip(values) {
        let number: f64 = value.into();
        *object = match T::DTYPE {
            DType::I32 => ruby.integer_from_i64(number as i64).as_raw(),
            DType::Bool => ruby.into_value(number != 0.0).as_raw(),
            _ => ruby.flonum_from_f64(number).map_or_else(AsRawValue::as_raw, AsRawValue::as_raw),
        };
    }
}
