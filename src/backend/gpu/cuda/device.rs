//! The devices of this process, and host memory that they can reach directly.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::ptr;

use cudarc::driver::sys::{
    self, CUcontext, CUdevice, CUdevice_attribute as Attribute, CUfunction, CUresult, CUstream,
};
use once_cell::race::OnceBox;

use super::api;
use super::modules::{self, Modules};
use super::start::{self, guarded};
use super::status::{Status, fetch};
use super::stream::CudaStream;
use super::uploads::Uploads;
use crate::backend::gpu::driver::{Driver, Gpu};
use crate::backend::gpu::script::Command;
use crate::error::Result;
use crate::fallible;
use crate::process::without_signals;

/// `CU_STREAM_PER_THREAD`. Copies go here, where they hold up no session's stream.
const THIS_THREAD: CUstream = ptr::without_provenance_mut(2);

/// A kernel may load all of the aligned 16 bytes in which a tensor ends.
const WIDEST_LOAD: usize = 16;

pub struct CudaDevice {
    id: CUdevice,
    pub name: String,
    /// The compute capability, as in 86 for 8.6.
    pub architecture: i32,
    /// How many streaming multiprocessors (SMs) it has.
    pub processors: usize,
    /// Whether a kernel may start while the one before it still runs.
    pub overlaps_launches: bool,
    uploads: Uploads,
    modules: Modules,
    /// The primary context, which other libraries in the process share. It is kept for good.
    context: OnceBox<Handle<CUcontext>>,
}

/// A pointer to an object of NVIDIA's.
#[derive(Clone, Copy)]
pub struct Handle<P>(pub P);

// SAFETY: any thread may use these. Those that only one may use at a time are behind locks.
unsafe impl<T> Send for Handle<*mut T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<*mut T> {}

static DEVICES: OnceBox<Result<Vec<Gpu<CudaDevice>>>> = OnceBox::new();

/// At least one device. The first call starts CUDA.
pub fn all() -> Result<&'static [Gpu<CudaDevice>]> {
    guarded(|| {
        let find = || Box::new(start::start().and_then(|()| enumerate()));
        DEVICES.get_or_init(find).as_deref().map_err(Clone::clone)
    })
}

fn enumerate() -> Result<Vec<Gpu<CudaDevice>>> {
    // SAFETY: it writes the count.
    match unsafe { fetch("count its devices", |to| api::cuDeviceGetCount(to))? } {
        0 => Err(start::no_device()),
        count => (0..count).map(describe).collect(),
    }
}

fn describe(number: i32) -> Result<Gpu<CudaDevice>> {
    const DOING: &str = "describe a device";
    let mut name = [0u8; 256];
    // SAFETY: each call writes its value, and the name no further than the length given.
    let (id, major, minor, processors) = unsafe {
        let id = fetch(DOING, |to| api::cuDeviceGet(to, number))?;
        api::cuDeviceGetName(name.as_mut_ptr().cast(), 255, id).check(DOING)?;
        let attribute = |which| fetch(DOING, |to| api::cuDeviceGetAttribute(to, which, id));
        let major = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        (id, major, minor, attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize)
    };
    let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into();
    // SAFETY: it writes the count.
    let total_bytes = unsafe { fetch(DOING, |to| api::cuDeviceTotalMem_v2(to, id)) }?;
    let (architecture, modules, context) = (10 * major + minor, Modules::new(), OnceBox::new());
    // Older drivers cannot capture such launches.
    let overlaps_launches = architecture >= 90 && start::version()? >= 12_030;
    let uploads = Uploads::new();
    let device = CudaDevice {
        id,
        name,
        architecture,
        processors,
        overlaps_launches,
        uploads,
        modules,
        context,
    };
    Ok(Gpu::new(device, total_bytes))
}

impl CudaDevice {
    /// Only for calls that are [`guarded`].
    fn context(&self) -> Result<CUcontext> {
        let retain = || {
            // SAFETY: it writes the context.
            unsafe { fetch("open a device", |to| api::cuDevicePrimaryCtxRetain(to, self.id)) }
        };
        let open = || without_signals(retain).map(|own| Box::new(Handle(own)));
        self.context.get_or_try_init(open).map(|context| context.0)
    }

    /// Lets this device read `other`'s memory itself. Where it cannot, the driver finds a way.
    fn reach(&self, other: &Self) -> Result<[CUcontext; 2]> {
        let contexts = [self.context()?, other.context()?];
        // SAFETY: the first writes its answer, and the second fails harmlessly if repeated.
        unsafe {
            let ask = |to| api::cuDeviceCanAccessPeer(to, self.id, other.id);
            if fetch("join two devices", ask)? != 0 {
                api::cuCtxEnablePeerAccess(contexts[1], 0);
            }
        }
        Ok(contexts)
    }
}

/// Waits for what has been `started` on this thread's stream.
fn finish(doing: &str, started: CUresult) -> Result<()> {
    started.check(doing)?;
    // SAFETY: this stream always exists.
    unsafe { api::cuStreamSynchronize(THIS_THREAD) }.check(doing)
}

impl Driver for CudaDevice {
    type Stream = CudaStream;

