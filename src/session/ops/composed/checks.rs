//! Checks of the operands and settings of composed ops, whose errors name the caller's own tensors.

use crate::error::{Result, ensure, error};
use crate::session::{Session, Tensor};
use crate::tensor::DType;

pub fn check_axes(s: &mut Session, x: Tensor, axes: &[isize]) -> Result<()> {
    // Asking for the type carries any resize through the graph.
    let id = s.dtype(x).and_then(|_| s.node(x))?;
    axes.iter().try_for_each(|&axis| s.graph.check_axis(id, axis))
}

pub fn check_floats(s: &mut Session, x: Tensor) -> Result<()> {
    let (dtype, label) = (s.dtype(x)?, s.graph[s.node(x)?].label());
    ensure!(dtype.is_float(), DType, "{label} holds {dtype}; cast it to float32");
    Ok(())
}

/// On integers, other libraries' `&` and `~` work bit by bit, so neither meaning is assumed.
pub fn check_bool(s: &mut Session, x: Tensor) -> Result<()> {
    let (dtype, label) = (s.dtype(x)?, s.graph[s.node(x)?].label());
    ensure!(dtype == DType::Bool, DType, "{label} holds {dtype}; compare it, or cast it to bool");
    Ok(())
}

pub fn check_indices(s: &mut Session, x: Tensor) -> Result<()> {
    let dtype = s.dtype(x)?;
    ensure!(dtype == DType::I32, DType, "{} holds {dtype}; give int32 indices", describe(s, x)?);
    Ok(())
}

/// A setting that is to become an int32.
pub fn to_i32(name: &str, value: impl TryInto<i32> + Copy + std::fmt::Display) -> Result<i32> {
    value.try_into().map_err(|_| error!(Argument, "{name} is {value}; stay within int32"))
}

/// How a message names `x`: its label and its shape.
pub fn describe(s: &mut Session, x: Tensor) -> Result<String> {
    let shape = s.shape(x)?;
    Ok(format!("{} {shape}", s.graph[s.node(x)?].label()))
}
