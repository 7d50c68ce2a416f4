//! Turning the failures of NVIDIA's libraries into errors.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::mem::MaybeUninit;

use cudarc::driver::sys::CUresult;

use super::api;
use crate::error::{Error, ErrorKind, Result};

/// What one of the libraries answers.
pub trait Status {
    /// `doing` completes "CUDA could not".
    fn check(self, doing: &str) -> Result<()>;
}

/// The value that `call` leaves behind its pointer.
///
/// # Safety
/// If `call` succeeds, it must have written the value.
pub unsafe fn fetch<T, S: Status>(doing: &str, call: impl FnOnce(*mut T) -> S) -> Result<T> {
    let mut value = MaybeUninit::uninit();
    call(value.as_mut_ptr()).check(doing)?;
    // SAFETY: the caller's promise.
    Ok(unsafe { value.assume_init() })
}

impl Status for CUresult {
    fn check(self, doing: &str) -> Result<()> {
        let (kind, advice) = match self {
            Self::CUDA_SUCCESS => return Ok(()),
            Self::CUDA_ERROR_OUT_OF_MEMORY => (ErrorKind::Memory, "; free some tensors"),
            // These stay with the context.
            Self::CUDA_ERROR_ILLEGAL_ADDRESS
            | Self::CUDA_ERROR_MISALIGNED_ADDRESS
            | Self::CUDA_ERROR_ILLEGAL_INSTRUCTION
            | Self::CUDA_ERROR_LAUNCH_FAILED
            | Self::CUDA_ERROR_LAUNCH_TIMEOUT
            | Self::CUDA_ERROR_ASSERT
            | Self::CUDA_ERROR_CONTAINED
            | Self::CUDA_ERROR_HARDWARE_STACK_ERROR
            | Self::CUDA_ERROR_INVALID_ADDRESS_SPACE
            | Self::CUDA_ERROR_INVALID_PC
            | Self::CUDA_ERROR_TENSOR_MEMORY_LEAK
            | Self::CUDA_ERROR_MPS_CLIENT_TERMINATED
            | Self::CUDA_ERROR_EXTERNAL_DEVICE
            | Self::CUDA_ERROR_ECC_UNCORRECTABLE => {
                (ErrorKind::Backend, "; the device cannot be used again until the process restarts")
            }
            Self::CUDA_ERROR_INVALID_IMAGE | Self::CUDA_ERROR_UNSUPPORTED_PTX_VERSION => {
                (ErrorKind::Backend, "; use an NVRTC that is no newer than the driver")
            }
            Self::CUDA_ERROR_STUB_LIBRARY => {
                (ErrorKind::Backend, "; take the toolkit's folder of stubs off LD_LIBRARY_PATH")
            }
            _ => (ErrorKind::Backend, ""),
        };
        let mut text = c"unknown error".as_ptr();
        // SAFETY: it gives a C string that lasts, or else null.
        let text = unsafe {
            api::cuGetErrorString(self, &mut text);
            if text.is_null() { c"unknown error" } else { CStr::from_ptr(text) }.to_string_lossy()
        };
        Err(Error::new(kind, format!("CUDA could not {doing}: {text} ({}){advice}", self as u32)))
    }
}
