//! A back end that runs another on poisoned memory, with guard bytes round its results.

use std::sync::{Arc, Mutex};

use crate::BufferType;
use crate::backend::bindings::{Address, SCRATCH, Slot};
use crate::backend::memory::Preference;
use crate::backend::{Backend, Bindings, Memory, Op, Operation, Plan, Program};
use crate::error::{Result, ensure};
use crate::plan::{Fusion, Location, Space};

/// The bytes on each side of a tensor: several of the widest vectors.
pub const GUARD: usize = 256;

/// Bytes that make a NaN of every float type.
pub const POISON: u8 = 0xff;

pub struct Guarded {
    inner: Arc<dyn Backend>,
    /// Every op that it has been asked about.
    pub ops: Mutex<Vec<Op>>,
}

impl Guarded {
    pub fn new(inner: Arc<dyn Backend>) -> Self {
        Self { inner, ops: Mutex::default() }
    }
}

impl Backend for Guarded {
    fn buffer_type(&self) -> BufferType {
        self.inner.buffer_type()
    }

    fn supports(&self, operation: &Operation) -> bool {
        self.ops.lock().unwrap().push(operation.op);
        self.inner.supports(operation)
    }

    fn fusion(&self) -> Fusion {
        self.inner.fusion()
    }

    fn compile(&self, plan: Plan) -> Result<Box<dyn Program>> {
        let (inner, buffer_type) = (self.inner.compile(plan.clone())?, self.buffer_type());
        Ok(Box::new(GuardedProgram { inner, plan, buffer_type, poison: POISON }))
    }
}

struct GuardedProgram {
    inner: Box<dyn Program>,
    plan: Plan,
    buffer_type: BufferType,
    poison: u8,
}

impl GuardedProgram {
    fn spoil(&self, memory: &mut dyn Memory) -> Result<()> {
        memory.set(0, &vec![self.poison; memory.size()])
    }
}

impl Program for GuardedProgram {
    fn run(&mut self, bindings: &mut Bindings) -> Result<()> {
        let tables = bindings.tables;
        self.spoil(bindings.slot_mut(Slot::Arena(SCRATCH))?)?;
        // Otherwise the arena may hold what another part of the plan has left there.
        if self.plan.steps().len() == tables.steps.len() {
            self.spoil(bindings.slot_mut(Slot::Arena(Space::Own as usize))?)?;
        }

        // For this run, each pinned result moves to the middle of larger memory.
        let (mut addresses, mut moved) = (bindings.addresses.to_vec(), Vec::new());
        let results = self.plan.steps().iter().flat_map(|step| step.results());
        for value in results.filter(|&value| tables.values[value].location == Location::Pinned) {
            let Address::Slot { slot, .. } = addresses[value] else { unreachable!() };
            let size = tables.values[value].ty.bytes();
            let home = bindings.slots[slot].replace(self.buffer_type.memory(size + 2 * GUARD)?);
            self.spoil(bindings.slot_mut(Slot::Session(slot))?)?;
            addresses[value] = Address::Slot { slot, offset: GUARD };
            moved.push((slot, size, home));
        }
        let (slots, arenas) = (&mut *bindings.slots, &mut *bindings.arenas);
        let mut guarded = Bindings::new(tables, &addresses, slots, arenas);
        let outcome = self.inner.run(&mut guarded);
        bindings.busy_with = guarded.busy_with;

        for (slot, size, home) in moved {
            let mut bytes = vec![0; size + 2 * GUARD];
            bindings.slot(Slot::Session(slot))?.get(0, &mut bytes)?;
            bindings.slots[slot] = home;
            bindings.slot_mut(Slot::Session(slot))?.set(0, &bytes[GUARD..][..size])?;
            let mut guards = bytes[..GUARD].iter().chain(&bytes[GUARD + size..]);
            ensure!(guards.all(|&byte| byte == self.poison), Internal, "it wrote outside a result");
        }
        // A value that is never written then differs from run to run, even where NaN is right.
        self.poison ^= 0x84;
        outcome
    }

    fn scratch_bytes(&self, step: usize, packed: bool) -> usize {
        self.inner.scratch_bytes(step, packed)
    }

    fn preference(&self, step: usize, operand: usize) -> Preference {
        self.inner.preference(step, operand)
    }
}
