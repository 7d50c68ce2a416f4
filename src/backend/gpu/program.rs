//! A plan compiled for a device. It is launched command by command the first time that it meets
//! some memory, recorded the second time, and replayed from then on.
#![allow(unsafe_code)]

use std::any::Any;

use super::driver::{Driver, Gpu, Kernels, Recording, Run, Stream};
use super::memory::DeviceMemory;
use super::ops::{self, Use};
use super::queue::Queue;
use super::script::Lowering;
use super::staging::Staging;
use super::tensor::Pointer;
use crate::backend::{Bindings, Program};
use crate::error::{Result, error};
use crate::fallible;
use crate::plan::Plan;

/// How many sets of addresses a program remembers. Results that are handed out come back in turns.
const REMEMBERED: usize = 4;

/// A recording takes about as long to start as this many launches.
const FEW_COMMANDS: usize = 2;

struct GpuProgram<D: Driver> {
    gpu: &'static Gpu<D>,
    run: Run<Kernels<D>>,
    may_fail: bool,
    /// The times in a row that it has wanted a recording, and not got one.
    unrecorded: u32,
    /// The addresses of earlier runs, the latest first.
    met: Vec<(Vec<u64>, Option<Recording<D>>)>,
    staging: Staging,
    /// Between a submit and its wait.
    queue: Option<Queue<D>>,
}

pub fn compile<D: Driver>(
    gpu: &'static Gpu<D>,
    lowering: &dyn Lowering,
    plan: &Plan,
) -> Result<Box<dyn Program>> {
    let translation = ops::translate(plan, lowering)?;
    let may_fail = translation.commands.iter().any(|command| command.failure().is_some());
    let kernels = gpu.driver.enter(|| gpu.driver.load(&translation.commands))?;
    let addresses = fallible::zeroed(Pointer::FIRST_VALUE + translation.values.len())?;
    let run = Run { translation, kernels, addresses };
    let (met, staging) = (Vec::with_capacity(REMEMBERED), Staging::new(D::COPY_ALIGNMENT));
    Ok(Box::new(GpuProgram { gpu, run, may_fail, unrecorded: 0, met, staging, queue: None }))
}

impl<D: Driver> GpuProgram<D> {
    fn find_addresses(&mut self, bindings: &mut Bindings, queue: &mut Queue<D>) -> Result<()> {
        let Run { translation, addresses, .. } = &mut self.run;
        let (values, own) = (&translation.values, translation.scratch_bytes);
        for (address, value) in addresses[Pointer::FIRST_VALUE..].iter_mut().zip(values) {
            if value.used != Use::Read {
                let memory: &mut dyn Any = bindings.memory_mut(value.id)?.0;
                memory.downcast_mut().map(DeviceMemory::<D>::address_mut);
            }
            let (memory, offset) = bindings.memory(value.id)?;
            let own = (memory as &dyn Any).downcast_ref::<DeviceMemory<D>>();
            let own = own.filter(|own| own.is_on(self.gpu));
            let own =
                own.ok_or_else(|| error!(Internal, "a value is not on its session's device"))?;
            *address = own.address() + offset as u64;
        }
        if let Some((before, _)) = self.met.first() {
            // Each copy costs what a launch does.
            self.staging.adopt(values, [addresses, before], translation.commands.len() / 2)?;
        }
        addresses[Pointer::FAULT.base] = queue.fault_address();
        let scratch = queue.scratch(own + self.staging.bytes(values))?;
        addresses[Pointer::SCRATCH.base] = scratch;
        self.staging.redirect(values, addresses, scratch + own as u64);
        Ok(())
    }

    /// # Safety
    /// The memory at the addresses must be valid until the stream has finished.
    unsafe fn start(&mut self, stream: &mut D::Stream) -> Result<()> {
        self.gpu.driver.finish_uploads()?;
        if self.run.translation.commands.len() <= FEW_COMMANDS {
            // SAFETY: the caller's promise.
            return unsafe { stream.launch(&mut self.run) };
        }
        // SAFETY: the caller's promise.
        unsafe {
            self.staging.copy(&self.run.translation.values, Use::Read, stream)?;
            self.replay(stream)?;
            self.staging.copy(&self.run.translation.values, Use::Made, stream)
        }
    }

    /// # Safety
    /// As for [`start`](Self::start).
    unsafe fn replay(&mut self, stream: &mut D::Stream) -> Result<()> {
        let Some(known) = self.met.iter().position(|met| met.0 == self.run.addresses) else {
            // Many plans run only once. This run also lets cuBLAS load what it needs.
            let oldest = self.met.drain(self.met.len().min(REMEMBERED - 1)..).next();
            let mut addresses = oldest.map(|met| met.0).unwrap_or_default();
            addresses.clone_from(&self.run.addresses);
            self.met.insert(0, (addresses, None));
            // SAFETY: the caller's promise.
            return unsafe { stream.launch(&mut self.run) };
        };
        self.met[..=known].rotate_right(1);
        if self.met[0].1.is_none() {
            // Another library spoils CUDA's capture if it waits for the whole device meanwhile.
            // A driver that always refuses is asked ever more seldom.
            if self.unrecorded < 4 || self.unrecorded.is_power_of_two() {
                self.met[0].1 = stream.record(&mut self.run).ok();
            }
            self.unrecorded =
                if self.met[0].1.is_some() { 0 } else { self.unrecorded.saturating_add(1) };
        }
        #[cfg(test)]
        super::tests::REPLAYS
            .set(super::tests::REPLAYS.get() + usize::from(self.met[0].1.is_some()));
        // SAFETY: the caller's promise. A recording was made with these addresses.
        unsafe {
            match &self.met[0].1 {
                Some(recording) => stream.replay(recording),
                None => stream.launch(&mut self.run),
            }
        }
    }
}

impl<D: Driver> Program for GpuProgram<D> {
    fn run(&mut self, bindings: &mut Bindings) -> Result<()> {
        let started = self.submit(bindings);
        self.wait(bindings).and(started)
    }

    fn submit(&mut self, bindings: &mut Bindings) -> Result<()> {
        if self.run.translation.commands.is_empty() {
            return Ok(());
        }
        let gpu = self.gpu;
        gpu.driver.enter(|| {
            let mut queue = Queue::take(gpu, self.run.addresses[Pointer::FAULT.base])?;
            let found = self.find_addresses(bindings, &mut queue);
            // SAFETY: the bindings are lent until the wait, which happens even after a panic.
            let start = || unsafe { self.start(&mut queue.stream) };
            let started = found.and_then(|()| crate::error::catch_panic(start));
            self.queue = Some(queue);
            started
        })
    }

    fn wait(&mut self, bindings: &mut Bindings) -> Result<()> {
        let Some(mut queue) = self.queue.take() else { return Ok(()) };
        let fault = self.gpu.driver.enter(|| queue.finish(self.may_fail));
        queue.give_back();
        let Some(fault) = fault? else { return Ok(()) };
        let (step, failure) = self.run.translation.culprit(&fault)?;
        bindings.blame(step);
        Err(failure.explain(fault))
    }
}
