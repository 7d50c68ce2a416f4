//! Loading NVIDIA's libraries, and turning their failures into errors.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::mem::MaybeUninit;

use cudarc::cublas::sys as cublas;
use cudarc::driver::DriverError;
use cudarc::driver::sys::{self, CUresult};
use cudarc::nvrtc::sys as nvrtc;
use once_cell::race::OnceBox;

use crate::error::{Error, ErrorKind, Result, catch_panic, ensure, error};
use crate::process::{fork_count, without_signals};

/// The fork count when CUDA was first touched.
static STARTED: OnceBox<u32> = OnceBox::new();

/// Loads the libraries, and starts the driver.
pub fn start() -> Result<()> {
    // SAFETY: these only try to load a library.
    let is_present = |look: unsafe fn() -> bool| unsafe { look() };
    ensure!(
        is_present(sys::is_culib_present),
        Backend,
        "NVIDIA's driver (libcuda.so.1) was not found"
    );
    STARTED.get_or_init(|| Box::new(fork_count()));
    // SAFETY: it has no precondition. The threads that it starts must not take the host's signals.
    match guarded(|| Ok(without_signals(|| unsafe { sys::cuInit(0) })))? {
        CUresult::CUDA_ERROR_NO_DEVICE => return Err(no_device()),
        status => status.check("start").map_err(|error| error.within(driver_path()))?,
    }
    let others: [(_, unsafe fn() -> bool); 2] = [
        ("cuBLAS (libcublas.so.12 or .13)", cublas::is_culib_present),
        ("NVRTC (libnvrtc.so.12 or .13)", nvrtc::is_culib_present),
    ];
    others.into_iter().try_for_each(|(name, look)| {
        let advice = "install it, and put its folder on LD_LIBRARY_PATH";
        ensure!(is_present(look), Backend, "{name} was not found; {advice}");
        Ok(())
    })?;
    guarded(check_versions)
}

/// The newest CUDA that the driver can run, as in 12080 for 12.8.
pub fn version() -> Result<i32> {
    // SAFETY: it writes the number.
    unsafe { fetch("tell its version", |to| sys::cuDriverGetVersion(to)) }
}

/// Otherwise a device would be listed, and then refuse its first kernel or product.
fn check_versions() -> Result<()> {
    const DOING: &str = "tell its version";
    let (driver, major) = (version()? / 1000, cublas::libraryPropertyType::MAJOR_VERSION);
    // SAFETY: both libraries are there, and each call writes its numbers.
    let libraries = unsafe {
        let compiler = fetch(DOING, |to| nvrtc::nvrtcVersion(to, &mut 0))?;
        let blas = fetch(DOING, |to| cublas::cublasGetProperty(major, to))?;
        [
            ("NVRTC", compiler, path_of(nvrtc::culib().get(b"nvrtcVersion").map(|f| *f).ok())),
            ("cuBLAS", blas, path_of(cublas::culib().get(b"cublasGetProperty").map(|f| *f).ok())),
        ]
    };
    libraries.into_iter().try_for_each(|(name, version, path)| {
        ensure!(
            version <= driver,
            Backend,
            "{name} is from CUDA {version}, and the driver only from {driver} ({path} and {}); \
             upgrade the driver, or use the libraries of CUDA {driver} alone",
            driver_path()
        );
        let advice = "put the folder of one from CUDA 12 or 13 first on LD_LIBRARY_PATH";
        ensure!(version >= 12, Backend, "{name} is from CUDA {version} ({path}); {advice}");
        Ok(())
    })
}

/// Only once the library is known to be there.
fn driver_path() -> String {
    // SAFETY: the symbol is only taken for its address.
    path_of(unsafe { sys::culib().get(b"cuInit") }.map(|symbol| *symbol).ok())
}

/// The file that the loader took a function from, since a machine often has several of each.
fn path_of(function: Option<*mut c_void>) -> String {
    // SAFETY: zeros are a valid `Dl_info`. If `dladdr` succeeds, the name is a C string.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        match function.is_some_and(|address| libc::dladdr(address, &mut found) != 0) {
            true => CStr::from_ptr(found.dli_fname).to_string_lossy().into(),
            false => "an unknown file".into(),
        }
    }
}

pub fn no_device() -> Error {
    error!(Backend, "NVIDIA's driver finds no device; check CUDA_VISIBLE_DEVICES")
}

/// The driver does not survive a fork, so a child must not call it at all.
pub fn check_not_forked() -> Result<()> {
    ensure!(
        STARTED.get().is_none_or(|forks| *forks == fork_count()),
        Backend,
        "CUDA was started before this process forked, and cannot be used in the child; \
         open or list devices only after the fork"
    );
    Ok(())
}

/// Runs calls into the libraries. cudarc panics where one of them lacks a function.
pub fn guarded<T>(calls: impl FnOnce() -> Result<T>) -> Result<T> {
    check_not_forked()?;
    catch_panic(calls).map_err(|error| match error.to_string().split_once("Missing symbol ") {
        Some((_, rest)) => {
            let name = rest.split(':').next().unwrap_or(rest);
            error!(Backend, "NVIDIA's libraries here lack {name}; install those of CUDA 12 or 13")
        }
        None => error,
    })
}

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
        let error = DriverError(self);
        let text = error.error_string().unwrap_or(c"unknown error").to_string_lossy();
        Err(Error::new(kind, format!("CUDA could not {doing}: {text} ({}){advice}", self as u32)))
    }
}
