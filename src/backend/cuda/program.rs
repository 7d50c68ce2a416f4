//! A plan compiled for a device. It is launched command by command the first time that it meets
//! some memory, captured the second time, and replayed from then on.
#![allow(unsafe_code)]

use std::any::Any;
use std::ffi::c_void;
use std::ptr;

use cudarc::driver::sys::{self, CUfunction};

use super::Cuda;
use super::device::{Gpu, Handle, lock};
use super::driver::{Status, guarded};
use super::memory::DeviceMemory;
use super::ops::{self, Translation, Use};
use super::queue::{Graph, Queue};
use super::script::{Command, Launch};
use super::staging::Staging;
use super::tensor::Pointer;
use crate::backend::{Bindings, Program};
use crate::error::{Result, error};
use crate::fallible;
use crate::plan::Plan;

/// How many sets of addresses a program remembers. Results that are handed out come back in turns.
const REMEMBERED: usize = 4;

/// A graph takes about as long to start as this many launches.
const FEW_COMMANDS: usize = 2;

pub struct CudaProgram {
    gpu: &'static Gpu,
    tf32: bool,
    translation: Translation,
    /// By command.
    functions: Vec<Handle<CUfunction>>,
    may_fail: bool,
    /// Those of the run at hand, by [`Pointer::base`].
    addresses: Vec<u64>,
    /// Those of earlier runs, the latest first.
    met: Vec<(Vec<u64>, Option<Graph>)>,
    staging: Staging,
    /// Between a submit and its wait.
    queue: Option<Queue>,
}

impl CudaProgram {
    pub fn compile(&Cuda { gpu, tf32, bfloat16 }: &Cuda, plan: &Plan) -> Result<Self> {
        let translation = ops::translate(plan, bfloat16)?;
        let (commands, mut may_fail) = (&translation.script.commands, false);
        let mut functions = fallible::collect(commands.iter().map(|_| Handle(ptr::null_mut())))?;
        gpu.enter(|| {
            let mut modules = lock(&gpu.modules);
            for (command, function) in commands.iter().zip(&mut functions) {
                let Command::Launch(launch) = command else { continue };
                function.0 = modules.function(launch.kernel, gpu.architecture)?;
                may_fail |= launch.arguments.failure.is_some();
            }
            Ok(())
        })?;
        let addresses = fallible::zeroed(Pointer::FIRST_VALUE + translation.values.len())?;
        let (met, staging) = (Vec::with_capacity(REMEMBERED), Staging::default());
        Ok(Self {
            gpu,
            tf32,
            translation,
            functions,
            may_fail,
            addresses,
            met,
            staging,
            queue: None,
        })
    }

    fn find_addresses(&mut self, bindings: &mut Bindings, queue: &mut Queue) -> Result<()> {
        let addresses = &mut self.addresses[Pointer::FIRST_VALUE..];
        for (address, value) in addresses.iter_mut().zip(&self.translation.values) {
            if value.used != Use::Read {
                let memory: &mut dyn Any = bindings.memory_mut(value.id)?.0;
                memory.downcast_mut().map(DeviceMemory::address_mut);
            }
            let (memory, offset) = bindings.memory(value.id)?;
            let own = (memory as &dyn Any).downcast_ref::<DeviceMemory>();
            let own = own.filter(|own| own.is_on(self.gpu));
            let own =
                own.ok_or_else(|| error!(Internal, "a value is not on its session's device"))?;
            *address = own.address() + offset as u64;
        }
        let (values, own) = (&self.translation.values, self.translation.script.scratch_bytes);
        if let Some((before, _)) = self.met.first() {
            // Each copy costs what a launch does.
            self.staging.adopt(values, [&self.addresses, before], self.functions.len() / 2)?;
        }
        self.addresses[Pointer::FAULT.base] = queue.fault_address();
        let scratch = queue.scratch(own + self.staging.bytes(values))?;
        self.addresses[Pointer::SCRATCH.base] = scratch;
        self.staging.redirect(values, &mut self.addresses, scratch + own as u64);
        Ok(())
    }

