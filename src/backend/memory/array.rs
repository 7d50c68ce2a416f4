//! Values that belong to no session.

use std::fmt;
use std::sync::Arc;

use super::view::SMALL;
use super::{Access, Buffer, BufferType, Fetch, HostMemory, Memory, multi_lock, read_only};
use crate::error::{Result, ensure, error};
use crate::fallible;
use crate::process::has_room_for;
use crate::process::interrupt;
use crate::tensor::{DType, Element, Layout, Shape, TensorType};

/// A tensor's value, which belongs to no session. Clones are the same array, and any thread may use
/// one.
///
/// The value can live on the host and on each device. It moves when it is first needed somewhere,
/// and that copy is kept until a write makes it stale.
#[derive(Clone)]
pub struct Array {
    pub(crate) buffer: Buffer,
    /// The byte of the first value. Only a view or a placed weight does not fill its buffer.
    pub(crate) start: usize,
    /// Shared, so that an array is small, and the results of one plan allocate none.
    pub(super) layout: Arc<Layout>,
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
            const PIECE: usize = 1 << 16;
            for (piece, elements) in bytemuck::cast_slice_mut(bytes).chunks_mut(PIECE).enumerate() {
                interrupt::check()?;
                for (index, element) in elements.iter_mut().enumerate() {
                    *element = value(piece * PIECE + index);
                }
            }
            Ok(())
        })
    }

    /// Copies elements in row-major order and the machine's byte order, or the blocks of a
    /// quantized type.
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
        self.ty().shape
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.ty().dtype
    }

    /// The size of the elements, in bytes.
    pub fn nbytes(&self) -> usize {
        self.ty().bytes()
    }

    /// Copies the elements out, in row-major order.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        let count = self.shape().elements();
        self.ty().check_values::<T>(count)?;
        let mut values = fallible::with_capacity(count)
            .map_err(|_| error!(Memory, "out of memory for a copy of {}", self.ty()))?;
        self.with_bytes(|bytes| values.extend_from_slice(bytemuck::cast_slice(bytes)))?;
        Ok(values)
    }

    /// Overwrites the value with one of the same shape and type.
    pub fn assign(&self, value: &Self) -> Result<()> {
        value.ty().check_is(self.ty())?;
        self.set_bytes(0, &value.bytes()?)
    }

    /// Writes bytes from `offset` of the row-major form.
    pub fn set_bytes(&self, offset: usize, data: &[u8]) -> Result<()> {
        self.ty().check_range(offset, data.len())?;
        self.check_writable()?;
        self.buffer.write(self.range(), |memory| memory.set(self.start + offset, data))
    }

    /// Reads bytes from `offset` of the row-major form.
    pub fn get_bytes(&self, offset: usize, data: &mut [u8]) -> Result<()> {
        self.ty().check_range(offset, data.len())?;
        if self.buffer.source()?.map_or(Ok(false), |source| source.part(offset, data))? {
            return Ok(());
        }
        let own = if self.layout.is_dense() || data.len() <= SMALL { self } else { self.dense()? };
        let host = own.buffer.guard(Some(&BufferType::host()), Access::Read)?;
        host.memory().gather((own.start, &own.layout), offset, data)
    }

    /// Another array with the present value. They share memory until one of them is written.
    pub fn snapshot(&self) -> Result<Self> {
        ensure!(has_room_for(Buffer::OVERHEAD), Memory, "out of memory for another array");
        match self.buffer.origin() {
            Some(_) => self.gathered(),
            None => Ok(Self::within(self.buffer.snapshot()?, 0, self.ty())),
        }
    }

    /// A count that goes up with every write.
    #[doc(hidden)] // For the Ruby gem; not part of the stable interface.
    pub fn version(&self) -> u64 {
        self.buffer.version()
    }

    /// A [`snapshot`](Self::snapshot) of each of `arrays`, all at one moment, so that no plan or
    /// [`assign_all`](Self::assign_all) comes in between.
    pub fn snapshot_all(arrays: &[&Self]) -> Result<Vec<Self>> {
        multi_lock::snapshots(arrays)
    }

    /// Overwrites the first of each pair with the second, all at one moment, or else changes
    /// nothing. A plan sees all of the old values or all of the new.
    pub fn assign_all(pairs: &[(&Self, &Self)]) -> Result<()> {
        pairs.iter().try_for_each(|(array, value)| value.ty().check_is(array.ty()))?;
        let values = Self::snapshot_all(&fallible::collect(pairs.iter().map(|pair| pair.1))?)?;
        let writes = pairs.iter().zip(values).map(|(pair, value)| Ok((pair.0, value.bytes()?)));
        multi_lock::assign(&writes.collect::<Result<Vec<_>>>()?)
    }

    /// The row-major indices of the values that are true or not 0, as an int32 vector.
    pub fn flat_nonzero(&self) -> Result<Self> {
        let (ty, bytes) = (self.ty(), self.bytes()?);
        let count = ty.shape.elements();
        ensure!(count <= 1 << 31, Shape, "int32 cannot index all of {ty}; take it in parts");
        let indices = || (0..=i32::MAX).zip(bytes.numbers()).filter(|&(_, value)| value != 0.0);
        let mut found = indices();
        Self::from_fn(&[indices().count()], |_| found.next().map_or(0, |(index, _)| index))
    }

    /// Makes sure now that there is a copy which a back end on `buffer_type` can use.
    pub fn copy_to(&self, buffer_type: &BufferType) -> Result<()> {
        self.memory_in(buffer_type).map(drop)
    }

    /// Whether a back end on `buffer_type` could use the value without moving it.
    pub fn is_in(&self, buffer_type: &BufferType) -> Result<bool> {
        self.dense_if_made().unwrap_or(self).buffer.is_in(buffer_type)
    }

    /// Releases every copy now, for all clones. Any later use of the value is an error, but a plan
    /// that is running finishes, and [`Bytes`](crate::Bytes) stay valid. A second call does nothing,
    /// and neither does one on a [`constant`](Self::constant).
    pub fn free(&self) {
        if !self.buffer.is_constant() {
            self.buffer.free();
        }
        self.dense_if_made().map(Self::free);
    }

    /// Another array of this shape and type, which has been freed.
    #[doc(hidden)] // For the Ruby gem; not part of the stable interface.
    pub fn freed_like(&self) -> Result<Self> {
        Ok(Self::over(self.ty(), HostMemory::empty())).inspect(Self::free)
    }

    /// Whether [`free`](Self::free) has been called.
    pub fn is_freed(&self) -> bool {
        self.buffer.is_freed()
    }

    /// Whether `other` has the same shape, and each `|self - other|` is at most
    /// `absolute + relative * |other|`. NaN is close to nothing, and an infinity only to itself.
    pub fn is_close(&self, other: &Self, relative: f64, absolute: f64) -> Result<bool> {
        let close = |(a, b): (f64, f64)| {
            a == b || ((a - b).is_finite() && (a - b).abs() <= absolute + relative * b.abs())
        };
        let (own, others) = (self.bytes()?, other.bytes()?);
        Ok(self.shape() == other.shape() && own.numbers().zip(others.numbers()).all(close))
    }

    /// The value as it is now, at the start of memory that `buffer_type` reaches.
    pub(crate) fn memory_in(&self, buffer_type: &BufferType) -> Result<Arc<dyn Memory>> {
        Ok(self.dense()?.buffer.replica(Some(buffer_type))?.1)
    }

    /// The same array under another shape with as many values.
    pub(crate) fn reshaped(&self, shape: &[usize]) -> Result<Self> {
        Ok(Self::within(self.dense()?.buffer.clone(), 0, TensorType::new(self.dtype(), shape)?))
    }

    /// The dense array at byte `start` of `buffer`.
    pub(crate) fn within(buffer: Buffer, start: usize, ty: TensorType) -> Self {
        Self { buffer, start, layout: Arc::new(Layout::dense(ty)) }
    }

    fn dense_if_made(&self) -> Option<&Self> {
        self.buffer.origin()?.dense.get()
    }

    pub(crate) fn check_writable(&self) -> Result<()> {
        if self.buffer.is_writable() { Ok(()) } else { Err(read_only()) }
    }

    /// An array whose value fills the start of `memory`. The `layout` is dense.
    pub(crate) fn sharing(
        layout: Arc<Layout>,
        buffer_type: BufferType,
        memory: Arc<dyn Memory>,
    ) -> Self {
        Self { buffer: Buffer::new(layout.ty.bytes(), buffer_type, memory), start: 0, layout }
    }

    pub(crate) fn filled_by(
        ty: TensorType,
        fill: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<Self> {
        let mut memory = HostMemory::zeroed(ty.bytes())?;
        fill(memory.bytes_mut()?)?;
        Ok(Self::over(ty, memory))
    }

    pub(crate) fn over(ty: TensorType, memory: HostMemory) -> Self {
        Self::sharing(Layout::dense(ty).into(), BufferType::host(), Arc::new(memory))
    }

    /// An array that asks `source` for its value when that is first used.
    pub(crate) fn deferred(ty: TensorType, source: Arc<dyn Fetch>) -> Self {
        Self::within(Buffer::deferred(ty.bytes(), source), 0, ty)
    }

    pub(crate) fn ty(&self) -> TensorType {
        self.layout.ty
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Array({})", self.ty())
    }
}
