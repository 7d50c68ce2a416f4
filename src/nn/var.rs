//! A node that knows its graph, and what can stand beside one in an op.

use std::fmt;

use super::graph::Lender;
use crate::backend::memory::Array;
use crate::error::Result;
use crate::session::{Session, Tensor};
use crate::tensor::{DType, Shape};

/// A node of a [`Graph`](super::Graph), or the first error on the way to it.
#[derive(Clone)]
#[must_use = "an op's error is only seen by whoever uses its result"]
pub struct Var<'g> {
    graph: &'g dyn Lender,
    tensor: Result<Tensor>,
}

/// What an op takes: a [`Var`], an [`Array`], a session's [`Tensor`] or a number.
pub trait Operand {
    /// The node that stands for it. An array is [bound](Session::bind), as writable.
    fn tensor_in(&self, session: &mut Session) -> Result<Tensor>;
}

/// An [`Operand`], or an `Option` of one.
pub trait OptionalOperand {
    /// The node that stands for it, if it is there.
    fn optional_tensor_in(&self, session: &mut Session) -> Result<Option<Tensor>>;
}

/// An operand that is left out.
pub const NONE: Option<Tensor> = None;

impl<'g> Var<'g> {
    pub(super) fn new(
        graph: &'g dyn Lender,
        add: impl FnOnce(&mut Session) -> Result<Tensor>,
    ) -> Self {
        Self { graph, tensor: graph.with(add) }
    }

    /// The session's handle for this node, or the error that it carries.
    pub fn tensor(&self) -> Result<Tensor> {
        self.tensor.clone()
    }

    /// Its shape, given those that the inputs have now.
    pub fn shape(&self) -> Result<Shape> {
        self.ask(Session::shape)
    }

    /// Its element type.
    pub fn dtype(&self) -> Result<DType> {
        self.ask(Session::dtype)
    }

    /// Whatever `add` makes of this node with the session's own methods.
    pub fn apply(&self, add: impl FnOnce(&mut Session, Tensor) -> Result<Tensor>) -> Self {
        self.beside(self.ask(add))
    }

    /// An array or a number as a value of the same graph. It carries this one's error, if any.
    pub fn lift(&self, operand: impl Operand) -> Self {
        self.apply(|s, _| operand.tensor_in(s))
    }

    /// The same node, [pinned](Session::set_output).
    pub fn pinned(&self) -> Self {
        self.apply(|s, x| s.set_output(x).map(|()| x))
    }

    /// The same node, [named](Session::set_name).
    pub fn named(&self, name: &str) -> Self {
        self.apply(|s, x| s.set_name(x, name).map(|()| x))
    }

    pub(super) fn ask<R>(&self, call: impl FnOnce(&mut Session, Tensor) -> Result<R>) -> Result<R> {
        self.tensor().and_then(|x| self.graph.with(|s| call(s, x)))
    }

    pub(super) fn beside(&self, tensor: Result<Tensor>) -> Self {
        Self { graph: self.graph, tensor }
    }
}

impl fmt::Debug for Var<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ask(Session::type_of) {
            Ok(ty) => write!(f, "Var({ty})"),
            Err(error) => write!(f, "Var(error: {error})"),
        }
    }
}

pub(super) fn tensors(session: &mut Session, operands: &[impl Operand]) -> Result<Vec<Tensor>> {
    operands.iter().map(|operand| operand.tensor_in(session)).collect()
}

impl Operand for Var<'_> {
    fn tensor_in(&self, _: &mut Session) -> Result<Tensor> {
        self.tensor()
    }
}

impl Operand for Tensor {
    fn tensor_in(&self, _: &mut Session) -> Result<Tensor> {
        Ok(*self)
    }
}

impl Operand for Array {
    fn tensor_in(&self, session: &mut Session) -> Result<Tensor> {
        session.bind(self, true)
    }
}

impl Operand for f32 {
    fn tensor_in(&self, session: &mut Session) -> Result<Tensor> {
        session.scalar(*self)
    }
}

impl Operand for i32 {
    fn tensor_in(&self, session: &mut Session) -> Result<Tensor> {
        session.scalar(*self)
    }
}

impl<T: Operand + ?Sized> Operand for &T {
    fn tensor_in(&self, session: &mut Session) -> Result<Tensor> {
        T::tensor_in(self, session)
    }
}

impl<T: Operand> OptionalOperand for T {
    fn optional_tensor_in(&self, session: &mut Session) -> Result<Option<Tensor>> {
        self.tensor_in(session).map(Some)
    }
}

impl<T: Operand> OptionalOperand for Option<T> {
    fn optional_tensor_in(&self, session: &mut Session) -> Result<Option<Tensor>> {
        self.as_ref().map(|operand| operand.tensor_in(session)).transpose()
    }
}
