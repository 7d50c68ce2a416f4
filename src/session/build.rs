//! Building the graph, and asking about its nodes.

use super::{Session, Tensor};
use crate::error::{Result, ensure};
use crate::graph::{Axes, Fit, Graph, NodeId, Op, Source, View};
use crate::tensor::{DType, Layout, Shape, TensorType};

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
        let id = self.node(tensor)?;
        self.infer_shapes();
        let stored = self.grow(|graph| graph.stored(id))?;
        self.graph.pin(self.graph.base(id));
        Ok(stored)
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
        ensure!(
            !node.keeps_rank || shape.len() == old.shape.len(),
            Shape,
            "resize: a gradient was built for {} as {}, so it cannot become {}; keep its number \
             of axes, or build the graph again",
            node.label(),
            old.shape,
            new.shape
        );
        if new != *old {
            self.graph.resize(id, new);
            self.store.forget(id);
        }
        Ok(())
    }

    /// The shape of `tensor`, given the shapes that the inputs have now.
    #[inline]
    pub fn shape(&mut self, tensor: Tensor) -> Result<Shape> {
        Ok(self.inferred_type(tensor)?.shape)
    }

    /// The element type of `tensor`.
    #[inline]
    pub fn dtype(&mut self, tensor: Tensor) -> Result<DType> {
        Ok(self.inferred_type(tensor)?.dtype)
    }

    pub(crate) fn type_of(&mut self, tensor: Tensor) -> Result<TensorType> {
        self.inferred_type(tensor).copied()
    }

    fn inferred_type(&mut self, tensor: Tensor) -> Result<&TensorType> {
        let id = self.node(tensor)?;
        self.infer_shapes();
        self.graph[id].ty()
    }

    /// How the values of `tensor` lie in their storage.
    pub(crate) fn layout_of(&mut self, tensor: Tensor) -> Result<Layout> {
        self.infer_shapes();
        Ok(self.graph.window(self.node(tensor)?)?.layout)
    }

    pub(crate) fn name_of(&self, tensor: Tensor) -> Result<Option<&str>> {
        Ok(self.graph[self.node(tensor)?].name())
    }

    /// Whether `tensor` has outlived any reset.
    pub(crate) fn is_live(&self, tensor: Tensor) -> bool {
        self.graph.find(tensor.serial).is_some()
    }

    /// All that `roots` need, oldest first, but for the nodes of gradients.
    pub(crate) fn needed_by(&self, roots: &[Tensor]) -> Result<Vec<Tensor>> {
        let needed = self.graph.reach(&self.nodes(roots)?, |node| node.op_and_operands().1)?;
        let ids = (0..needed.len()).filter(|&id| needed[id] && self.graph.tape_of(id).is_none());
        Ok(ids.map(|id| self.handle_of(id)).collect())
    }

    pub(crate) fn apply(
        &mut self,
        op: Op,
        operands: impl IntoIterator<Item = Tensor>,
    ) -> Result<Tensor> {
        let operands = operands.into_iter().map(|tensor| self.node(tensor));
        self.derive(Source::Computed(op, operands.collect::<Result<_>>()?))
    }

    pub(super) fn view(&mut self, x: Tensor, view: View) -> Result<Tensor> {
        self.derive(Source::view(view, [self.node(x)?]))
    }

    /// A view of `x` that is in conflict unless it has the shape of `model`.
    pub(super) fn shaped_like(&mut self, x: Tensor, model: Tensor) -> Result<Tensor> {
        self.fit(Fit::Same, x, model)
    }

    /// A view of `x` that takes its shape from `model`, also after a resize.
    pub(super) fn fit(&mut self, fit: Fit, x: Tensor, model: Tensor) -> Result<Tensor> {
        self.derive(Source::view(View::Fit(fit), [self.node(x)?, self.node(model)?]))
    }

    /// Zeros in the shape that `model` has after any resize. They take no memory.
    pub(super) fn spread_zeros(&mut self, model: Tensor) -> Result<Tensor> {
        self.scalar(0.0).and_then(|zero| self.everywhere(zero, model))
    }

    /// The same for any single value.
    pub(super) fn everywhere(&mut self, value: Tensor, model: Tensor) -> Result<Tensor> {
        self.fit(Fit::Spread { axes: Axes::new(&[])?, keep: false }, value, model)
    }

    /// A view of `x` for which a plan computes `next` as well.
    pub(crate) fn then(&mut self, x: Tensor, next: Tensor) -> Result<Tensor> {
        self.derive(Source::view(View::Then, [self.node(x)?, self.node(next)?]))
    }

    pub(super) fn handle_of(&self, id: NodeId) -> Tensor {
        self.tensor_handle(self.graph[id].serial)
    }

    fn derive(&mut self, source: Source) -> Result<Tensor> {
        self.infer_shapes();
        self.grow(|graph| graph.derive(source))
    }

    fn grow(&mut self, add: impl FnOnce(&mut Graph) -> Result<NodeId>) -> Result<Tensor> {
        self.atomically(|s| add(&mut s.graph)).map(|id| self.handle_of(id))
    }

    /// Adds all the nodes that `build` makes to both the graph and the store, or none to either.
    pub(super) fn atomically<R>(
        &mut self,
        build: impl FnOnce(&mut Self) -> Result<R>,
    ) -> Result<R> {
        let before = self.graph.len();
        let outcome = build(self).and_then(|built| self.store.grow_to(&self.graph).map(|()| built));
        if outcome.is_err() && self.graph.len() > before {
            self.graph.truncate(before);
            self.store.truncate(before);
            self.bound.retain(|_, weight| weight.serial < self.graph.serials_used());
        }
        outcome
    }
}
