//! The operands and settings of ops. A refusal calls each by its name in Ruby.

use magnus::prelude::*;
use magnus::{RArray, Ruby, Symbol, Value};
use tannin::{
    DType, ErrorKind, Interpolation, LossReduction, Padding, Pairing, Shape, Tensor, has_room_for,
};

use crate::convert::{self, describe};
use crate::error::{Result, refuse};
use crate::session::Node;

pub trait Argument: Sized {
    fn read(name: &str, value: Value) -> Result<Self>;
}

pub fn must_be<T>(kind: ErrorKind, name: &str, wanted: &str, value: Value) -> Result<T> {
    let given = match <&Node>::try_convert(value) {
        Ok(_) => "a tensor, since it is fixed when the op is added".into(),
        Err(_) => describe(value),
    };
    refuse(kind, format!("{name} must be {wanted}, not {given}"))
}

impl Argument for Tensor {
    fn read(name: &str, value: Value) -> Result<Self> {
        <&Node>::try_convert(value).map(|node| node.0).or_else(|_| {
            let message = format!(
                "{name} must be a node, not {}; declare an input or a weight, and upload the \
                 value to it",
                describe(value)
            );
            refuse(ErrorKind::Handle, message)
        })
    }
}

impl Argument for usize {
    fn read(name: &str, value: Value) -> Result<Self> {
        convert::count(name, value)
    }
}

impl Argument for isize {
    fn read(name: &str, value: Value) -> Result<Self> {
        match convert::integer(value) {
            Some(integer) => Ok(integer as Self),
            None => must_be(ErrorKind::Argument, name, "a 64-bit Integer", value),
        }
    }
}

impl Argument for i32 {
    fn read(name: &str, value: Value) -> Result<Self> {
        match convert::integer(value).and_then(|integer| integer.try_into().ok()) {
            Some(integer) => Ok(integer),
            None => must_be(ErrorKind::Argument, name, "a 32-bit Integer", value),
        }
    }
}

impl Argument for f64 {
    fn read(name: &str, value: Value) -> Result<Self> {
        match convert::number(&Ruby::get_with(value), value)? {
            Some(number) => Ok(number),
            None => must_be(ErrorKind::DType, name, "a real number within range", value),
        }
    }
}

impl Argument for f32 {
    fn read(name: &str, value: Value) -> Result<Self> {
        match tannin::Element::from_number(f64::read(name, value)?) {
            Some(number) => Ok(number),
            None => must_be(ErrorKind::DType, name, "within the range of float32", value),
        }
    }
}

impl Argument for bool {
    fn read(name: &str, value: Value) -> Result<Self> {
        let refusal = || must_be(ErrorKind::Argument, name, "true or false", value);
        convert::truth(value).map_or_else(refusal, Ok)
    }
}

impl Argument for DType {
    fn read(_: &str, value: Value) -> Result<Self> {
        Ok(convert::text(value)?.parse()?)
    }
}

impl Argument for Shape {
    fn read(_: &str, value: Value) -> Result<Self> {
        convert::shape(value)
    }
}

impl Argument for Pairing {
    fn read(name: &str, value: Value) -> Result<Self> {
        match Symbol::from_value(value).and_then(|symbol| symbol.name().ok()).as_deref() {
            Some("halves") => Ok(Self::Halves),
            Some("adjacent") => Ok(Self::Adjacent),
            _ => must_be(ErrorKind::Argument, name, ":halves or :adjacent", value),
        }
    }
}

impl Argument for LossReduction {
    fn read(name: &str, value: Value) -> Result<Self> {
        match convert::text(value)?.as_str() {
            "mean" => Ok(Self::Mean),
            "sum" => Ok(Self::Sum),
            "none" => Ok(Self::None),
            "batchmean" => Ok(Self::BatchMean),
            _ => must_be(ErrorKind::Argument, name, ":mean, :sum, :batchmean or :none", value),
        }
    }
}

impl Argument for Padding {
    fn read(name: &str, value: Value) -> Result<Self> {
        match convert::text(value)?.as_str() {
            "constant" => Ok(Self::Constant),
            "reflect" => Ok(Self::Reflect),
            "replicate" => Ok(Self::Replicate),
            "circular" => Ok(Self::Circular),
            _ => must_be(
                ErrorKind::Argument,
                name,
                ":constant, :reflect, :replicate or :circular",
                value,
            ),
        }
    }
}

impl Argument for Interpolation {
    fn read(name: &str, value: Value) -> Result<Self> {
        let wanted = ":nearest, :nearest_exact, :linear, :bilinear, :trilinear, :bicubic or :area";
        match convert::text(value)?.as_str() {
            "nearest" => Ok(Self::Nearest),
            "nearest_exact" | "nearest-exact" => Ok(Self::NearestExact),
            "linear" | "bilinear" | "trilinear" => Ok(Self::Linear),
            "bicubic" => Ok(Self::Cubic),
            "area" => Ok(Self::Area),
            _ => must_be(ErrorKind::Argument, name, wanted, value),
        }
    }
}

impl Argument for String {
    fn read(_: &str, value: Value) -> Result<Self> {
        convert::text(value)
    }
}

impl<T: Argument> Argument for Option<T> {
    fn read(name: &str, value: Value) -> Result<Self> {
        (!value.is_nil()).then(|| T::read(name, value)).transpose()
    }
}

/// An Array, or one item alone.
impl<T: Argument> Argument for Vec<T> {
    fn read(name: &str, value: Value) -> Result<Self> {
        let Some(items) = RArray::from_value(value) else { return Ok(vec![T::read(name, value)?]) };
        let mut read = Self::new();
        if read.try_reserve_exact(items.len()).is_err() {
            return refuse(ErrorKind::Memory, format!("out of memory for the items of {name}"));
        }
        // The list doubles as it grows.
        if !has_room_for(2 * items.len() * size_of::<T>()) {
            return refuse(ErrorKind::Memory, format!("out of memory for the items of {name}"));
        }
        let name = format!("each item of {name}");
        items.into_iter().try_for_each(|item| T::read(&name, item).map(|item| read.push(item)))?;
        Ok(read)
    }
}

/// A count for each of `N` axes, or one Integer for all of them.
impl<const N: usize> Argument for [usize; N] {
    fn read(name: &str, value: Value) -> Result<Self> {
        if RArray::from_value(value).is_none() {
            return Ok([usize::read(name, value)?; N]);
        }
        Vec::read(name, value)?.try_into().or_else(|given: Vec<usize>| {
            let count = given.len();
            let message = format!("{name} must be an Integer or an Array of {N}, not of {count}");
            refuse(ErrorKind::Argument, message)
        })
    }
}
