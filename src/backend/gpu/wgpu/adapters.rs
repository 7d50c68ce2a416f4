//! The GPUs that wgpu finds: Metal's on Apple's systems, and Vulkan's elsewhere.

use std::sync::Mutex;

use once_cell::race::OnceBox;
use wgpu::{Adapter, Backends, DeviceType, Instance, InstanceDescriptor, InstanceFlags};

use super::connection::{on_own_thread, ready};
use super::device::WgpuDevice;
use crate::backend::gpu::driver::{Gpu, Started, lock};
use crate::error::{Result, ensure};
use crate::process::fork_count;
use crate::process::is_set;

const IS_METAL: bool = cfg!(target_vendor = "apple");
pub const API: &str = if IS_METAL { "Metal" } else { "Vulkan" };

pub static STARTED: Started = Started::not_yet();

pub struct Found {
    pub adapter: Adapter,
    is_software: bool,
    /// It is opened when it is first needed.
    gpu: OnceBox<Gpu<WgpuDevice>>,
}

/// Held while the libraries start, or open a device, so that each is done once.
static STARTING: Mutex<()> = Mutex::new(());

/// At least one, the best first. The first call starts the system's library.
pub fn all() -> Result<&'static [Found]> {
    static ALL: OnceBox<Result<Vec<Found>>> = OnceBox::new();
    // That there is none is as true in a forked child.
    if ALL.get().is_none_or(Result::is_ok) {
        STARTED.check_not_forked(API)?;
    }
    let found = ALL.get().unwrap_or_else(|| {
        STARTED.now();
        let _alone = lock(&STARTING);
        ALL.get_or_init(|| Box::new(find()))
    });
    found.as_deref().map_err(Clone::clone)
}

/// How many devices there are, or else why there is none.
pub fn count() -> Result<usize> {
    all().map(<[_]>::len)
}

/// Whether the first is a real GPU.
pub fn has_hardware() -> bool {
    all().is_ok_and(|all| !all[0].is_software)
}

pub fn open(number: usize) -> Result<&'static Gpu<WgpuDevice>> {
    let Found { adapter, gpu, .. } = &all()?[number];
    let _alone = gpu.get().is_none().then(|| lock(&STARTING));
    let open = || WgpuDevice::open(adapter, adapter.limits(), adapter.features()).map(Box::new);
    gpu.get_or_try_init(open)
}

fn find() -> Result<Vec<Found>> {
    // Apple's frameworks may end a child that uses them, whether or not its parent did.
    ensure!(
        !IS_METAL || fork_count() == 0,
        Backend,
        "Metal cannot be used in a forked child; use threads, or start a new process"
    );
    let backends = if IS_METAL { Backends::METAL } else { Backends::VULKAN };
    let allowed = Backends::from_env().is_none_or(|allowed| allowed.contains(backends));
    ensure!(allowed, Backend, "WGPU_BACKEND leaves out {API}");
    let takes_software = is_set("TANNIN_SOFTWARE_GPU")?;

    let mut adapters = on_own_thread(move || {
        // wgpu checks every call in any case. These flags are for the system's own validation.
        let flags = InstanceFlags::empty().with_env();
        let usual = InstanceDescriptor::new_without_display_handle();
        let instance = Instance::new(InstanceDescriptor { backends, flags, ..usual });
        ready(instance.enumerate_adapters(backends))
    })?;
    let advice = if IS_METAL { "" } else { "; install libvulkan and the GPU's Vulkan driver" };
    ensure!(!adapters.is_empty(), Backend, "{API} finds no GPU{advice}");
    adapters.retain(|adapter| {
        let limits = adapter.limits();
        limits.max_compute_workgroup_storage_size >= 32 << 10
            && limits.max_compute_invocations_per_workgroup >= 256
            && limits.max_compute_workgroup_size_x >= 256
    });
    let needs = "workgroups of 256 threads and 32 KiB";
    ensure!(!adapters.is_empty(), Backend, "{API} finds no GPU that has {needs}");

    let ranks = [DeviceType::DiscreteGpu, DeviceType::IntegratedGpu];
    adapters.sort_by_key(|adapter| match adapter.get_info().device_type {
        DeviceType::Cpu => usize::MAX,
        kind => ranks.iter().position(|&own| own == kind).unwrap_or(ranks.len()),
    });
    let found = adapters.into_iter().map(|adapter| {
        let is_software = adapter.get_info().device_type == DeviceType::Cpu;
        Found { adapter, is_software, gpu: OnceBox::new() }
    });
    let found: Vec<_> = found.filter(|found| takes_software || !found.is_software).collect();
    let advice = "it is slower than the CPU, and TANNIN_SOFTWARE_GPU=1 lists it";
    ensure!(!found.is_empty(), Backend, "{API} finds only a software driver; {advice}");
    Ok(found)
}
