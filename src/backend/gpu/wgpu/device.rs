//! One open device: its limits, its copies and its pipelines.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use wgpu::{
    Adapter, COPY_BUFFER_ALIGNMENT as WORD, DeviceDescriptor, DeviceType, Features, Limits,
    MemoryHints,
};

use super::adapters::{API, STARTED};
use super::buffers::{ALIGNMENT, Buffers};
use super::connection::{Connection, on_own_thread, ready};
use super::pipeline::Pipeline;
use super::shaders::{self, Traits, Variant};
use super::stream::WgpuStream;
use crate::backend::gpu::compiled::Compiled;
use crate::backend::gpu::driver::{Driver, Gpu};
use crate::backend::gpu::script::Command;
use crate::error::{Result, error};
use crate::fallible;

/// Copies to and from the host go through buffers of their own, which have this many bytes at most.
const MOST_STAGED: usize = 16 << 20;
/// What a small one counts as.
const LEAST_STAGED: usize = 64 << 10;

pub struct WgpuDevice {
    pub connection: Connection,
    pub buffers: Buffers,
    pub description: String,
    /// The most tensors that a kernel can bind, and the most bytes of each.
    pub most_bindings: usize,
    pub most_bound_bytes: usize,
    traits: Traits,
    pub pipelines: Compiled<Variant, Arc<Pipeline>>,
    /// The bytes that have been uploaded since the last wait for them.
    staged: AtomicUsize,
    #[cfg(test)]
    pub recordings: AtomicUsize,
}

impl WgpuDevice {
    /// It keeps within `limits`, and uses what it can of `features`.
    pub fn open(adapter: &Adapter, limits: Limits, features: Features) -> Result<Gpu<Self>> {
        let (own, required_limits) = (adapter.clone(), limits.clone());
        let (device, queue) = on_own_thread(move || {
            let descriptor = DeviceDescriptor {
                required_features: features & Features::SUBGROUP,
                required_limits,
                memory_hints: MemoryHints::MemoryUsage,
                ..Default::default()
            };
            let opened = ready(own.request_device(&descriptor))?;
            opened.map_err(|why| error!(Backend, "{API} could not open a device: {why}"))
        })?;
        let (info, total) = (adapter.get_info(), total_bytes(adapter));
        let traits = Traits {
            has_subgroups: features.contains(Features::SUBGROUP),
            is_software: info.device_type == DeviceType::Cpu,
        };
        let buffers = Buffers::new(total, limits.max_buffer_size);
        // Kernels count a binding's bytes in 32 bits.
        let binding = limits.max_storage_buffer_binding_size.min(buffers.segment).min(1 << 31);
        let description = [info.name.as_str(), &info.driver_info].join(", ");
        let device = Self {
            connection: Connection::new(device, queue),
            buffers,
            description: description.trim_end_matches([',', ' ']).into(),
            // The fault record takes one.
            most_bindings: limits.max_storage_buffers_per_shader_stage.saturating_sub(1) as usize,
            // A binding starts a little before its tensor.
            most_bound_bytes: binding.saturating_sub(ALIGNMENT + WORD) as usize,
            traits,
            pipelines: Compiled::new(),
            staged: AtomicUsize::new(0),
            #[cfg(test)]
            recordings: AtomicUsize::new(0),
        };
        Ok(Gpu::new(device, total))
    }

    pub fn pipeline(&self, variant: Variant) -> Result<Arc<Pipeline>> {
        let compile = || Pipeline::new(&self.connection, &variant, self.traits).map(Arc::new);
        self.pipelines.get(&variant, compile)
    }

    fn most_staged(&self) -> usize {
        MOST_STAGED.min((self.buffers.segment - 2 * WORD) as usize)
    }

    /// Of whole words.
    fn write_words(&self, to: u64, data: &[u8]) -> Result<()> {
        let Connection { queue, .. } = &self.connection;
        self.buffers.each_piece(to, data.len() as u64, |buffer, offset, done, size| {
            let parts = data[done as usize..][..size as usize].chunks(self.most_staged());
            for (at, part) in (offset..).step_by(self.most_staged()).zip(parts) {
                queue.write_buffer(buffer, at, part);
                let counted = part.len().max(LEAST_STAGED);
                if self.staged.fetch_add(counted, Ordering::Relaxed) + counted >= MOST_STAGED {
                    self.staged.store(0, Ordering::Relaxed);
                    self.connection.wait(queue.submit([]))?;
                }
            }
            Ok(())
        })
    }

    /// Of bytes within one word, whose others stay.
    fn write_bytes(&self, to: u64, data: &[u8]) -> Result<()> {
        if data.is_empty() {
            return Ok(());
        }
        let (mut word, start) = ([0; WORD as usize], to / WORD * WORD);
        self.read(start, &mut word)?;
        word[(to - start) as usize..][..data.len()].copy_from_slice(data);
        self.write_words(start, &word)
    }

