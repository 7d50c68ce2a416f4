//! The bytes of an array, to read or write where they lie.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::{Access, Array, BufferGuard, BufferType, Memory};
use crate::error::Result;
use crate::tensor::TensorType;

const LARGE: usize = 256 << 10;

/// The bytes of an [`Array`] as they were, in row-major order and aligned for their type. They stay
/// as they are, and where they are, whatever happens to the array.
#[derive(Clone)]
pub struct Bytes {
    ty: TensorType,
    /// Plain, and on the host.
    memory: Arc<dyn Memory>,
}

/// The bytes of an [`Array`], to write where they lie. Other threads' uses of the array wait until
/// this is dropped, and this thread's fail.
pub struct BytesMut(BufferGuard, usize);

impl Array {
    /// Shows `read` the [`bytes`](Self::bytes).
    pub fn with_bytes<R>(&self, read: impl FnOnce(&[u8]) -> R) -> Result<R> {
        Ok(read(&self.bytes()?))
    }

    /// The bytes on the host. That takes no copy, unless a plan has packed them.
    pub fn bytes(&self) -> Result<Bytes> {
        let host = BufferType::host();
        // Most readers make a copy. A large tensor that is still in its file is read for this
        // reader alone, so that it does not stay resident beside that copy. So is a view.
        let mut memory = match self.buffer.origin() {
            Some(_) => self.gathered()?.host_memory()?,
            None if self.unread_bytes() >= LARGE => self.snapshot()?.host_memory()?,
            None => self.host_memory()?,
        };
        if memory.plain(0..self.nbytes()).is_none() {
            memory = memory.duplicate(0..self.nbytes(), &host)?;
        }
        Ok(Bytes { ty: self.ty(), memory })
    }

    /// The bytes on the host, to write. If a plan had packed them, they are unpacked, so for a
    /// matmul's weights prefer [`assign`](Self::assign).
    pub fn bytes_mut(&self) -> Result<BytesMut> {
        self.check_writable()?;
        let mut guard = self.buffer.guard(Some(&BufferType::host()), Access::Write)?;
        guard.memory_mut().host_mut().expect("it is on the host").unpack(&self.range())?;
        Ok(BytesMut(guard, self.nbytes()))
    }
}

impl Bytes {
    /// The elements in row-major order. An `f64` holds every value of every type exactly.
    pub fn numbers(&self) -> impl ExactSizeIterator<Item = f64> {
        self.ty.dtype.values(self)
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.memory.plain(0..self.ty.bytes()).expect("it is plain")
    }
}

impl Deref for BytesMut {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.0.memory().plain(0..self.1).expect("it is plain")
    }
}

impl DerefMut for BytesMut {
    fn deref_mut(&mut self) -> &mut [u8] {
        let bytes = self.0.memory_mut().host_mut().and_then(|host| host.bytes_mut().ok());
        &mut bytes.expect("it is on the host")[..self.1]
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Bytes({})", self.ty)
    }
}

impl fmt::Debug for BytesMut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "BytesMut({} bytes)", self.1)
    }
}
