//! Loading NVIDIA's libraries, and checking that they go together.
#![allow(unsafe_code)]

use cudarc::cublas::sys::libraryPropertyType;
use cudarc::driver::sys::CUresult;

use super::api::{self, CUBLAS, DRIVER, NVRTC};
use super::status::{Status, fetch};
use crate::backend::gpu::driver::Started;
use crate::error::{Error, Result, catch_panic, ensure, error};
use crate::process::without_signals;

static STARTED: Started = Started::not_yet();

/// The oldest CUDA whose libraries will do, and the newest that is known.
const OLDEST: i32 = 12;
const NEWEST: i32 = 13;

/// Loads the libraries, and starts the driver.
pub fn start() -> Result<()> {
    ensure!(DRIVER.load([1])?, Backend, "NVIDIA's driver (libcuda.so.1) was not found");
    STARTED.now();
    // SAFETY: it has no precondition. The threads that it starts must not take the host's signals.
    match without_signals(|| unsafe { api::cuInit(0) }) {
        CUresult::CUDA_ERROR_NO_DEVICE => return Err(no_device()),
        status => status.check("start").map_err(|error| error.within(DRIVER.path()))?,
    }
    // The newest that the driver can run comes first. One that it cannot is loaded to be named.
    let usable = (version()? / 1000).min(NEWEST);
    let versions = (OLDEST..=usable).rev().chain(usable.max(OLDEST - 1) + 1..=NEWEST);
    let others =
        [("cuBLAS (libcublas.so.12 or .13)", &CUBLAS), ("NVRTC (libnvrtc.so.12 or .13)", &NVRTC)];
    for (name, library) in others {
        let advice = "install it, and put its folder on LD_LIBRARY_PATH";
        ensure!(library.load(versions.clone())?, Backend, "{name} was not found; {advice}");
    }
    check_versions()
}

/// The newest CUDA that the driver can run, as in 12080 for 12.8.
pub fn version() -> Result<i32> {
    // SAFETY: it writes the number.
    unsafe { fetch("tell its version", |to| api::cuDriverGetVersion(to)) }
}

/// Otherwise a device would be listed, and then refuse its first kernel or product.
fn check_versions() -> Result<()> {
    const DOING: &str = "tell its version";
    let (driver, major) = (version()? / 1000, libraryPropertyType::MAJOR_VERSION);
    // SAFETY: each call writes its numbers.
    let libraries = unsafe {
        [
            ("NVRTC", fetch(DOING, |to| api::nvrtcVersion(to, &mut 0))?, NVRTC.path()),
            ("cuBLAS", fetch(DOING, |to| api::cublasGetProperty(major, to))?, CUBLAS.path()),
        ]
    };
    libraries.into_iter().try_for_each(|(name, version, path)| {
        ensure!(
            version <= driver,
            Backend,
            "{name} is from CUDA {version}, and the driver only from {driver} ({path} and {}); \
             upgrade the driver, or use the libraries of CUDA {driver}",
            DRIVER.path()
        );
        let advice = "put the folder of one from CUDA 12 or 13 on LD_LIBRARY_PATH";
        ensure!(version >= OLDEST, Backend, "{name} is from CUDA {version} ({path}); {advice}");
        Ok(())
    })
}

pub fn no_device() -> Error {
    error!(Backend, "NVIDIA's driver finds no device; check CUDA_VISIBLE_DEVICES")
}

/// Runs calls into the libraries, unless this is a forked child.
pub fn guarded<T>(calls: impl FnOnce() -> Result<T>) -> Result<T> {
    STARTED.check_not_forked("CUDA").and_then(|()| catch_panic(calls))
}
