//! Streams, on which a recording is a CUDA graph.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr;

use cudarc::driver::sys::{
    self, CUfunction, CUgraphExec, CUstream, CUstream_flags, CUstreamCaptureMode,
};

use super::api;
use super::blas::Blas;
use super::device::{CudaDevice, Handle};
use super::status::{Status, fetch};
use crate::backend::gpu::driver::{Driver, Gpu, Run, Stream};
use crate::backend::gpu::script::{Command, Launch};
use crate::error::{Result, catch_panic};

pub struct CudaStream {
    blas: Blas,
    own: Owned,
}

struct Owned(&'static CudaDevice, Handle<CUstream>);

/// Launches that were captured, with their arguments.
pub struct Graph(&'static CudaDevice, Handle<CUgraphExec>);

/// The device must be current.
pub fn new_stream() -> Result<Handle<CUstream>> {
    // It does not wait for the default stream, which belongs to the host.
    let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
    // SAFETY: it writes the stream.
    unsafe { fetch("make a stream", |to| api::cuStreamCreate(to, flags)) }.map(Handle)
}

impl CudaStream {
    pub fn new(gpu: &'static Gpu<CudaDevice>) -> Result<Self> {
        let own = Owned(&gpu.driver, new_stream()?);
        Ok(Self { blas: Blas::new(gpu, own.1.0)?, own })
    }

    fn raw(&self) -> CUstream {
        self.own.1.0
    }

    /// # Safety
    /// The memory at the addresses must be valid until the stream has finished.
    unsafe fn launch_kernel(
        &self,
        function: CUfunction,
        Launch { grid, arguments, .. }: &mut Launch,
        addresses: &[u64],
    ) -> Result<()> {
        for &(at, pointer) in &arguments.pointers {
            arguments.bytes[at..][..8].copy_from_slice(&pointer.resolve(addresses).to_ne_bytes());
        }
        let tag = |tag: u32| ptr::without_provenance_mut::<c_void>(tag as usize);
        let mut size = arguments.bytes.len();
        let mut extra = [
            tag(sys::CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT),
            arguments.bytes.as_mut_ptr().cast(),
            tag(sys::CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT),
            ptr::from_mut(&mut size).cast(),
            tag(sys::CU_LAUNCH_PARAM_END_AS_INT),
        ];
        // SAFETY: zeros are a valid attribute.
        let mut overlap: sys::CUlaunchAttribute = unsafe { std::mem::zeroed() };
        overlap.id =
            sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        overlap.value.programmaticStreamSerializationAllowed = 1;
        let config = sys::CUlaunchConfig {
            gridDimX: grid.blocks[0],
            gridDimY: grid.blocks[1],
            gridDimZ: 1,
            blockDimX: grid.threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: 0,
            hStream: self.raw(),
            attrs: &mut overlap,
            numAttrs: self.own.0.overlaps_launches.into(),
        };
        // SAFETY: the caller's promise. The arguments are copied before it returns.
        unsafe { api::cuLaunchKernelEx(&config, function, ptr::null_mut(), extra.as_mut_ptr()) }
            .check("launch a kernel")
    }
}

impl Stream for CudaStream {
    /// By command.
    type Kernels = Vec<Handle<CUfunction>>;
    type Recording = Graph;

    unsafe fn copy(&mut self, to: u64, from: u64, size: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { api::cuMemcpyDtoDAsync_v2(to, from, size, self.raw()) }.check("copy on the device")
    }

    unsafe fn launch(&mut self, run: &mut Run<Self::Kernels>) -> Result<()> {
        let Run { translation, kernels, addresses } = run;
        translation.commands.iter_mut().zip(kernels).try_for_each(|(command, function)| {
            // SAFETY: the caller's promise.
            unsafe {
                match command {
                    Command::Multiply(gemm) => self.blas.multiply(gemm, addresses),
                    Command::Launch(launch) => self.launch_kernel(function.0, launch, addresses),
                }
            }
        })
    }

    fn record(&mut self, run: &mut Run<Self::Kernels>) -> Result<Graph> {
        const DOING: &str = "capture a plan";
        // In the global mode, an allocation on any other thread would spoil the capture.
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: nothing runs during a capture. It is always ended, and its graph destroyed once
        // that is instantiated.
        unsafe {
            api::cuStreamBeginCapture_v2(self.raw(), mode).check(DOING)?;
            let (launched, mut recorded) = (catch_panic(|| self.launch(run)), ptr::null_mut());
            let ended = api::cuStreamEndCapture(self.raw(), &mut recorded).check(DOING);
            let instantiate = |to| api::cuGraphInstantiateWithFlags(to, recorded, 0);
            let graph = launched.and(ended).and_then(|()| fetch(DOING, instantiate));
            if !recorded.is_null() {
                api::cuGraphDestroy(recorded);
            }
            Ok(Graph(self.own.0, Handle(graph?)))
        }
    }

    unsafe fn replay(&mut self, graph: &Graph) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { api::cuGraphLaunch(graph.1.0, self.raw()) }.check("replay a plan")
    }

    fn finish(&mut self, fault: u64, may_fail: bool) -> Result<[u64; 2]> {
        let (stream, mut words) = (self.raw(), [0u64; 2]);
        // SAFETY: the copy is waited for before `words` is read.
        unsafe {
            let (to, size) = (words.as_mut_ptr().cast(), size_of_val(&words));
            let copy = may_fail.then(|| api::cuMemcpyDtoHAsync_v2(to, fault, size, stream));
            api::cuStreamSynchronize(stream).check("run a plan")?;
            copy.map_or(Ok(()), |status| status.check("run a plan")).map(|()| words)
        }
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: nothing else has the stream.
        let _ = self.0.enter(|| Ok(unsafe { api::cuStreamDestroy_v2(self.1.0) }));
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: nothing else has the graph, and it is not running.
        let _ = self.0.enter(|| Ok(unsafe { api::cuGraphExecDestroy(self.1.0) }));
    }
}
