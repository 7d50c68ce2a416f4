//! The devices of this process.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::ptr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cudarc::driver::sys::{self, CUcontext, CUdevice, CUdevice_attribute as Attribute};
use once_cell::race::OnceBox;

use super::driver::{self, Status, fetch, guarded};
use super::memory::{self, Block};
use super::modules::Modules;
use super::queue::Queue;
use crate::backend::memory::BufferType;
use crate::backend::memory::CachingAllocator;
use crate::error::Result;
use crate::process::without_signals;

pub struct Gpu {
    pub id: CUdevice,
    pub name: String,
    /// The compute capability, as in 86 for 8.6.
    pub architecture: i32,
    /// Whether a kernel may start while the one before it still runs.
    pub overlaps_launches: bool,
    pub freed: Mutex<CachingAllocator<Block>>,
    pub modules: Mutex<Modules>,
    pub idle_queues: Mutex<Vec<Queue>>,
    /// The primary context, which other libraries in the process share. It is kept for good.
    context: OnceBox<Handle<CUcontext>>,
    buffer_type: OnceBox<BufferType>,
}

/// A pointer to an object of NVIDIA's.
#[derive(Clone, Copy)]
pub struct Handle<P>(pub P);

// SAFETY: any thread may use these. Those that only one may use at a time are behind locks.
unsafe impl<T> Send for Handle<*mut T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<*mut T> {}

static DEVICES: OnceBox<Result<Vec<Gpu>>> = OnceBox::new();

/// At least one device. The first call starts CUDA.
pub fn all() -> Result<&'static [Gpu]> {
    driver::check_not_forked()?;
    let find = || driver::start().and_then(|()| guarded(enumerate));
    DEVICES.get_or_init(|| Box::new(find())).as_deref().map_err(Clone::clone)
}

/// A device that is in use already, if there is one.
pub fn any_open() -> Option<&'static Gpu> {
    let devices = DEVICES.get()?.as_ref().ok()?;
    devices.iter().find(|gpu| gpu.context.get().is_some())
}

fn enumerate() -> Result<Vec<Gpu>> {
    // SAFETY: it writes the count.
    match unsafe { fetch("count its devices", |to| sys::cuDeviceGetCount(to))? } {
        0 => Err(driver::no_device()),
        count => (0..count).map(Gpu::new).collect(),
    }
}

impl Gpu {
    fn new(number: i32) -> Result<Self> {
        const DOING: &str = "describe a device";
        let mut name = [0u8; 256];
        // SAFETY: each call writes its value, and the name no further than the length given.
        let (id, major, minor) = unsafe {
            let id = fetch(DOING, |to| sys::cuDeviceGet(to, number))?;
            sys::cuDeviceGetName(name.as_mut_ptr().cast(), 255, id).check(DOING)?;
            let attribute = |which| fetch(DOING, |to| sys::cuDeviceGetAttribute(to, which, id));
            let major = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
            (id, major, attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?)
        };
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into();
        // SAFETY: it writes the count.
        let total_bytes = unsafe { fetch(DOING, |to| sys::cuDeviceTotalMem_v2(to, id)) }?;
        let (modules, idle_queues, context, buffer_type) = Default::default();
        let architecture = 10 * major + minor;
        Ok(Self {
            id,
            name,
            architecture,
            // Older drivers cannot capture such launches.
            overlaps_launches: architecture >= 90 && driver::version()? >= 12_030,
            freed: Mutex::new(memory::caching_allocator(total_bytes)),
            modules,
            idle_queues,
            context,
            buffer_type,
        })
    }

    pub fn buffer_type(&'static self) -> BufferType {
        self.buffer_type.get_or_init(|| Box::new(BufferType::device(Arc::new(self)))).clone()
    }

    /// Only for calls that are [`guarded`].
    pub fn context(&self) -> Result<CUcontext> {
        let retain = || {
            // SAFETY: it writes the context.
            unsafe { fetch("open a device", |to| sys::cuDevicePrimaryCtxRetain(to, self.id)) }
        };
        let open = || without_signals(retain).map(|own| Box::new(Handle(own)));
        self.context.get_or_try_init(open).map(|context| context.0)
    }

    /// Runs `calls` with this device current. The thread then gets back whatever context its host
    /// had made current.
    pub fn enter<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        struct Leave;
        impl Drop for Leave {
            fn drop(&mut self) {
                // SAFETY: this undoes the push below.
                unsafe { sys::cuCtxPopCurrent_v2(&mut ptr::null_mut()) };
            }
        }
        guarded(|| {
            // SAFETY: the context is never released.
            unsafe { sys::cuCtxPushCurrent_v2(self.context()?) }.check("select a device")?;
            let _leave = Leave;
            calls()
        })
    }
}

/// Not for a forked child, where its holder may be gone. None gets into [`Gpu::enter`].
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
