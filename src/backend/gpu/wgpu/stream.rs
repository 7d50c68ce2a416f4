//! Streams. wgpu cannot submit commands twice, so a recording is their bind groups and arguments,
//! which are most of the work of encoding them.
#![allow(unsafe_code)]

use std::mem;
use std::ops::Range;
use std::sync::Arc;

use wgpu::{
    BindGroup, BindGroupDescriptor, BindGroupEntry, BindingResource, Buffer, BufferBinding,
    BufferSize, BufferUsages, COPY_BUFFER_ALIGNMENT as WORD, CommandEncoder,
};

use super::adapters::API;
use super::buffers::ALIGNMENT;
use super::device::WgpuDevice;
use super::pipeline::Pipeline;
use super::shaders;
use crate::backend::Memory;
use crate::backend::gpu::driver::{Driver, Gpu, Run, Stream};
use crate::backend::gpu::memory::DeviceMemory;
use crate::backend::gpu::ops::Use;
use crate::backend::gpu::queue::FAULT_BYTES;
use crate::backend::gpu::script::{Command, Launch};
use crate::backend::gpu::tensor::Pointer;
use crate::error::{Result, ensure, error};
use crate::fallible;

/// The launches of one submission. The GPU starts on them while the next are encoded, and no system
/// takes so few for a hang.
const PASS: u64 = 128;
const MOST_ARGUMENT_BYTES: u64 = 2048;

/// Where in the fault record the kernels say that a loop was cut short.
const CUT_SHORT: u64 = 20;

type Kernels = Vec<Arc<Pipeline>>;

pub struct WgpuStream {
    gpu: &'static Gpu<WgpuDevice>,
    /// What has not been submitted yet.
    pending: Option<CommandEncoder>,
    /// For a copy of the fault record.
    readable: Buffer,
    /// The kernel that counts a pass there, and what that count must come to.
    end_pass: Arc<Pipeline>,
    passes: u32,
}

pub struct Recording {
    gpu: &'static Gpu<WgpuDevice>,
    steps: Vec<Step>,
    /// Where tensors that lie across two buffers are put together.
    spills: Vec<DeviceMemory<WgpuDevice>>,
}

enum Step {
    Pass(Vec<Dispatch>),
    Copy { to: u64, from: u64, size: u64 },
}

#[derive(Clone)]
struct Dispatch {
    pipeline: Arc<Pipeline>,
    bindings: BindGroup,
    blocks: [u32; 2],
}

/// The bytes that one pointer of a launch may reach.
struct Reach {
    /// Where among the arguments the pointer is.
    argument: usize,
    range: Range<u64>,
    is_written: bool,
}

/// Makes the bind groups of some launches, whose arguments share a buffer.
struct Binder<'a> {
    device: &'a WgpuDevice,
    fault: (Buffer, u64),
    buffer: Buffer,
    arguments: Vec<u8>,
}

impl WgpuStream {
    pub fn new(gpu: &'static Gpu<WgpuDevice>) -> Result<Self> {
        let end_pass = gpu.driver.pipeline(shaders::end_pass())?;
        let readable = gpu.driver.connection.readable(FAULT_BYTES as u64)?;
        Ok(Self { gpu, pending: None, readable, end_pass, passes: 0 })
    }

    fn take_pending(&mut self) -> CommandEncoder {
        self.pending.take().unwrap_or_else(|| self.gpu.driver.connection.encoder())
    }

    fn copy_later(&mut self, to: u64, from: u64, size: u64) -> Result<()> {
        let encoder = self.take_pending();
        self.gpu.driver.buffers.copy(self.pending.insert(encoder), to, from, size)
    }

    fn record_all(&self, run: &Run<Kernels>) -> Result<Recording> {
        let mut recording = Recording { gpu: self.gpu, steps: Vec::new(), spills: Vec::new() };
        // The arguments of a pass, and of the kernel that ends it, must fit in one buffer.
        let most =
            (self.gpu.driver.buffers.segment / MOST_ARGUMENT_BYTES).clamp(2, PASS + 1) as usize - 1;
        let parts = run.translation.commands.chunks(most).zip(run.kernels.chunks(most));
        for (commands, pipelines) in parts {
            let all = pipelines.iter().chain([&self.end_pass]);
            let mut binder =
                Binder::new(&self.gpu.driver, Pointer::FAULT.resolve(&run.addresses), all)?;
            let (end, mut pass) = (binder.bind(&self.end_pass, &[], &[], [1, 1])?, Vec::new());
            for (launch, pipeline) in commands.iter().filter_map(Command::launch).zip(pipelines) {
                let mut reaches = reaches(launch, pipeline, run);
                let [before, after] = recording.spill(&mut reaches)?;
                recording.interrupt(&mut pass, &end, before)?;
                pass.push(binder.bind(
                    pipeline,
                    &launch.arguments.bytes,
                    &reaches,
                    launch.grid.blocks,
                )?);
                recording.interrupt(&mut pass, &end, after)?;
            }
            recording.end(&mut pass, &end)?;
            self.gpu.driver.connection.queue.write_buffer(&binder.buffer, 0, &binder.arguments);
        }
        Ok(recording)
    }
}

