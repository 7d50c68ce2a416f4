//! Values that belong to no session.

use std::fmt;
use std::sync::Arc;

use super::Memory;
use super::host::{HostMemory, PLAIN_COPY, Pages};
use crate::error::{Result, ensure, error};
use crate::tensor::{DType, Element, Shape, TensorType};

/// A tensor's value, which belongs to no session. Clones share its memory.
#[derive(Clone)]
pub struct Array {
    ty: TensorType,
    /// The value fills the start of it.
    memory: Arc<dyn Memory>,
}

impl Array {
    /// An array of zeros.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Self> {
        Self::filled_by(TensorType::new(dtype, shape)?, |_| Ok(()))
    }

    /// Copies `values`, which are in row-major order.
    pub fn from_slice<T: Element>(shape: &[usize], values: &[T]) -> Result<Self> {
        TensorType::new(T::DTYPE, shape)?.check_values::<T>(values.len())?;
        Self::from_bytes(T::DTYPE, shape, bytemuck::cast_slice(values))
    }

    /// Asks `value` for the element at each row-major index, in order.
    pub fn from_fn<T: Element>(shape: &[usize], mut value: impl FnMut(usize) -> T) -> Result<Self> {
        Self::filled_by(TensorType::new(T::DTYPE, shape)?, |bytes| {
            for (index, element) in bytemuck::cast_slice_mut(bytes).iter_mut().enumerate() {
                *element = value(index);
            }
            Ok(())
        })
    }

    /// Copies elements in row-major order and the machine's byte order.
    pub fn from_bytes(dtype: DType, shape: &[usize], data: &[u8]) -> Result<Self> {
        let ty = TensorType::new(dtype, shape)?;
        let (bytes, given) = (ty.bytes(), data.len());
        ensure!(
            given == bytes,
            Shape,
            "{ty} takes {bytes} bytes, but the data has {given}; check the shape and the dtype"
        );
        Self::filled_by(ty, |bytes| {
            bytes.copy_from_slice(data);
            Ok(())
        })
    }

    /// The length of each axis.
    pub fn shape(&self) -> Shape {
        self.ty.shape
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.ty.dtype
    }

    /// The size of the elements, in bytes.
    pub fn nbytes(&self) -> usize {
        self.ty.bytes()
    }

    /// Copies the elements out, in row-major order.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        let count = self.shape().elements();
        self.ty.check_values::<T>(count)?;
        let mut values = Vec::new();
        (values.try_reserve_exact(count))
            .map_err(|_| error!(Memory, "out of memory for a copy of {}", self.ty))?;
        self.with_bytes(|bytes| values.extend_from_slice(bytemuck::cast_slice(bytes)))?;
        Ok(values)
    }

    /// Shows `read` the elements' bytes, in row-major order, aligned for their type.
    pub fn with_bytes<R>(&self, read: impl FnOnce(&[u8]) -> R) -> Result<R> {
        match self.as_host() {
            Some(bytes) => Ok(read(bytes)),
            None => Ok(read(self.on_host()?.as_host().unwrap_or_default())),
        }
    }

    pub(crate) fn as_host(&self) -> Option<&[u8]> {
        self.memory.plain(0..self.nbytes())
    }

    /// The elements of an array that is on the host.
    pub(crate) fn numbers(&self) -> impl Iterator<Item = f64> {
        let (bytes, dtype) = (self.as_host().expect("the array is on the host"), self.dtype());
        bytes.chunks_exact(dtype.size()).map(move |element| dtype.decode(element))
    }

    /// This array, or a copy, for which [`as_host`](Self::as_host) works.
    pub(crate) fn on_host(&self) -> Result<Self> {
        match self.as_host() {
            Some(_) => Ok(self.clone()),
            None => Self::filled_by(self.ty, |bytes| self.memory.get(0, bytes)),
        }
    }

    pub(crate) fn sharing(ty: TensorType, memory: Arc<dyn Memory>) -> Self {
        Self { ty, memory }
    }

    pub(crate) fn filled_by(
        ty: TensorType,
        fill: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<Self> {
        let mut pages = Pages::zeroed(ty.bytes())?;
        fill(pages.bytes_mut()?)?;
        Ok(Self::sharing(ty, Arc::new(HostMemory::new(pages, PLAIN_COPY))))
    }

    /// Checks that this array can be the value of a tensor of type `wanted`.
    pub(crate) fn check_type(&self, wanted: TensorType) -> Result<()> {
        let given = self.ty;
        ensure!(
            given.dtype == wanted.dtype,
            DType,
            "expected {wanted}, but the value is {given}; pass {} values",
            wanted.dtype
        );
        ensure!(
            given.shape == wanted.shape,
            Shape,
            "expected shape {}, but the value has shape {}; pass one that matches",
            wanted.shape,
            given.shape
        );
        Ok(())
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Array({})", self.ty)
    }
}