    const COPY_ALIGNMENT: u64 = 1;
    const SHARES_ALLOCATIONS: bool = true;

    /// It makes this device current. The thread then gets back whatever context its host had.
    fn enter<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        struct Leave;
        impl Drop for Leave {
            fn drop(&mut self) {
                // SAFETY: this undoes the push below.
                unsafe { api::cuCtxPopCurrent_v2(&mut ptr::null_mut()) };
            }
        }
        guarded(|| {
            // SAFETY: the context is never released.
            unsafe { api::cuCtxPushCurrent_v2(self.context()?) }.check("select a device")?;
            let _leave = Leave;
            calls()
        })
    }

    fn allocate(&self, size: usize) -> Result<u64> {
        let padded = size.checked_next_multiple_of(WIDEST_LOAD).unwrap_or(size);
        // SAFETY: it writes the address.
        unsafe { fetch(&format!("allocate {size} bytes"), |to| api::cuMemAlloc_v2(to, padded)) }
    }

    unsafe fn free(&self, address: u64) {
        let _ = self.uploads.wait();
        // SAFETY: the caller's promise.
        unsafe { api::cuMemFree_v2(address) };
    }

    fn free_and_total(&self) -> Result<(usize, usize)> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: it writes the two counts.
        unsafe { api::cuMemGetInfo_v2(&mut free, &mut total) }.check("count its memory")?;
        Ok((free, total))
    }

    unsafe fn upload(&self, to: u64, data: &[u8]) -> Result<()> {
        let (from, size) = (data.as_ptr().cast(), data.len());
        if size <= Uploads::MOST_BYTES {
            // SAFETY: freeing the memory waits too.
            return unsafe { self.uploads.start(to, data) };
        }
        self.uploads.wait()?;
        // SAFETY: both ranges are valid until the copy has finished.
        let started = unsafe { api::cuMemcpyHtoDAsync_v2(to, from, size, THIS_THREAD) };
        finish("copy to the device", started)
    }

    unsafe fn download(&self, from: u64, data: &mut [u8]) -> Result<()> {
        let (to, size) = (data.as_mut_ptr().cast(), data.len());
        self.uploads.wait()?;
        // SAFETY: both ranges are valid until the copy has finished.
        let started = unsafe { api::cuMemcpyDtoHAsync_v2(to, from, size, THIS_THREAD) };
        finish("copy from the device", started)
    }

    unsafe fn zero(&self, to: u64, size: usize) -> Result<()> {
        self.uploads.wait()?;
        // SAFETY: the caller's promise.
        finish("clear memory", unsafe { api::cuMemsetD8Async(to, 0, size, THIS_THREAD) })
    }

    unsafe fn copy(&self, to: u64, (source, from): (&Self, u64), size: usize) -> Result<bool> {
        self.uploads.wait()?;
        let reach = || source.enter(|| source.uploads.wait()).and_then(|()| self.reach(source));
        let peers = (!ptr::eq(self, source)).then(reach).transpose()?;
        // SAFETY: both ranges are valid until the copy has finished.
        let started = unsafe {
            match peers {
                Some([own, peer]) => api::cuMemcpyPeerAsync(to, own, from, peer, size, THIS_THREAD),
                None => api::cuMemcpyDtoDAsync_v2(to, from, size, THIS_THREAD),
            }
        };
        finish("copy on the device", started).map(|()| true)
    }

    fn finish_uploads(&self) -> Result<()> {
        self.uploads.wait()
    }

    fn stream(gpu: &'static Gpu<Self>) -> Result<CudaStream> {
        CudaStream::new(gpu)
    }

    fn load(&self, commands: &[Command]) -> Result<Vec<Handle<CUfunction>>> {
        let mut functions = fallible::collect(commands.iter().map(|_| Handle(ptr::null_mut())))?;
        for (command, function) in commands.iter().zip(&mut functions) {
            let Some(launch) = command.launch() else { continue };
            function.0 = modules::function(&self.modules, launch.kernel, self.architecture)?;
        }
        Ok(functions)
    }
}

/// While this lives, every device copies to and from some host memory without a stop on the way.
pub struct Registration(&'static CudaDevice, usize);

impl Registration {
    /// It never starts CUDA, so it gives nothing unless a device is in use. The bytes must stay
    /// mapped until it is dropped.
    pub fn of(bytes: *const [u8]) -> Option<Self> {
        let mut devices = DEVICES.get()?.as_ref().ok()?.iter().map(|gpu| &gpu.driver);
        let device = devices.find(|own| own.context.get().is_some() && !bytes.is_empty())?;
        let (start, all) = (bytes.cast::<u8>(), sys::CU_MEMHOSTREGISTER_PORTABLE);
        // SAFETY: it only pins the pages.
        let register =
            || unsafe { api::cuMemHostRegister_v2(start.cast_mut().cast(), bytes.len(), all) };
        device.enter(|| register().check("pin memory")).ok()?;
        Some(Self(device, start.expose_provenance()))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let start = ptr::with_exposed_provenance_mut(self.1);
        // SAFETY: this range was registered, and every copy has been waited for.
        let _ = self.0.enter(|| Ok(unsafe { api::cuMemHostUnregister(start) }));
    }
}
