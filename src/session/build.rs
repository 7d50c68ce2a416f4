//! Building the graph, and asking about its nodes.

use super::{Session, Tensor};
use crate::error::{Result, ensure};
use crate::graph::{Binary, Graph, NodeId, Op, Source, Unary};
use crate::tensor::{DType, Shape, TensorType};

impl Session {
    /// Declares a tensor that the caller writes before computing, and may [resize](Self::resize).
    pub fn input(&mut self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        self.grow(|graph| graph.push(Source::Input, TensorType::new(dtype, shape)?))
    }

    /// Declares a tensor of fixed shape that starts as zeros and outlives a [reset](Self::reset).
    pub fn weight(&mut self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        self.grow(|graph| graph.push(Source::Weight, TensorType::new(dtype, shape)?))
    }

    /// The ordinary product: `a [.., k]` times `b [k, n]` gives `[.., n]`.
    pub fn matmul(&mut self, a: Tensor, b: Tensor) -> Result<Tensor> {
        self.apply(Op::MatMul { transposed: false }, &[a, b])
    }

    /// `x [.., k]` times the transpose of `w [n, k]` gives `[.., n]`.
    pub fn linear(&mut self, x: Tensor, w: Tensor) -> Result<Tensor> {
        self.apply(Op::MatMul { transposed: true }, &[x, w])
    }

    /// The sum, with NumPy's broadcasting.
    pub fn add(&mut self, a: Tensor, b: Tensor) -> Result<Tensor> {
        self.apply(Op::Binary(Binary::Add), &[a, b])
    }

    /// GELU in its tanh form.
    pub fn gelu(&mut self, x: Tensor) -> Result<Tensor> {
        self.apply(Op::Unary(Unary::Gelu), &[x])
    }

    /// Pins `tensor`, and returns a leaf that reads whatever was last computed for it. A plan
    /// built on the leaf uses another plan's result without computing it again. A leaf is
    /// returned as it is.
    pub fn stored(&mut self, tensor: Tensor) -> Result<Tensor> {
        let owner = self.node(tensor)?;
        if !matches!(self.graph[owner].source, Source::Computed(..)) {
            return Ok(tensor);
        }
        self.settle();
        self.grow(|graph| graph.derive(Source::Stored(owner)).inspect(|_| graph.pin(owner)))
    }

    /// Pins `tensor`: from the next compute on it has storage of its own, and can be read.
    pub fn set_output(&mut self, tensor: Tensor) -> Result<()> {
        self.graph.pin(self.node(tensor)?);
        Ok(())
    }

    /// Names `tensor` for error messages.
    pub fn set_name(&mut self, tensor: Tensor, name: &str) -> Result<()> {
        self.graph.set_name(self.node(tensor)?, name);
        Ok(())
    }

    /// Gives an input a new shape. If that is a change, the input has to be written again, and
    /// the results that depend on it computed again. The next compute reports any conflict.
    pub fn resize(&mut self, input: Tensor, shape: &[usize]) -> Result<()> {
        let id = self.node(input)?;
        let node = &self.graph[id];
        ensure!(
            node.source == Source::Input,
            Argument,
            "resize: {} is not an input; resize the inputs, and the results follow",
            node.label()
        );
        let old = node.ty()?;
        let new = TensorType::new(old.dtype, shape)?;
        if new != *old {
            self.graph.resize(id, new);
            self.store.forget(id);
        }
        Ok(())
    }

    /// The shape of `tensor`, given the shapes that the inputs have now.
    pub fn shape(&mut self, tensor: Tensor) -> Result<Shape> {
        Ok(self.type_of(tensor)?.shape)
    }

    /// The element type of `tensor`.
    pub fn dtype(&mut self, tensor: Tensor) -> Result<DType> {
        Ok(self.type_of(tensor)?.dtype)
    }

    pub(crate) fn type_of(&mut self, tensor: Tensor) -> Result<TensorType> {
        let id = self.node(tensor)?;
        self.settle();
        self.graph[id].ty().copied()
    }

    fn apply(&mut self, op: Op, operands: &[Tensor]) -> Result<Tensor> {
        let operands = operands.iter().map(|&tensor| self.node(tensor));
        let source = Source::Computed(op, operands.collect::<Result<_>>()?);
        self.settle();
        self.grow(|graph| graph.derive(source))
    }

    /// Adds a node to both the graph and the store, or to neither.
    fn grow(&mut self, add: impl FnOnce(&mut Graph) -> Result<NodeId>) -> Result<Tensor> {
        self.store.make_room()?;
        let id = add(&mut self.graph)?;
        let node = &self.graph[id];
        self.store.push(node.source == Source::Weight);
        Ok(self.tensor_handle(node.serial))
    }
}