fn reaches(launch: &Launch, pipeline: &Pipeline, run: &Run<Kernels>) -> Vec<Reach> {
    let only_read = &launch.arguments.pointers[..launch.arguments.only_read];
    let reach = |(argument, pointer): (usize, Pointer)| {
        let start = pointer.resolve(&run.addresses);
        let value = pointer.base.checked_sub(Pointer::FIRST_VALUE);
        let is_written = value.is_none_or(|index| run.translation.values[index].used != Use::Read)
            && !only_read.contains(&(argument, pointer));
        let range = start..start + pointer.end.saturating_sub(pointer.offset) as u64;
        Reach { argument, range, is_written }
    };
    pipeline.shader.bound(&launch.arguments).map(reach).collect()
}

impl Recording {
    /// Ends the pass at hand, if that has any launches.
    fn end(&mut self, pass: &mut Vec<Dispatch>, end: &Dispatch) -> Result<()> {
        if pass.is_empty() {
            return Ok(());
        }
        pass.push(end.clone());
        fallible::push(&mut self.steps, Step::Pass(mem::take(pass)))
    }

    fn interrupt(
        &mut self,
        pass: &mut Vec<Dispatch>,
        end: &Dispatch,
        copies: Vec<Step>,
    ) -> Result<()> {
        if !copies.is_empty() {
            self.end(pass, end)?;
        }
        copies.into_iter().try_for_each(|copy| fallible::push(&mut self.steps, copy))
    }

    /// Moves each reach that lies across two buffers into one. Written ones that overlap move
    /// together. It gives the copies that must come before the launch, and after it.
    fn spill(&mut self, reaches: &mut [Reach]) -> Result<[Vec<Step>; 2]> {
        let buffers = &self.gpu.driver.buffers;
        let mut order: Vec<_> =
            reaches.iter_mut().filter(|reach| !reach.range.is_empty()).collect();
        order.sort_unstable_by_key(|reach| (reach.is_written, reach.range.start));
        let (mut rest, mut taken) = (&mut order[..], Vec::new());
        let [mut before, mut after] = [Vec::new(), Vec::new()];
        while let Some(first) = rest.first() {
            let (start, mut end, mut count) = (first.range.start / WORD * WORD, first.range.end, 0);
            let is_written = first.is_written;
            let most = if is_written { rest.len() } else { 1 };
            while let Some(next) = rest[..most].get(count).filter(|next| next.range.start < end) {
                (end, count) = (end.max(next.range.end).next_multiple_of(WORD), count + 1);
            }
            let (group, size) = (rest.split_off_mut(..count).unwrap_or_default(), end - start);
            let (buffer, offset) = buffers.locate(start)?;
            if offset + size <= buffer.size() {
                continue;
            }
            ensure!(
                size <= buffers.segment,
                Backend,
                "an op needs {size} bytes in one of {API}'s buffers, which hold less"
            );
            let suits = |own: &DeviceMemory<_>| {
                own.size() as u64 >= size && !taken.contains(&own.address())
            };
            let spill = match self.spills.iter().find(|own| suits(own)) {
                Some(own) => own.address(),
                None => {
                    self.spills.push(DeviceMemory::new(self.gpu, size as usize)?);
                    self.spills[self.spills.len() - 1].address()
                }
            };
            taken.push(spill);
            before.push(Step::Copy { to: spill, from: start, size });
            if is_written {
                after.push(Step::Copy { to: start, from: spill, size });
            }
            for Reach { range, .. } in group {
                *range = range.start - start + spill..range.end - start + spill;
            }
        }
        Ok([before, after])
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        // To drop a bind group is to call the driver, which a forked child must not.
        let mut steps = mem::take(&mut self.steps);
        let _ = self.gpu.driver.enter(|| {
            steps = Vec::new();
            Ok(())
        });
        mem::forget(steps);
    }
}

