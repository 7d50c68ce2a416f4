//! The functions of NVIDIA's libraries. cudarc would load an unversioned file before any other,
//! which is often a toolkit's stub or an old NVRTC. So it gives only their types.
#![allow(unsafe_code, non_snake_case, clippy::too_many_arguments)]

use std::ffi::{CStr, CString, c_char, c_int, c_longlong, c_uchar, c_uint, c_ulonglong, c_void};

use cudarc::cublas::sys::{
    cublasComputeType_t, cublasGemmAlgo_t, cublasHandle_t, cublasOperation_t, cublasStatus_t,
    cudaDataType, cudaStream_t, libraryPropertyType,
};
use cudarc::driver::sys::{
    CUcontext, CUdevice, CUdevice_attribute, CUfunction, CUgraph, CUgraphExec, CUlaunchConfig,
    CUmodule, CUresult, CUstream, CUstreamCaptureMode,
};
use cudarc::nvrtc::sys::{nvrtcProgram, nvrtcResult};
use once_cell::race::OnceBox;

use crate::error::{Result, error};

/// A library that is never closed.
pub struct Library {
    name: &'static str,
    functions: &'static [&'static str],
    /// Its file, and the address of each function.
    loaded: OnceBox<(String, Vec<usize>)>,
}

impl Library {
    /// Loads the first of these `versions` that there is, or else an unversioned file. False, if
    /// there is none.
    pub fn load(&self, versions: impl IntoIterator<Item = i32>) -> Result<bool> {
        let endings = versions.into_iter().map(|version| format!(".{version}")).chain(["".into()]);
        let files = endings.map(|ending| terminated(&format!("lib{}.so{ending}", self.name)));
        let mut broken = None;
        let mut handles = files.map(|file| {
            // SAFETY: the name is a C string, and so is the reason for a failure. Loading the same
            // file again only counts it.
            unsafe {
                let handle = libc::dlopen(file.as_ptr(), libc::RTLD_LAZY);
                let reason = handle.is_null().then(|| CStr::from_ptr(libc::dlerror()).to_bytes());
                // The loader names first the file that it lacks, which may be one that this needs.
                if let Some(reason) = reason.filter(|reason| !reason.starts_with(file.as_bytes())) {
                    broken.get_or_insert(format!(
                        "{}: {}",
                        file.to_string_lossy(),
                        reason.escape_ascii()
                    ));
                }
                handle
            }
        });
        let Some(handle) = handles.find(|handle| !handle.is_null()) else {
            let broken = broken.filter(|_| cfg!(target_env = "gnu"));
            return broken.map_or(Ok(false), |reason| Err(error!(Backend, "cannot load {reason}")));
        };
        // SAFETY: the handle is open, and the name is a C string.
        let find = |name: &&str| unsafe { libc::dlsym(handle, terminated(name).as_ptr()) };
        let found: Vec<_> = self.functions.iter().map(find).collect();
        let path = path_of(found[0]);
        if let Some(at) = found.iter().position(|address| address.is_null()) {
            let (name, function) = (self.name, self.functions[at]);
            let advice = "install that of CUDA 12 or 13";
            return Err(error!(Backend, "lib{name} ({path}) lacks {function}; {advice}"));
        }
        let addresses = found.into_iter().map(|address| address.expose_provenance()).collect();
        self.loaded.get_or_init(|| Box::new((path, addresses)));
        Ok(true)
    }

    /// The file that the loader took, since a machine often has several of each.
    pub fn path(&self) -> &str {
        self.loaded.get().map_or("", |loaded| &loaded.0)
    }

    fn function(&self, index: usize) -> *const c_void {
        let (_, addresses) = self.loaded.get().expect("a library is loaded before it is called");
        std::ptr::with_exposed_provenance(addresses[index])
    }
}

fn terminated(text: &str) -> CString {
    CString::new(text).unwrap_or_default()
}

fn path_of(function: *mut c_void) -> String {
    // SAFETY: zeros are a valid `Dl_info`. If `dladdr` succeeds, the name is a C string.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        match libc::dladdr(function, &mut found) {
            0 => "an unknown file".into(),
            _ => CStr::from_ptr(found.dli_fname).to_string_lossy().into(),
        }
    }
}

macro_rules! library {
    ($library:ident, $file:literal, $module:ident, $status:ty;
     $($name:ident($($argument:ident: $type:ty),*);)*) => {
        pub static $library: Library = Library {
            name: $file,
            functions: &[$(stringify!($name)),*],
            loaded: OnceBox::new(),
        };

        #[allow(non_camel_case_types, clippy::enum_variant_names)]
        enum $module {
            $($name),*
        }

        $(
            // Each declaration is held to cudarc's, which is made from NVIDIA's headers.
            const _: unsafe fn($($type),*) -> $status = cudarc::$module::sys::$name;

            pub unsafe fn $name($($argument: $type),*) -> $status {
                type Function = unsafe extern "C" fn($($type),*) -> $status;
                let address = $library.function($module::$name as usize);
                // SAFETY: that is its type. The rest is the caller's promise.
                unsafe { std::mem::transmute::<*const c_void, Function>(address)($($argument),*) }
            }
        )*
    };
}