    fn read(&self, from: u64, data: &mut [u8]) -> Result<()> {
        for (from, part) in
            (from..).step_by(self.most_staged()).zip(data.chunks_mut(self.most_staged()))
        {
            let (start, end) =
                (from / WORD * WORD, (from + part.len() as u64).next_multiple_of(WORD));
            let (readable, mut encoder) =
                (self.connection.readable(end - start)?, self.connection.encoder());
            self.buffers.each_piece(start, end - start, |buffer, offset, done, size| {
                encoder.copy_buffer_to_buffer(buffer, offset, &readable, done, size);
                Ok(())
            })?;
            let take = |bytes: &[u8]| {
                part.copy_from_slice(&bytes[(from - start) as usize..][..part.len()])
            };
            self.connection.read(encoder, &readable, take)?;
        }
        Ok(())
    }

    /// Calls `words` with the start and size of the whole words of a range, and `bytes` for the
    /// rest.
    fn by_words(
        (to, size): (u64, usize),
        words: impl FnOnce(usize, usize) -> Result<()>,
        mut bytes: impl FnMut(usize, usize) -> Result<()>,
    ) -> Result<()> {
        let head = size.min((to.next_multiple_of(WORD) - to) as usize);
        let tail = (size - head) % WORD as usize;
        bytes(0, head)?;
        bytes(size - tail, tail)?;
        words(head, size - head - tail)
    }
}

/// The memory of a GPU that has its own, and otherwise the host's.
fn total_bytes(adapter: &Adapter) -> usize {
    #[cfg(not(target_vendor = "apple"))]
    if adapter.get_info().device_type != DeviceType::IntegratedGpu {
        /// `VK_MEMORY_HEAP_DEVICE_LOCAL_BIT`
        const ON_DEVICE: u32 = 1;
        // SAFETY: it only asks the adapter about itself.
        let memory = unsafe {
            adapter.as_hal::<wgpu::hal::api::Vulkan>().map(|own| {
                let instance = own.shared_instance().raw_instance();
                instance.get_physical_device_memory_properties(own.raw_physical_device())
            })
        };
        let heaps = memory.iter().flat_map(|memory| memory.memory_heaps_as_slice());
        let own = heaps.filter(|heap| heap.flags.as_raw() & ON_DEVICE != 0);
        if let Some(largest) = own.map(|heap| heap.size).max() {
            return largest as usize;
        }
    }
    let _ = adapter;
    crate::process::free_and_total_memory().1 as usize
}

impl Driver for WgpuDevice {
    type Stream = WgpuStream;

    const COPY_ALIGNMENT: u64 = WORD;
    const SHARES_ALLOCATIONS: bool = false;

    fn enter<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        STARTED.check_not_forked(API)?;
        self.connection.checked("use the device", calls)
    }

    fn allocate(&self, size: usize) -> Result<u64> {
        self.buffers.allocate(&self.connection, size)
    }

    unsafe fn free(&self, address: u64) {
        self.buffers.free(address);
    }

    fn free_and_total(&self) -> Result<(usize, usize)> {
        Ok(self.buffers.free_and_total())
    }

    unsafe fn upload(&self, to: u64, data: &[u8]) -> Result<()> {
        Self::by_words(
            (to, data.len()),
            |at, size| self.write_words(to + at as u64, &data[at..][..size]),
            |at, size| self.write_bytes(to + at as u64, &data[at..][..size]),
        )
    }

    unsafe fn download(&self, from: u64, data: &mut [u8]) -> Result<()> {
        self.read(from, data)
    }

    unsafe fn zero(&self, to: u64, size: usize) -> Result<()> {
        let clear = |at: usize, size: usize| {
            let mut encoder = self.connection.encoder();
            self.buffers.each_piece(to + at as u64, size as u64, |buffer, offset, _, size| {
                encoder.clear_buffer(buffer, offset, Some(size));
                Ok(())
            })?;
            self.connection.submit(encoder);
            Ok(())
        };
        let zeros = [0; WORD as usize];
        Self::by_words((to, size), clear, |at, size| {
            self.write_bytes(to + at as u64, &zeros[..size])
        })
    }

    unsafe fn copy(&self, to: u64, (source, from): (&Self, u64), size: usize) -> Result<bool> {
        if !ptr::eq(self, source) || !(to | from | size as u64).is_multiple_of(WORD) {
            return Ok(false);
        }
        let mut encoder = self.connection.encoder();
        self.buffers.copy(&mut encoder, to, from, size as u64)?;
        self.connection.submit(encoder);
        Ok(true)
    }

    fn stream(gpu: &'static Gpu<Self>) -> Result<WgpuStream> {
        WgpuStream::new(gpu)
    }

    fn load(&self, commands: &[Command]) -> Result<Vec<Arc<Pipeline>>> {
        let mut pipelines = Vec::new();
        for launch in commands.iter().filter_map(Command::launch) {
            let variant = shaders::of(launch)?.variant(launch);
            fallible::push(&mut pipelines, self.pipeline(variant)?)?;
        }
        Ok(pipelines)
    }
}