impl<'a> Binder<'a> {
    fn new<'b>(
        device: &'a WgpuDevice,
        fault: u64,
        pipelines: impl Iterator<Item = &'b Arc<Pipeline>>,
    ) -> Result<Self> {
        let size = pipelines.map(|pipeline| Self::room(pipeline)).sum();
        let usage = BufferUsages::UNIFORM | BufferUsages::COPY_DST;
        let (fault, buffer) =
            (device.buffers.locate(fault)?, device.connection.buffer(size as u64, usage));
        Ok(Self { device, fault, buffer, arguments: Vec::with_capacity(size) })
    }

    fn room(pipeline: &Pipeline) -> usize {
        pipeline.shader.argument_bytes().next_multiple_of(ALIGNMENT as usize)
    }

    /// A pointer becomes a binding, and the offset within that.
    fn bind(
        &mut self,
        pipeline: &Arc<Pipeline>,
        arguments: &[u8],
        reaches: &[Reach],
        [x, y]: [u32; 2],
    ) -> Result<Dispatch> {
        let start = self.arguments.len();
        self.arguments.extend_from_slice(arguments);
        self.arguments.resize(start + Self::room(pipeline), 0);
        let fault = (self.fault.0.clone(), self.fault.1, FAULT_BYTES as u64);
        let own = (self.buffer.clone(), start as u64, pipeline.shader.argument_bytes() as u64);
        let mut windows = vec![own, fault.clone()];
        for Reach { argument, range, .. } in reaches {
            // A binding cannot be empty. No kernel writes to a tensor that is.
            if range.is_empty() {
                windows.push(fault.clone());
                continue;
            }
            let (buffer, offset) = self.device.buffers.locate(range.start)?;
            let within = offset % ALIGNMENT;
            self.arguments[start + argument..][..4].copy_from_slice(&(within as u32).to_ne_bytes());
            let size = (within + range.end - range.start).next_multiple_of(WORD);
            windows.push((buffer, offset - within, size));
        }

        let entries = windows.iter().zip(0..).map(|(&(ref buffer, offset, size), binding)| {
            let window = BufferBinding { buffer, offset, size: BufferSize::new(size) };
            BindGroupEntry { binding, resource: BindingResource::Buffer(window) }
        });
        let (layout, entries) = (&pipeline.layout, &Vec::from_iter(entries));
        let descriptor = BindGroupDescriptor { label: None, layout, entries };
        let bindings = self.device.connection.device.create_bind_group(&descriptor);
        let blocks = [x, if pipeline.shader.is_across { y } else { 1 }];
        Ok(Dispatch { pipeline: Arc::clone(pipeline), bindings, blocks })
    }
}

impl Stream for WgpuStream {
    /// By command.
    type Kernels = Kernels;
    type Recording = Recording;

    unsafe fn copy(&mut self, to: u64, from: u64, size: usize) -> Result<()> {
        self.copy_later(to, from, size as u64)
    }

    unsafe fn launch(&mut self, run: &mut Run<Kernels>) -> Result<()> {
        // SAFETY: the caller's promise. Whatever uses the spills' memory next is submitted later.
        self.record(run).and_then(|recording| unsafe { self.replay(&recording) })
    }

    fn record(&mut self, run: &mut Run<Kernels>) -> Result<Recording> {
        #[cfg(test)]
        self.gpu.driver.recordings.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        self.gpu.driver.connection.checked("bind a plan's memory", || self.record_all(run))
    }

    unsafe fn replay(&mut self, recording: &Recording) -> Result<()> {
        let connection = &self.gpu.driver.connection;
        for step in &recording.steps {
            let dispatches = match *step {
                Step::Pass(ref dispatches) => dispatches,
                Step::Copy { to, from, size } => {
                    self.copy_later(to, from, size)?;
                    continue;
                }
            };
            let mut encoder = self.take_pending();
            let mut pass = encoder.begin_compute_pass(&Default::default());
            for &Dispatch { ref pipeline, ref bindings, blocks: [x, y] } in dispatches {
                pass.set_pipeline(&pipeline.compiled);
                pass.set_bind_group(0, bindings, &[]);
                pass.dispatch_workgroups(x, y, 1);
            }
            drop(pass);
            self.passes = self.passes.wrapping_add(1);
            connection.submit(encoder);
        }
        self.pending.take().map(|encoder| connection.submit(encoder));
        Ok(())
    }

    fn finish(&mut self, fault: u64, _may_fail: bool) -> Result<[u64; 2]> {
        let (WgpuDevice { connection, buffers, .. }, mut encoder) =
            (&self.gpu.driver, self.take_pending());
        let (buffer, offset) = buffers.locate(fault)?;
        encoder.copy_buffer_to_buffer(&buffer, offset, &self.readable, 0, FAULT_BYTES as u64);
        encoder.clear_buffer(&buffer, offset + CUT_SHORT, Some(WORD));
        let [launch, place, own, _] =
            connection.read(encoder, &self.readable, bytemuck::pod_read_unaligned::<[u64; 4]>)?;
        let [passes, cut_short] = bytemuck::cast::<u64, [u32; 2]>(own);
        if passes != self.passes {
            return Err(connection.lose("it did not finish its work"));
        }
        match launch == 0 && cut_short != 0 {
            true => Err(error!(
                Backend,
                "the software GPU cut a long loop short; use a real one, or the CPU"
            )),
            false => Ok([launch, place]),
        }
    }
}
