//! The closed set of ops, and the way to their shape rules.

use std::fmt;

use super::{elementwise, linalg};
use crate::error::{Result, ensure};
use crate::tensor::{DType, Shape, TensorType};

/// The most operands that any op takes.
pub const MAX_OPERANDS: usize = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Op {
    /// Operands `x` and `w`: each row of `x` times the matrix `w`, or times its transpose.
    MatMul {
        transposed: bool,
    },
    Unary(Unary),
    /// Two operands, broadcast against each other.
    Binary(Binary),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Unary {
    /// The tanh form.
    Gelu,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Binary {
    Add,
}

/// An operand as a shape rule sees it. It prints as its name and shape.
pub(super) struct Operand<'a> {
    pub label: super::Label<'a>,
    pub ty: TensorType,
}

impl Op {
    pub fn name(self) -> &'static str {
        match self {
            Self::MatMul { .. } => "matmul",
            Self::Unary(Unary::Gelu) => "gelu",
            Self::Binary(Binary::Add) => "add",
        }
    }

    /// The type of the result, or why the operands do not fit.
    pub(super) fn infer(self, operands: &[Operand]) -> Result<TensorType> {
        let shape = self.shape(operands).map_err(|e| e.within(self.name()))?;
        let dtype = DType::F32;
        Ok(TensorType { dtype, shape })
    }

    fn shape(self, operands: &[Operand]) -> Result<Shape> {
        for operand in operands {
            let dtype = operand.ty.dtype;
            ensure!(dtype == DType::F32, DType, "{operand} holds {dtype}; declare it as float32");
        }
        match self {
            Self::MatMul { transposed } => linalg::matmul(&operands[0], &operands[1], transposed),
            Self::Unary(_) => Ok(operands[0].ty.shape),
            Self::Binary(_) => elementwise::broadcast(&operands[0], &operands[1]),
        }
    }
}

impl fmt::Display for Operand<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.label, self.ty.shape)
    }
}
