//! Persistents whose values lie in a file, or in the caller's memory.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::{Arc, Weak};

use once_cell::race::OnceBox;

use super::axes::shape_for;
use crate::backend::memory::{Array, HostMemory, Mapping};
use crate::capi::errors::status;
use crate::capi::graph::build;
use crate::capi::{pointer, table, tnn_session, tnn_tensor};
use crate::error::{Result, ensure, error};
use crate::process::{Shared, SharedGuard};
use crate::tensor::{DType, TensorType};

/// Bytes that have been attached to a session.
pub struct Region {
    addresses: Range<usize>,
    /// The file that they are part of, if this library mapped it. It then stays mapped, and weights
    /// in it can be packed as its pages are given back.
    file: Option<Arc<Mapping>>,
}

fn files() -> Result<SharedGuard<'static, Vec<Weak<Mapping>>>> {
    static FILES: OnceBox<Shared<Vec<Weak<Mapping>>>> = OnceBox::new();
    FILES.get_or_init(|| Box::new(Shared::new(Vec::new()))).lock_briefly()
}

/// Lets `mapping` be known again by its address, which the caller is about to see.
pub fn publish(mapping: &Arc<Mapping>) -> Result<()> {
    let (mut files, weak) = (files()?, Arc::downgrade(mapping));
    files.retain(|file| file.strong_count() > 0 && !file.ptr_eq(&weak));
    files.push(weak);
    Ok(())
}

impl Region {
    fn new(addresses: Range<usize>) -> Result<Self> {
        let covers = |file: &Arc<Mapping>| {
            let all = file.as_ptr_range();
            all.start.addr() <= addresses.start && addresses.end <= all.end.addr()
        };
        let file = files()?.iter().filter_map(Weak::upgrade).find(covers);
        Ok(Self { addresses, file })
    }

    fn array(&self, ty: TensorType, offset: usize) -> Result<Array> {
        let (len, size) = (ty.bytes(), self.addresses.len());
        ensure!(
            offset <= size && len <= size - offset,
            Argument,
            "{ty} at offset {offset} runs past the end of the {size} bytes that are attached"
        );
        let address = self.addresses.start + offset;
        let memory = match &self.file {
            Some(file) => {
                let start = address - file.as_ptr().addr();
                HostMemory::of_file(file.clone(), start..start + len)
            }
            None => {
                let start = std::ptr::with_exposed_provenance::<u8>(address);
                // SAFETY: whoever attached the bytes keeps them valid for the session's life.
                unsafe {
                    HostMemory::borrowed(pointer::region("base", start, len)?, false, Box::new(()))
                }
            }
        };
        match address.is_multiple_of(ty.dtype.alignment()) {
            true => Ok(Array::over(ty, memory)),
            false => Array::from_bytes(ty.dtype, &ty.shape, memory.bytes()),
        }
    }
}

fn declare(s: *mut tnn_session, dtype: c_int, ne: &[c_int], offset: usize) -> *mut tnn_tensor {
    build(s, |open| {
        let dtype = DType::from_code(dtype)?;
        let ty = TensorType::new(dtype, &shape_for(dtype, ne)?)?;
        let region = open.toy.attached.as_ref().ok_or_else(|| {
            error!(State, "no memory is attached; call tnn_session_attach_weight_mmap first")
        })?;
        open.session.bind(&region.array(ty, offset)?, false)
    })
}

/// Lends a session the bytes that its mapped persistents lie in, once. They are only read. If they
/// came from tnn_gguf_mmap_base the session keeps them mapped, and may pack a weight in place of
/// its pages. Any others must outlive the session.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_session_attach_weight_mmap(
    s: *mut tnn_session,
    base: *const c_void,
    size: usize,
) -> c_int {
    status(|| {
        table::with(s, |open| {
            ensure!(size > 0, Argument, "the size is 0; attach at least 1 byte");
            ensure!(open.toy.attached.is_none(), State, "this session has memory attached already");
            let start = pointer::region("base", base.cast::<u8>(), size)?.expose_provenance().get();
            open.toy.attached = Some(Region::new(start..start.saturating_add(size))?);
            Ok(())
        })
    })
}

/// Declares a read-only persistent [n] whose values are the attached bytes from `offset`.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_input_1d_persistent_mmap(
    s: *mut tnn_session,
    n: c_int,
    dtype: c_int,
    offset: usize,
) -> *mut tnn_tensor {
    declare(s, dtype, &[n], offset)
}

/// The same for [cols, rows].
#[unsafe(no_mangle)]
pub extern "C" fn tnn_input_2d_persistent_mmap(
    s: *mut tnn_session,
    rows: c_int,
    cols: c_int,
    dtype: c_int,
    offset: usize,
) -> *mut tnn_tensor {
    declare(s, dtype, &[cols, rows], offset)
}

/// The same for [ne0, ne1, ne2].
#[unsafe(no_mangle)]
pub extern "C" fn tnn_input_3d_persistent_mmap(
    s: *mut tnn_session,
    ne0: c_int,
    ne1: c_int,
    ne2: c_int,
    dtype: c_int,
    offset: usize,
) -> *mut tnn_tensor {
    declare(s, dtype, &[ne0, ne1, ne2], offset)
}
