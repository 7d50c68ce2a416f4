//! Building the graph, and asking about its nodes.

use super::{Session, Tensor};
use crate::error::{Result, ensure};
use crate::fallible;
use crate::graph::{Graph, NodeId, Op, Source, View};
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

    /// Pins `tensor`, and returns a leaf that reads whatever was last computed for it. A plan
    /// built on the leaf uses another plan's result without computing it again. A leaf is
    /// returned as it is.
    pub fn stored(&mut self, tensor: Tensor) -> Result<Tensor> {
        let mut owner = self.node(tensor)?;
        self.settle();
        // A view is made again on the stored base, without any writes on the way.
        let mut views = Vec::new();
        while self.graph[owner].window().is_some() {
            if let Source::View(view, _) = &self.graph[owner].source {
                fallible::push(&mut views, View::clone(view))?;
            }
            owner = self.graph[owner].work().1[0];
        }
        let leaf = match self.graph[owner].source {
            Source::Computed(..) | Source::View(..) => self
                .grow(|graph| graph.derive(Source::Stored(owner)).inspect(|_| graph.pin(owner)))?,
            _ => self.tensor_handle(self.graph[owner].serial),
        };
        views.into_iter().rev().try_fold(leaf, |x, view| self.view(x, view))
    }

    /// Pins `tensor`: from the next compute on it has storage of its own, and can be read. Pinning
    /// a view pins its base.
    pub fn set_output(&mut self, tensor: Tensor) -> Result<()> {
        self.graph.pin(self.node(tensor)?);
        Ok(())
    }

    /// Names `tensor` for error messages, summaries, drawings and profiles.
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

    pub(super) fn apply(
        &mut self,
        op: Op,
        operands: impl IntoIterator<Item = Tensor>,
    ) -> Result<Tensor> {
        let operands = operands.into_iter().map(|tensor| self.node(tensor));
        self.derive(Source::Computed(op, operands.collect::<Result<_>>()?))
    }

    pub(super) fn view(&mut self, x: Tensor, view: View) -> Result<Tensor> {
        self.derive(Source::View(Box::new(view), self.node(x)?))
    }

    fn derive(&mut self, source: Source) -> Result<Tensor> {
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
