//! An op together with the layouts that it works on.

use std::fmt;

use super::{Step, Tables};
use crate::error::{Result, error};
use crate::graph::{Op, Operands, PAGE_LEN, Requirement};
use crate::tensor::{Layout, Shape};

/// An op, and how its operands and its result lie in memory. It prints as a one-line description.
#[derive(Debug, Clone)]
pub struct Operation {
    pub(crate) op: Op,
    pub(crate) operands: Operands<Layout>,
    pub(crate) result: Layout,
}

/// An operand that holds indices: dense int32, each of which must be below `bound`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Indices {
    pub operand: usize,
    pub bound: usize,
    /// One that is allowed all the same.
    pub ignored: Option<i32>,
    noun: &'static str,
    /// What a stray index means, if it is no mistake of its own.
    requirement: Option<Requirement>,
}

impl Operation {
    /// The op and its settings.
    pub fn op(&self) -> &Op {
        &self.op
    }

    /// The operands, in the order that the [`Op`] gives.
    pub fn operands(&self) -> &[Layout] {
        &self.operands
    }

    /// The result.
    pub fn result(&self) -> &Layout {
        &self.result
    }

    pub(crate) fn indices(&self) -> Option<Indices> {
        Indices::of(&self.op, |position| self.operands[position].shape(), self.operands.len())
    }
}

impl Indices {
    pub(crate) fn of_step(tables: &Tables, step: &Step) -> Option<Self> {
        let shape = |position: usize| &tables.values[step.operands[position]].ty.shape;
        Self::of(&step.op, shape, step.operands.len())
    }

    /// For `op` with `count` operands of the given shapes.
    fn of<'a>(op: &Op, shape: impl Fn(usize) -> &'a Shape, count: usize) -> Option<Self> {
        let (operand, bound, noun) = match op {
            Op::GetRows | Op::IndexAdd | Op::SetRows => (1, shape(0)[0], "index"),
            Op::Check(_) => (0, 1, "check"),
            Op::RoutedLinear | Op::RoutedLinearBackward => (1, shape(0)[0], "expert"),
            Op::CrossEntropy(_) | Op::CrossEntropyBackward(_)
                if shape(1).len() < shape(0).len() =>
            {
                (1, shape(0).length_from_end(0), "class")
            }
            Op::TakeAlong | Op::PutAlong | Op::ScatterAlong => {
                (1, shape(0).length_from_end(0), "index")
            }
            Op::Attention(settings) if settings.paged => {
                (3, shape(1).length_from_end(1) / PAGE_LEN, "page")
            }
            Op::Attention(settings) | Op::AttentionBackward { settings, .. } if settings.length => {
                let keys = shape(1).length_from_end(1);
                let covered =
                    (settings.packed && settings.mask).then(|| shape(3).length_from_end(0));
                (count - 1, keys.min(covered.unwrap_or(keys)) + 1, "length")
            }
            _ => return None,
        };
        let ignored = match *op {
            Op::CrossEntropy(ignored) | Op::CrossEntropyBackward(ignored) => Some(ignored),
            _ => None,
        };
        let requirement = if let Op::Check(of) = *op { Some(of) } else { None };
        Some(Self { operand, bound, ignored, noun, requirement })
    }

    /// Checks some of the indices, of which `first` come before these.
    pub(crate) fn check(&self, indices: &[i32], first: usize) -> Result<()> {
        let Self { bound, ignored, noun, .. } = *self;
        let strays = |&index: &i32| {
            Some(index) != ignored && usize::try_from(index).ok().is_none_or(|index| index >= bound)
        };
        let Some(at) = indices.iter().position(strays) else { return Ok(()) };
        if let Some(unmet) = self.requirement {
            return Err(error!(Argument, "{}", unmet.complaint()));
        }
        Err(error!(
            Argument,
            "{noun} {}, at position {}, is out of range; give one that is at least 0 and below \
             {bound}",
            indices[at],
            first + at
        ))
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}(", self.op.name())?;
        for (position, operand) in self.operands.iter().enumerate() {
            write!(f, "{}{operand}", if position == 0 { "" } else { ", " })?;
        }
        write!(f, ") -> {}", self.result)
    }
}
