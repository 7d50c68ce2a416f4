//! What one session runs its plans on.
#![allow(unsafe_code)]

use std::ptr;

use cudarc::driver::sys::{self, CUgraphExec, CUstream, CUstream_flags, CUstreamCaptureMode};

use super::blas::Blas;
use super::device::{Gpu, Handle, lock};
use super::driver::{self, Status, fetch};
use super::memory::DeviceMemory;
use crate::backend::Memory;
use crate::error::Result;

pub struct Queue {
    gpu: &'static Gpu,
    /// Present until the drop.
    channel: Option<Channel>,
    /// What steps need besides their operands and results.
    scratch: Option<DeviceMemory>,
}

/// A stream, and a cuBLAS handle that works on it.
pub struct Channel {
    pub blas: Blas,
    pub stream: Stream,
    /// A kernel's `Fault`. It is zeros between runs.
    fault: DeviceMemory,
}

pub struct Stream(&'static Gpu, Handle<CUstream>);

/// Launches that were captured, with their arguments.
pub struct Graph(&'static Gpu, Handle<CUgraphExec>);

/// Which launch failed, counted from 0, where, and with which bits.
pub struct Fault {
    pub launch: usize,
    pub place: usize,
    pub value: u32,
}

/// All of these need the device to be current.
impl Queue {
    pub fn new(gpu: &'static Gpu) -> Result<Self> {
        let idle = lock(&gpu.idle_channels).pop();
        let channel = idle.map_or_else(|| Channel::new(gpu), Ok)?;
        Ok(Self { gpu, channel: Some(channel), scratch: None })
    }

    pub fn channel(&self) -> &Channel {
        self.channel.as_ref().expect("the channel is present")
    }

    pub fn fault_address(&self) -> u64 {
        self.channel().fault.address()
    }

    /// The address of at least `size` bytes.
    pub fn scratch(&mut self, size: usize) -> Result<u64> {
        self.scratch.take_if(|scratch| scratch.size() < size);
        if self.scratch.is_none() && size > 0 {
            self.scratch = Some(DeviceMemory::new(self.gpu, size)?);
        }
        Ok(self.scratch.as_ref().map_or(0, DeviceMemory::address))
    }

    /// Waits for all that was launched. If a kernel `may_fail`, it also finds out whether one did.
    pub fn finish(&mut self, may_fail: bool) -> Result<Option<Fault>> {
        let (stream, mut words) = (self.channel().stream.raw(), [0u64; 2]);
        // SAFETY: the copy is waited for before `words` is read.
        unsafe {
            let (to, size) = (words.as_mut_ptr().cast(), size_of_val(&words));
            let copy =
                may_fail.then(|| sys::cuMemcpyDtoHAsync_v2(to, self.fault_address(), size, stream));
            sys::cuStreamSynchronize(stream).check("run a plan")?;
            copy.map_or(Ok(()), |status| status.check("run a plan"))?;
        }
        let Some(launch) = (words[0] as usize).checked_sub(1) else { return Ok(None) };
        self.channel.iter_mut().try_for_each(|channel| channel.fault.zero(size_of_val(&words)))?;
        Ok(Some(Fault { launch, place: (!words[1] >> 32) as usize, value: !words[1] as u32 }))
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        match driver::check_not_forked() {
            Ok(()) => lock(&self.gpu.idle_channels).extend(self.channel.take()),
            Err(_) => std::mem::forget(self.channel.take()),
        }
    }
}

impl Channel {
    fn new(gpu: &'static Gpu) -> Result<Self> {
        let mut fault = DeviceMemory::new(gpu, size_of::<[u64; 2]>())?;
        fault.zero(fault.size())?;
        // It does not wait for the default stream, which belongs to the host.
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: it writes the stream.
        let stream = unsafe { fetch("make a stream", |to| sys::cuStreamCreate(to, flags)) }?;
        let stream = Stream(gpu, Handle(stream));
        Ok(Self { blas: Blas::new(gpu, &stream)?, stream, fault })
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
