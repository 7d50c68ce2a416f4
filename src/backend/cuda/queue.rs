//! What a run has to itself while it lasts.
#![allow(unsafe_code)]

use std::ptr;

use cudarc::driver::sys::{self, CUgraphExec, CUstream, CUstream_flags, CUstreamCaptureMode};

use super::blas::Blas;
use super::device::{Gpu, Handle, lock};
use super::driver::{self, Status, fetch};
use super::memory::DeviceMemory;
use crate::backend::Memory;
use crate::error::Result;

/// Scratch beyond this goes back to the device's freed memory after each run.
const MOST_KEPT: usize = 256 << 20;

/// A stream, and what the work on it needs. None is destroyed: a cuBLAS handle is slow to make, and
/// destroying one would spoil any capture that another thread has begun.
pub struct Queue {
    pub blas: Blas,
    pub stream: Stream,
    /// A kernel's `Fault`. It is zeros between runs.
    fault: DeviceMemory,
    /// What steps need besides their operands and results.
    scratch: Option<DeviceMemory>,
}

pub struct Stream(&'static Gpu, Handle<CUstream>);

/// Launches that were captured, with their arguments.
pub struct Graph(&'static Gpu, Handle<CUgraphExec>);

/// Which launch failed, counted from 0, where, and with which bits.
pub struct Fault {
    pub launch: usize,
    pub position: usize,
    pub value: u32,
}

/// All of these need the device to be current.
impl Queue {
    /// An idle queue. Graphs belong to a queue, so it is the one with the `usual`
    /// [fault address](Self::fault_address) if that can be had.
    pub fn take(gpu: &'static Gpu, usual: u64) -> Result<Self> {
        let mut idle = lock(&gpu.idle_queues);
        let at = idle.iter().position(|queue| queue.fault_address() == usual);
        let found = at.map(|at| idle.remove(at)).or_else(|| idle.pop());
        drop(idle);
        found.map_or_else(|| Self::new(gpu), Ok)
    }

    /// Its work must have [finished](Self::finish).
    pub fn give_back(mut self) {
        self.scratch.take_if(|scratch| scratch.size() > MOST_KEPT);
        lock(&self.stream.0.idle_queues).push(self);
    }

    fn new(gpu: &'static Gpu) -> Result<Self> {
        let mut fault = DeviceMemory::new(gpu, size_of::<[u64; 2]>())?;
        fault.zero(fault.size())?;
        // It does not wait for the default stream, which belongs to the host.
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: it writes the stream.
        let stream = unsafe { fetch("make a stream", |to| sys::cuStreamCreate(to, flags)) }?;
        let stream = Stream(gpu, Handle(stream));
        Ok(Self { blas: Blas::new(gpu, &stream)?, stream, fault, scratch: None })
    }

    pub fn fault_address(&self) -> u64 {
        self.fault.address()
    }

    /// The address of at least `size` bytes.
    pub fn scratch(&mut self, size: usize) -> Result<u64> {
        self.scratch.take_if(|scratch| scratch.size() < size);
        if self.scratch.is_none() && size > 0 {
            self.scratch = Some(DeviceMemory::new(self.stream.0, size)?);
        }
        Ok(self.scratch.as_ref().map_or(0, DeviceMemory::address))
    }

    /// Waits for all that was launched. If a kernel `may_fail`, it also finds out whether one did.
    pub fn finish(&mut self, may_fail: bool) -> Result<Option<Fault>> {
        let (stream, mut words) = (self.stream.raw(), [0u64; 2]);
        // SAFETY: the copy is waited for before `words` is read.
        unsafe {
            let (to, size) = (words.as_mut_ptr().cast(), size_of_val(&words));
            let copy =
                may_fail.then(|| sys::cuMemcpyDtoHAsync_v2(to, self.fault_address(), size, stream));
            sys::cuStreamSynchronize(stream).check("run a plan")?;
            copy.map_or(Ok(()), |status| status.check("run a plan"))?;
        }
        let Some(launch) = (words[0] as usize).checked_sub(1) else { return Ok(None) };
        self.fault.zero(size_of_val(&words))?;
        Ok(Some(Fault { launch, position: (!words[1] >> 32) as usize, value: !words[1] as u32 }))
    }
}

impl Stream {
    pub fn raw(&self) -> CUstream {
        self.1.0
    }

    /// Records what `launch` puts on this stream, and runs none of it.
    pub fn capture(&self, launch: impl FnOnce() -> Result<()>) -> Result<Graph> {
        const DOING: &str = "capture a plan";
        // In the global mode, an allocation on any other thread would spoil the capture.
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the capture is always ended, and its graph destroyed once it is instantiated.
        unsafe {
            sys::cuStreamBeginCapture_v2(self.raw(), mode).check(DOING)?;
            let (launched, mut recorded) = (driver::guarded(launch), ptr::null_mut());
            let ended = sys::cuStreamEndCapture(self.raw(), &mut recorded).check(DOING);
            let instantiate = |to| sys::cuGraphInstantiateWithFlags(to, recorded, 0);
            let graph = launched.and(ended).and_then(|()| fetch(DOING, instantiate));
            if !recorded.is_null() {
                sys::cuGraphDestroy(recorded);
            }
            Ok(Graph(self.0, Handle(graph?)))
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: nothing else has the stream.
        let _ = self.0.enter(|| Ok(unsafe { sys::cuStreamDestroy_v2(self.raw()) }));
    }
}

impl Graph {
    /// # Safety
    /// All the memory that it was captured with must be valid until it has finished.
    pub unsafe fn launch(&self, stream: &Stream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { sys::cuGraphLaunch(self.1.0, stream.raw()) }.check("replay a plan")
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: nothing else has the graph, and it is not running.
        let _ = self.0.enter(|| Ok(unsafe { sys::cuGraphExecDestroy(self.1.0) }));
    }
}
