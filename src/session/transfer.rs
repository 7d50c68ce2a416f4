//! Moving values in and out of a session.

use super::run::why_empty;
use super::{Session, Tensor};
use crate::backend::memory::Array;
use crate::error::{Error, Result, ensure};
use crate::graph::{NodeId, Source};
use crate::tensor::Element;

impl Session {
    /// Writes all of an input, a weight or a view of one, in row-major order.
    pub fn upload<T: Element>(&mut self, tensor: Tensor, values: &[T]) -> Result<()> {
        self.check_values::<T>("upload", tensor, values.len())?;
        self.set_bytes(tensor, 0, bytemuck::cast_slice(values))
    }

    /// Reads all of an input, a weight, a computed root or pin, or a view of one of those, in
    /// row-major order.
    pub fn download<T: Element>(&mut self, tensor: Tensor, values: &mut [T]) -> Result<()> {
        self.check_values::<T>("download", tensor, values.len())?;
        self.get_bytes(tensor, 0, bytemuck::cast_slice_mut(values))
    }

    /// Writes bytes of an input, a weight or a view of one, from `offset` of its row-major form.
    /// An input that had no value counts as written afterwards, with zeros elsewhere.
    pub fn set_bytes(&mut self, tensor: Tensor, offset: usize, data: &[u8]) -> Result<()> {
        let id = self.node(tensor)?;
        self.check_writable(id)?;
        let (node, base) = (&self.graph[id], self.graph.base(id));
        let named = |error: Error| error.within(node.label());
        node.ty()?.check_range(offset, data.len()).map_err(named)?;

        let bytes = self.graph[base].ty()?.bytes();
        let needs_zeros = !self.store.is_filled(base) && data.len() < bytes;
        let written = self.store.write(base, bytes, |memory, start| {
            if needs_zeros {
                memory.zero(bytes)?;
            }
            match node.window() {
                Some(view) => memory.scatter((start + view.start(), &view.layout), offset, data),
                None => memory.set(start + offset, data),
            }
        });
        written.map_err(named)
    }

    /// Reads bytes from `offset` of the row-major form of anything that
    /// [`download`](Self::download) can read.
    pub fn get_bytes(&mut self, tensor: Tensor, offset: usize, data: &mut [u8]) -> Result<()> {
        let id = self.node(tensor)?;
        self.infer_shapes();
        let node = &self.graph[id];
        let named = |error: Error| error.within(node.label());
        node.ty()?.check_range(offset, data.len()).map_err(named)?;

        let base = self.filled_owner(self.graph.base(id))?;
        let bytes = self.graph[base].ty()?.bytes();
        let read = self.store.read(base, bytes, |memory, start| match node.window() {
            Some(view) => memory.gather((start + view.start(), &view.layout), offset, data),
            None => memory.get(start + offset, data),
        });
        read.map_err(named)
    }

    /// Writes all of an input or a weight from an array of the same shape and type.
    pub fn assign(&mut self, tensor: Tensor, array: &Array) -> Result<()> {
        let id = self.node(tensor)?;
        self.check_writable(id)?;
        array
            .ty()
            .check_is(*self.graph[id].ty()?)
            .map_err(|error| error.within(self.graph[id].label()))?;
        array.with_bytes(|bytes| self.set_bytes(tensor, 0, bytes))?
    }

    /// The present value of anything that [`download`](Self::download) can read. Nothing that
    /// happens to the session afterwards changes it.
    ///
    /// A result is not copied: the array takes its memory, on a device too, and the next compute
    /// uses other memory.
    pub fn value(&mut self, tensor: Tensor) -> Result<Array> {
        self.infer_shapes();
        self.value_of(self.node(tensor)?)
    }

    pub(super) fn value_of(&mut self, node: NodeId) -> Result<Array> {
        let (ty, window) = (*self.graph[node].ty()?, self.graph[node].window());
        let id = self.filled_owner(window.map_or(node, |window| window.base))?;
        let bytes = self.graph[id].ty()?.bytes();
        let is_whole = window.is_none_or(|window| window.layout.is_dense()) && ty.bytes() == bytes;
        if self.graph[id].is_writable() || !is_whole {
            return Array::filled_by(ty, |bytes| self.get_bytes(self.handle_of(node), 0, bytes));
        }
        self.store.array(id, ty)
    }

    /// Checks that `count` values of `T` are all of `tensor`.
    pub(crate) fn check_values<T: Element>(
        &mut self,
        call: &str,
        tensor: Tensor,
        count: usize,
    ) -> Result<()> {
        let id = self.node(tensor)?;
        if !self.graph[id].is_writable() {
            self.infer_shapes();
        }
        let node = &self.graph[id];
        (node.ty()?.check_values::<T>(count)).map_err(|e| e.within(node.label()).within(call))
    }

    /// Checks that the caller may write `id`.
    fn check_writable(&mut self, id: NodeId) -> Result<()> {
        // Leaves are never in conflict, so several can be resized and written before shapes are inferred.
        if self.graph[id].is_writable() {
            return Ok(());
        }
        self.infer_shapes();
        let node = &self.graph[id];
        ensure!(
            matches!(node.source, Source::View(..))
                && self.graph[self.graph.window(id)?.base].is_writable(),
            Argument,
            "{} is computed, and cannot be written; write an input or a weight",
            node.label()
        );
        self.graph.writable_window(id).map(drop)
    }

    /// The node whose storage holds the value of `id`, if there is a value.
    pub(super) fn filled_owner(&self, id: NodeId) -> Result<NodeId> {
        let owner = self.graph.owner(id);
        if self.store.is_filled(owner) { Ok(owner) } else { Err(why_empty(&self.graph, owner)) }
    }
}
