//! Moving values in and out of a session.

use std::sync::Arc;

use super::spares::is_snug;
use super::{Array, Session, Tensor};
use crate::backend::Buffer;
use crate::error::{Error, Result, ensure};
use crate::tensor::Element;

impl Session {
    /// Writes all of an input or a weight, in row-major order.
    pub fn upload<T: Element>(&mut self, tensor: Tensor, values: &[T]) -> Result<()> {
        self.check_values::<T>("upload", tensor, values.len())?;
        self.set_bytes(tensor, 0, bytemuck::cast_slice(values))
    }

    /// Reads all of an input, a weight, or a computed root or pin, in row-major order.
    pub fn download<T: Element>(&mut self, tensor: Tensor, values: &mut [T]) -> Result<()> {
        self.check_values::<T>("download", tensor, values.len())?;
        self.get_bytes(tensor, 0, bytemuck::cast_slice_mut(values))
    }

    /// Writes bytes of an input or a weight from `offset`. An input that had no value counts as
    /// written afterwards, with zeros elsewhere.
    pub fn set_bytes(&mut self, tensor: Tensor, offset: usize, data: &[u8]) -> Result<()> {
        let id = self.node(tensor)?;
        let node = &self.graph[id];
        ensure!(
            node.is_writable(),
            Argument,
            "{} is computed, and cannot be written; write an input or a weight",
            node.label()
        );
        let (ty, named) = (node.ty()?, |error: Error| error.within(node.label()));
        ty.check_range(offset, data.len()).map_err(named)?;

        let needs_zeros = !self.store.is_filled(id) && data.len() < ty.bytes();
        let buffer = self.store.writable(id, ty.bytes()).map_err(named)?;
        if needs_zeros {
            buffer.zero()?;
        }
        buffer.set(offset, data)?;
        self.store.set_filled(id, true);
        Ok(())
    }

    /// Reads bytes from `offset` of anything that [`download`](Self::download) can read.
    pub fn get_bytes(&mut self, tensor: Tensor, offset: usize, data: &mut [u8]) -> Result<()> {
        self.readable(tensor, offset, data.len())?.get(offset, data)
    }

    /// Writes all of an input or a weight from an array of the same shape and type.
    pub fn assign(&mut self, tensor: Tensor, array: &Array) -> Result<()> {
        let node = &self.graph[self.node(tensor)?];
        if node.is_writable() {
            array.check_type(*node.ty()?).map_err(|e| e.within(node.label()))?;
        }
        array.with_bytes(|bytes| self.set_bytes(tensor, 0, bytes))?
    }

    /// The present value of anything that [`download`](Self::download) can read. Nothing that
    /// happens to the session afterwards changes it.
    ///
    /// A result is not copied: the array takes its buffer, and the next compute uses another.
    pub fn value(&mut self, tensor: Tensor) -> Result<Array> {
        let (ty, id) = (self.type_of(tensor)?, self.graph.owner(self.node(tensor)?));
        let rewritten_in_place = self.graph[id].is_writable();
        let buffer = self.readable(tensor, 0, 0)?;
        if rewritten_in_place {
            return Array::filled_by(ty, |bytes| buffer.get(0, bytes));
        }
        let result = Array::sharing(ty, Arc::clone(buffer));
        if is_snug(buffer, ty.bytes()) {
            return Ok(result);
        }
        // The buffer once held a larger shape, and a small array must not keep all that alive.
        let snug = result.with_bytes(|bytes| self.store.replace(id, bytes))??;
        Ok(Array::sharing(ty, snug))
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
            self.settle();
        }
        let node = &self.graph[id];
        (node.ty()?.check_values::<T>(count)).map_err(|e| e.within(node.label()).within(call))
    }

    /// The buffer that holds the value of `tensor`, if it has one and `size` bytes from `offset`.
    fn readable(&mut self, tensor: Tensor, offset: usize, size: usize) -> Result<&Arc<dyn Buffer>> {
        let id = self.graph.owner(self.node(tensor)?);
        self.settle();
        let node = &self.graph[id];
        let (ty, named) = (node.ty()?, |error: Error| error.within(node.label()));
        ty.check_range(offset, size).map_err(named)?;
        if !self.store.is_filled(id) {
            return Err(self.why_empty(id));
        }
        self.store.readable(id, ty.bytes()).map_err(named)
    }
}
