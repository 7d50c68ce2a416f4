//! The forms in which kernels keep their prepacked weights.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

/// A kernel's own form for the bytes of one tensor on the host. It may pad them, add sums or
/// widen them, so long as it can give them back.
pub trait Packing: Any + Send + Sync {
    /// The size of the packed form in bytes. It starts as zeros, on a cache line.
    fn size(&self) -> usize;

    /// Stores `data` as the plain tensor's bytes from `offset`.
    fn write(&self, packed: &mut [u8], offset: usize, data: &[u8]);

    /// Fetches the plain tensor's bytes from `offset` into `data`.
    fn read(&self, packed: &[u8], offset: usize, data: &mut [u8]);

    /// The plain bytes that are best written at once. Memory gives them up as they are packed.
    fn band(&self) -> usize;

    /// Whether `other` is the same form of the same tensor.
    fn same_as(&self, other: &dyn Packing) -> bool;

    /// Whether a kernel that prefers this form can also read `other`, with the scratch that it
    /// needs for plain bytes.
    fn accepts(&self, other: &dyn Packing) -> bool {
        self.same_as(other)
    }
}

/// How a kernel would like an operand. It must cope with plain bytes in any case, and gets a plain
/// copy of an operand that is packed in a form which it does not accept.
#[derive(Clone)]
#[non_exhaustive]
pub enum Preference {
    /// It reads only plain bytes.
    Plain,
    /// It reads any form, through [`Packing::read`].
    Any,
    /// It is fastest with this form.
    Packed(Arc<dyn Packing>),
}

impl Preference {
    pub(crate) fn accepts(&self, packing: &dyn Packing) -> bool {
        match self {
            Self::Plain => false,
            Self::Any => true,
            Self::Packed(own) => own.accepts(packing),
        }
    }
}

impl fmt::Debug for Preference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Plain => "Plain",
            Self::Any => "Any",
            Self::Packed(_) => "Packed",
        })
    }
}
