//! Buffers: memory that belongs to no session.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::NonNull;

use super::errors::{or_code, or_null, status};
use super::slots::Slots;
use super::{device, number, pointer, tnn_buffer};
use crate::backend::memory::{Buffer, BufferType};
use crate::error::{Result, error};

/// For tnn_session_allocate_weights: the type of memory that the session computes in.
pub const TNN_BUFFER_OWN: c_int = 0;
/// The buffer type of ordinary memory.
pub const TNN_BUFFER_HOST: c_int = 1;
/// The buffer type of host memory that is never paged out. The system limits how much there is.
pub const TNN_BUFFER_PINNED_HOST: c_int = 2;
/// The buffer type of the caller's memory, from tnn_buffer_borrow.
pub const TNN_BUFFER_BORROWED: c_int = 3;
/// The buffer type of a device's memory, which the host cannot address.
pub const TNN_BUFFER_DEVICE: c_int = 4;

/// A flag of tnn_buffer_borrow and tnn_weight_bind: the library may write to the memory.
pub const TNN_WRITABLE: c_int = 8;

/// Tells the caller that the library has finished with borrowed memory.
pub type tnn_release_callback = Option<unsafe extern "C" fn(context: *mut c_void)>;

static BUFFERS: Slots<Buffer> = Slots::new();

/// Calls the caller's callback when it is dropped.
struct Release(tnn_release_callback, *mut c_void);

// SAFETY: the header says that the callback may be called on any thread.
unsafe impl Send for Release {}
// SAFETY: a shared reference gives access to nothing.
unsafe impl Sync for Release {}

impl Drop for Release {
    fn drop(&mut self) {
        if let Some(release) = self.0 {
            // SAFETY: the caller gave this callback and this context together.
            unsafe { release(self.1) }
        }
    }
}

pub fn export(make: impl FnOnce() -> Result<Buffer>) -> Result<*mut tnn_buffer> {
    BUFFERS.insert(make)
}

/// A clone, so that threads use one handle side by side.
pub fn import(b: *mut tnn_buffer) -> Result<Buffer> {
    BUFFERS.with(b, |buffer, _| Ok(buffer.clone()))
}

pub fn type_code(buffer_type: &BufferType) -> c_int {
    match buffer_type.name() {
        "host" => TNN_BUFFER_HOST,
        "pinned_host" => TNN_BUFFER_PINNED_HOST,
        "borrowed" => TNN_BUFFER_BORROWED,
        _ => TNN_BUFFER_DEVICE,
    }
}

/// The type that a code names all by itself.
pub fn host_type(code: c_int) -> Result<BufferType> {
    match code {
        TNN_BUFFER_HOST => Ok(BufferType::host()),
        TNN_BUFFER_PINNED_HOST => Ok(BufferType::pinned_host()),
        _ => Err(error!(
            Argument,
            "cannot allocate buffer type {code}; use TNN_BUFFER_HOST or TNN_BUFFER_PINNED_HOST"
        )),
    }
}

/// Allocates `size` zero bytes of TNN_BUFFER_HOST or TNN_BUFFER_PINNED_HOST memory. The caller
/// frees the handle with tnn_buffer_free.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_buffer_new(buffer_type: c_int, size: usize) -> *mut tnn_buffer {
    or_null(|| export(|| host_type(buffer_type)?.allocate(size)))
}

/// tnn_buffer_new, in the memory that the back end of this name computes in.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_buffer_new_on(backend: *const c_char, size: usize) -> *mut tnn_buffer {
    // SAFETY: the caller passes a C string.
    or_null(|| export(|| unsafe { device::named(backend) }?.buffer_type.allocate(size)))
}

/// Makes a buffer of the caller's own `size` bytes, which are never copied, packed or moved.
/// `flags` is 0 for read-only memory, or TNN_WRITABLE. The caller frees the handle with
/// tnn_buffer_free.
///
/// The bytes must stay valid until every handle to the buffer, and every session with a weight in
/// it, is freed. Then `release(context)` is called once, on whichever thread finished last, unless
/// `release` is NULL. It is not called if this call fails. While a call uses the buffer nothing
/// else may write the bytes, nor read them if that call writes. No other writable buffer may cover
/// them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_buffer_borrow(
    data: *const c_void,
    size: usize,
    flags: c_int,
    release: tnn_release_callback,
    context: *mut c_void,
) -> *mut tnn_buffer {
    or_null(|| {
        let writable = number::flag(flags, TNN_WRITABLE, "TNN_WRITABLE")?;
        let bytes: NonNull<[u8]> = pointer::region("data", data.cast(), size)?;
        // SAFETY: the caller's promises are those that `borrowed` asks for.
        export(|| Ok(unsafe { Buffer::borrowed(bytes, writable, Release(release, context)) }))
    })
}

/// Frees a handle. The memory lasts as long as any other handle to it, or any session with a weight
/// in it. NULL is ignored.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_buffer_free(b: *mut tnn_buffer) {
    BUFFERS.free(b);
}

/// A buffer's size in bytes, or a negative error code.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_buffer_size(b: *mut tnn_buffer) -> i64 {
    or_code(|| Ok(import(b)?.size() as i64))
}

/// A buffer's TNN_BUFFER_* type, or a negative error code.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_buffer_type(b: *mut tnn_buffer) -> c_int {
    or_code(|| Ok(type_code(import(b)?.buffer_type())))
}

/// 1 if two handles name the same buffer, 0 if not, or a negative error code.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_buffer_equal(a: *mut tnn_buffer, b: *mut tnn_buffer) -> c_int {
    or_code(|| Ok((import(a)? == import(b)?).into()))
}

/// Writes `size` bytes from byte `offset`, as though no weight in the buffer were packed. It waits
/// for any plan that is using the buffer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_buffer_set(
    b: *mut tnn_buffer,
    data: *const c_void,
    offset: usize,
    size: usize,
) -> c_int {
    // SAFETY: the caller passes `size` bytes.
    status(|| import(b)?.set_bytes(offset, unsafe { pointer::slice("data", data.cast(), size) }?))
}

/// Reads `size` bytes from byte `offset`, as though no weight in the buffer were packed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_buffer_get(
    b: *mut tnn_buffer,
    data: *mut c_void,
    offset: usize,
    size: usize,
) -> c_int {
    status(|| {
        // SAFETY: the caller has room for `size` bytes.
        import(b)?.get_bytes(offset, unsafe { pointer::slice_mut("data", data.cast(), size) }?)
    })
}