library! {
    DRIVER, "cuda", driver, CUresult;
    cuInit(flags: c_uint);
    cuCtxEnablePeerAccess(peer: CUcontext, flags: c_uint);
    cuCtxPopCurrent_v2(to: *mut CUcontext);
    cuCtxPushCurrent_v2(context: CUcontext);
    cuDeviceCanAccessPeer(to: *mut c_int, device: CUdevice, peer: CUdevice);
    cuDeviceGet(to: *mut CUdevice, number: c_int);
    cuDeviceGetAttribute(to: *mut c_int, which: CUdevice_attribute, device: CUdevice);
    cuDeviceGetCount(to: *mut c_int);
    cuDeviceGetName(to: *mut c_char, size: c_int, device: CUdevice);
    cuDevicePrimaryCtxRetain(to: *mut CUcontext, device: CUdevice);
    cuDeviceTotalMem_v2(to: *mut usize, device: CUdevice);
    cuDriverGetVersion(to: *mut c_int);
    cuGetErrorString(status: CUresult, to: *mut *const c_char);
    cuGraphDestroy(graph: CUgraph);
    cuGraphExecDestroy(graph: CUgraphExec);
    cuGraphInstantiateWithFlags(to: *mut CUgraphExec, graph: CUgraph, flags: c_ulonglong);
    cuGraphLaunch(graph: CUgraphExec, stream: CUstream);
    cuLaunchKernelEx(config: *const CUlaunchConfig, kernel: CUfunction,
        parameters: *mut *mut c_void, extra: *mut *mut c_void);
    cuMemAlloc_v2(to: *mut u64, size: usize);
    cuMemFree_v2(address: u64);
    cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    cuMemHostRegister_v2(start: *mut c_void, size: usize, flags: c_uint);
    cuMemHostUnregister(start: *mut c_void);
    cuMemcpyDtoDAsync_v2(to: u64, from: u64, size: usize, stream: CUstream);
    cuMemcpyDtoHAsync_v2(to: *mut c_void, from: u64, size: usize, stream: CUstream);
    cuMemcpyHtoDAsync_v2(to: u64, from: *const c_void, size: usize, stream: CUstream);
    cuMemcpyPeerAsync(to: u64, own: CUcontext, from: u64, peer: CUcontext, size: usize,
        stream: CUstream);
    cuMemsetD8Async(to: u64, byte: c_uchar, size: usize, stream: CUstream);
    cuModuleGetFunction(to: *mut CUfunction, module: CUmodule, name: *const c_char);
    cuModuleLoadData(to: *mut CUmodule, image: *const c_void);
    cuStreamBeginCapture_v2(stream: CUstream, mode: CUstreamCaptureMode);
    cuStreamCreate(to: *mut CUstream, flags: c_uint);
    cuStreamDestroy_v2(stream: CUstream);
    cuStreamEndCapture(stream: CUstream, to: *mut CUgraph);
    cuStreamSynchronize(stream: CUstream);
}

library! {
    CUBLAS, "cublas", cublas, cublasStatus_t;
    cublasCreate_v2(to: *mut cublasHandle_t);
    cublasDestroy_v2(handle: cublasHandle_t);
    cublasGemmStridedBatchedEx(handle: cublasHandle_t, a_order: cublasOperation_t,
        b_order: cublasOperation_t, m: c_int, n: c_int, k: c_int, alpha: *const c_void,
        a: *const c_void, a_type: cudaDataType, a_leading: c_int, a_stride: c_longlong,
        b: *const c_void, b_type: cudaDataType, b_leading: c_int, b_stride: c_longlong,
        beta: *const c_void,
        c: *mut c_void, c_type: cudaDataType, c_leading: c_int, c_stride: c_longlong,
        batch: c_int, compute: cublasComputeType_t, algorithm: cublasGemmAlgo_t);
    cublasGetProperty(which: libraryPropertyType, to: *mut c_int);
    cublasSetStream_v2(handle: cublasHandle_t, stream: cudaStream_t);
    cublasSetWorkspace_v2(handle: cublasHandle_t, workspace: *mut c_void, size: usize);
}

library! {
    NVRTC, "nvrtc", nvrtc, nvrtcResult;
    nvrtcVersion(major: *mut c_int, minor: *mut c_int);
    nvrtcCompileProgram(program: nvrtcProgram, count: c_int, options: *const *const c_char);
    nvrtcCreateProgram(to: *mut nvrtcProgram, text: *const c_char, name: *const c_char,
        count: c_int, headers: *const *const c_char, names: *const *const c_char);
    nvrtcDestroyProgram(program: *mut nvrtcProgram);
    nvrtcGetCUBIN(program: nvrtcProgram, to: *mut c_char);
    nvrtcGetCUBINSize(program: nvrtcProgram, to: *mut usize);
    nvrtcGetNumSupportedArchs(to: *mut c_int);
    nvrtcGetPTX(program: nvrtcProgram, to: *mut c_char);
    nvrtcGetPTXSize(program: nvrtcProgram, to: *mut usize);
    nvrtcGetProgramLog(program: nvrtcProgram, to: *mut c_char);
    nvrtcGetProgramLogSize(program: nvrtcProgram, to: *mut usize);
    nvrtcGetSupportedArchs(to: *mut c_int);
}