    /// # Safety
    /// The memory at the addresses must be valid until the stream has finished.
    unsafe fn start(&mut self, queue: &Queue) -> Result<()> {
        if self.functions.len() <= FEW_COMMANDS {
            // SAFETY: the caller's promise.
            return unsafe { self.launch_each(queue) };
        }
        // SAFETY: the caller's promise.
        unsafe {
            self.staging.copy(&self.translation.values, Use::Read, &queue.stream)?;
            self.replay(queue)?;
            self.staging.copy(&self.translation.values, Use::Made, &queue.stream)
        }
    }

    /// # Safety
    /// As for [`start`](Self::start).
    unsafe fn replay(&mut self, queue: &Queue) -> Result<()> {
        let Some(known) = self.met.iter().position(|met| met.0 == self.addresses) else {
            // Many plans run only once. This run also lets cuBLAS load what it needs.
            let oldest = self.met.drain(self.met.len().min(REMEMBERED - 1)..).next();
            let mut addresses = oldest.map(|met| met.0).unwrap_or_default();
            addresses.clone_from(&self.addresses);
            self.met.insert(0, (addresses, None));
            // SAFETY: the caller's promise.
            return unsafe { self.launch_each(queue) };
        };
        self.met[..=known].rotate_right(1);
        if self.met[0].1.is_none() {
            // Another library spoils a capture if it waits for the whole device meanwhile.
            // SAFETY: nothing runs during a capture.
            self.met[0].1 = queue.stream.capture(|| unsafe { self.launch_each(queue) }).ok();
        }
        // SAFETY: the caller's promise. A graph was captured with these addresses.
        unsafe {
            match &self.met[0].1 {
                Some(graph) => graph.launch(&queue.stream),
                None => self.launch_each(queue),
            }
        }
    }

    /// # Safety
    /// As for [`start`](Self::start).
    unsafe fn launch_each(&mut self, Queue { stream, blas, .. }: &Queue) -> Result<()> {
        let mut commands = self.translation.script.commands.iter_mut().zip(&self.functions);
        commands.try_for_each(|(command, function)| match command {
            // SAFETY: the caller's promise.
            Command::Multiply(gemm) => unsafe { blas.multiply(gemm, &self.addresses, self.tf32) },
            Command::Launch(Launch { grid, arguments, .. }) => {
                arguments.resolve(&self.addresses);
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
                    hStream: stream.raw(),
                    attrs: &mut overlap,
                    numAttrs: self.gpu.overlaps_launches.into(),
                };
                // SAFETY: the caller's promise. The arguments are copied before it returns.
                unsafe {
                    sys::cuLaunchKernelEx(&config, function.0, ptr::null_mut(), extra.as_mut_ptr())
                }
                .check("launch a kernel")
            }
        })
    }
}

impl Program for CudaProgram {
    fn run(&mut self, bindings: &mut Bindings) -> Result<()> {
        let started = self.submit(bindings);
        self.wait(bindings).and(started)
    }

    fn submit(&mut self, bindings: &mut Bindings) -> Result<()> {
        if self.functions.is_empty() {
            return Ok(());
        }
        let gpu = self.gpu;
        gpu.enter(|| {
            let mut queue = Queue::take(gpu, self.addresses[Pointer::FAULT.base])?;
            let found = self.find_addresses(bindings, &mut queue);
            // SAFETY: the bindings are lent until the wait, which happens even on a failure.
            let started = found.and_then(|()| guarded(|| unsafe { self.start(&queue) }));
            self.queue = Some(queue);
            started
        })
    }

    fn wait(&mut self, bindings: &mut Bindings) -> Result<()> {
        let Some(mut queue) = self.queue.take() else { return Ok(()) };
        let fault = self.gpu.enter(|| queue.finish(self.may_fail));
        queue.give_back();
        let Some(fault) = fault? else { return Ok(()) };
        let (step, failure) = self.translation.culprit(fault.launch)?;
        bindings.busy_with = Some(step);
        Err(failure.explain(fault))
    }
}
