//! A session, while a model is being written into it.

use std::cell::RefCell;
use std::fmt;

use super::var::{Operand, Var, tensors};
use crate::error::{Result, error};
use crate::session::{Function, Session, Tensor};
use crate::tensor::DType;

/// Lends a session to any number of [`Var`]s.
pub struct Graph<'s>(RefCell<&'s mut Session>);

/// A [`Graph`] without its lifetime, so that a [`Var`] has only one.
pub(super) trait Lender {
    fn lend(&self, to: &mut dyn FnMut(&mut Session)) -> Result<()>;
}

impl Lender for Graph<'_> {
    fn lend(&self, to: &mut dyn FnMut(&mut Session)) -> Result<()> {
        let mut session = self.0.try_borrow_mut().map_err(|_| {
            error!(State, "the graph's session is lent already; use the one that was passed in")
        })?;
        to(&mut session);
        Ok(())
    }
}

impl dyn Lender + '_ {
    pub(super) fn with<R>(&self, call: impl FnOnce(&mut Session) -> Result<R>) -> Result<R> {
        let (mut call, mut outcome) = (Some(call), None);
        self.lend(&mut |session| outcome = call.take().map(|call| call(session)))?;
        outcome.expect("a lender makes the call, or fails")
    }
}

impl<'s> Graph<'s> {
    /// The session can be used again after the last use of the graph and its values.
    pub fn new(session: &'s mut Session) -> Self {
        Self(RefCell::new(session))
    }

    /// A new [input](Session::input).
    pub fn input(&self, dtype: DType, shape: &[usize]) -> Var<'_> {
        self.build(|s| s.input(dtype, shape))
    }

    /// An array, a number or a tensor of the session as a value, to begin an expression with.
    pub fn lift(&self, operand: impl Operand) -> Var<'_> {
        self.build(|s| operand.tensor_in(s))
    }

    /// Whatever `add` makes with the session's own methods.
    pub fn build(&self, add: impl FnOnce(&mut Session) -> Result<Tensor>) -> Var<'_> {
        Var::new(self, add)
    }

    /// A [function](Session::function) from `inputs` to `outputs`, or the first of their errors.
    pub fn function(&self, inputs: &[&Var], outputs: &[&Var]) -> Result<Function> {
        <dyn Lender>::with(self, |s| {
            let (inputs, outputs) = (tensors(s, inputs)?, tensors(s, outputs)?);
            s.function(&inputs, &outputs)
        })
    }
}

impl fmt::Debug for Graph<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Graph").field(&self.0).finish()
    }
}
