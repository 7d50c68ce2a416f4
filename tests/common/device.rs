//! A back end whose memory is not the host's, written on the public interface alone.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tannin::backend::{
    Allocator, Backend, Bindings, Memory, Operation, Plan, Program, evaluate_all,
};
use tannin::{Array, BufferType, Error, ErrorKind, Result};

pub const CAPACITY: usize = 1 << 30;
pub const DESCRIPTION: &str = "a pretend card";

/// The card itself, which counts what crosses its bus.
#[derive(Default)]
pub struct Card {
    pub allocations: AtomicUsize,
    transfers: Arc<[AtomicUsize; 2]>,
}

impl Card {
    /// The copies to the card, and from it, since the last call.
    pub fn take_transfers(&self) -> [usize; 2] {
        self.transfers.each_ref().map(|count| count.swap(0, Relaxed))
    }
}

struct CardMemory {
    bytes: Vec<u8>,
    transfers: Arc<[AtomicUsize; 2]>,
}

impl Allocator for Card {
    fn allocate(&self, size: usize) -> Result<Box<dyn Memory>> {
        if size > CAPACITY {
            return Err(Error::new(ErrorKind::Memory, "the card is full"));
        }
        self.allocations.fetch_add(1, Relaxed);
        Ok(Box::new(CardMemory { bytes: vec![0; size], transfers: self.transfers.clone() }))
    }

    fn free_and_total(&self) -> (u64, u64) {
        (CAPACITY as u64 / 2, CAPACITY as u64)
    }
}

impl Memory for CardMemory {
    fn size(&self) -> usize {
        self.bytes.len()
    }

    fn set(&mut self, offset: usize, data: &[u8]) -> Result<()> {
        self.transfers[0].fetch_add(1, Relaxed);
        self.bytes[offset..][..data.len()].copy_from_slice(data);
        Ok(())
    }

    fn get(&self, offset: usize, data: &mut [u8]) -> Result<()> {
        self.transfers[1].fetch_add(1, Relaxed);
        data.copy_from_slice(&self.bytes[offset..][..data.len()]);
        Ok(())
    }
}

#[derive(Clone)]
pub struct TestDevice {
    pub card: Arc<Card>,
    supports: fn(&Operation) -> bool,
    /// What happens to each result before it is stored, which is where a fault can be planted.
    pub tamper: fn(&Operation, Array) -> Array,
}

impl TestDevice {
    pub fn supporting(supports: fn(&Operation) -> bool) -> Self {
        Self { card: Arc::default(), supports, tamper: |_, result| result }
    }
}

impl Backend for TestDevice {
    fn description(&self) -> String {
        DESCRIPTION.into()
    }

    fn buffer_type(&self) -> BufferType {
        BufferType::device(self.card.clone())
    }

    fn supports(&self, operation: &Operation) -> bool {
        (self.supports)(operation)
    }

    fn compile(&self, plan: Plan) -> Result<Box<dyn Program>> {
        assert!(plan.steps().iter().all(|step| self.supports(&plan.operation(step))));
        Ok(Box::new(Kernels(plan, self.tamper)))
    }
}

struct Kernels(Plan, fn(&Operation, Array) -> Array);

impl Program for Kernels {
    fn run(&mut self, bindings: &mut Bindings) -> Result<()> {
        for step in self.0.steps() {
            bindings.blame(step.result());
            let operation = self.0.operation(step);
            let mut operands = Vec::new();
            for (&value, layout) in step.operands().iter().zip(operation.operands()) {
                let (memory, start) = bindings.memory(value)?;
                let own: &CardMemory = (memory as &dyn Any).downcast_ref().expect("on the card");
                let bytes: Vec<_> = bytes_of(layout).map(|at| own.bytes[start + at]).collect();
                operands.push(Array::from_bytes(layout.dtype(), layout.shape(), &bytes)?);
            }
            // An op's further targets lie as its first does.
            let written =
                [step.result()].into_iter().chain(step.operands().iter().skip(1).copied());
            for (value, result) in written.zip(evaluate_all(&operation, &operands)?) {
                let (memory, start) = bindings.memory_mut(value)?;
                let own: &mut CardMemory =
                    (memory as &mut dyn Any).downcast_mut().expect("on the card");
                (self.1)(&operation, result).with_bytes(|bytes| {
                    let places = bytes_of(operation.result());
                    places.zip(bytes).for_each(|(at, &byte)| own.bytes[start + at] = byte);
                })?;
            }
        }
        Ok(())
    }
}

/// Where each byte of the row-major form lies.
fn bytes_of(layout: &tannin::backend::Layout) -> impl Iterator<Item = usize> {
    let (size, block) = (layout.element_size(), layout.dtype().block_len());
    let firsts = (0..layout.shape().elements()).step_by(block);
    let starts = firsts.map(move |index| layout.offset(index) / block * size);
    starts.flat_map(move |start| start..start + size)
}
