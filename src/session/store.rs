//! The memory of a session: that of each node which owns storage, and the workspace.

use std::sync::Arc;

use super::route::{Loan, Route};
use super::spares::{Spares, is_free};
use crate::backend::bindings::Workspace;
use crate::backend::buffer::Buffer;
use crate::backend::buffer_type::BufferType;
use crate::backend::executable::Executable;
use crate::backend::{Bindings, Memory};
use crate::error::{Result, error};
use crate::fallible;
use crate::graph::NodeId;
use crate::process::StandardFloats;

pub struct Store {
    pub buffer_type: BufferType,
    /// By node. Memory appears when it is first needed; a placed weight has none of its own.
    slots: Vec<Option<Arc<dyn Memory>>>,
    states: Vec<State>,
    placed_bytes: usize,
    spares: Spares,
    workspace: Workspace,
}

enum State {
    Empty,
    /// There is a value to read. A weight has its zeros even without memory.
    Filled,
    /// A weight, at this offset of a buffer.
    Placed((Buffer, usize)),
}

impl Store {
    pub fn new(buffer_type: BufferType) -> Self {
        Self {
            buffer_type,
            slots: Vec::new(),
            states: Vec::new(),
            placed_bytes: 0,
            spares: Spares::default(),
            workspace: Workspace::default(),
        }
    }

    pub fn arena_bytes(&self) -> usize {
        size_of_all(&self.workspace[..2])
    }

    pub fn bytes(&self) -> usize {
        let owned = size_of_all(&self.slots) + size_of_all(&self.workspace);
        owned + self.placed_bytes + self.spares.bytes()
    }

    /// Makes sure that [`push`](Self::push) can follow the graph's next node.
    pub fn make_room(&mut self) -> Result<()> {
        fallible::make_room(&mut self.slots)?;
        fallible::make_room(&mut self.states)
    }

    pub fn push(&mut self, filled: bool) {
        self.slots.push(None);
        self.states.push(if filled { State::Filled } else { State::Empty });
    }

    /// Follows a reset of the graph, which kept the nodes marked in `remains`.
    pub fn retain(&mut self, remains: &[bool]) {
        for (memory, &stays) in std::mem::take(&mut self.slots).into_iter().zip(remains) {
            match memory {
                _ if stays => self.slots.push(memory),
                Some(memory) => self.spares.keep(memory),
                None => {}
            }
        }
        let mut remains = remains.iter();
        self.states.retain(|_| remains.next() == Some(&true));
    }

    pub fn is_filled(&self, node: NodeId) -> bool {
        !matches!(self.states[node], State::Empty)
    }

    pub fn set_filled(&mut self, node: NodeId, filled: bool) {
        if self.placement(node).is_none() {
            self.states[node] = if filled { State::Filled } else { State::Empty };
        }
    }

    pub fn placement(&self, node: NodeId) -> Option<&(Buffer, usize)> {
        match &self.states[node] {
            State::Placed(placement) => Some(placement),
            _ => None,
        }
    }

    /// Makes `bytes` of a buffer the storage of a weight, in place of its own.
    pub fn place(&mut self, node: NodeId, placement: (Buffer, usize), bytes: usize) {
        (self.slots[node], self.states[node]) = (None, State::Placed(placement));
        self.placed_bytes += bytes;
    }

    /// The memory that `node` has to itself, if it has needed any yet.
    pub fn own(&self, node: NodeId) -> Option<&dyn Memory> {
        self.slots[node].as_deref()
    }

    /// Drops the value of `node` and any layout that went with its shape, but keeps the memory.
    pub fn forget(&mut self, node: NodeId) {
        self.set_filled(node, false);
        self.slots[node].as_mut().and_then(Arc::get_mut).map(<dyn Memory>::discard);
    }

    pub fn count_run(&mut self) {
        self.spares.count_run();
    }

    /// Shows `read` the memory of a filled node of `bytes`, and the offset of its value.
    pub fn read<R>(
        &mut self,
        node: NodeId,
        bytes: usize,
        read: impl FnOnce(&dyn Memory, usize) -> Result<R>,
    ) -> Result<R> {
        match self.placement(node) {
            Some((buffer, offset)) => buffer.read(|memory| read(memory, *offset)),
            None => read(&**self.readable(node, bytes)?, 0),
        }
    }

    /// As [`read`](Self::read), for a leaf that the caller writes.
    pub fn write(
        &mut self,
        node: NodeId,
        bytes: usize,
        write: impl FnOnce(&mut dyn Memory, usize) -> Result<()>,
    ) -> Result<()> {
        match self.placement(node) {
            Some((buffer, offset)) => buffer.write(|memory| write(memory, *offset)),
            None => write(self.writable(node, bytes)?, 0).map(|()| self.set_filled(node, true)),
        }
    }

    /// The memory of a filled node that is not placed, which an array may go on to share.
    pub fn readable(&mut self, node: NodeId, bytes: usize) -> Result<&Arc<dyn Memory>> {
        Ok(match &mut self.slots[node] {
            Some(memory) => memory,
            none => none.insert(self.buffer_type.memory(bytes)?),
        })
    }

    /// At least `bytes` for `node` that nothing shares. A filled leaf keeps its own; a result is
    /// marked empty first, since it may get other memory.
    fn writable(&mut self, node: NodeId, bytes: usize) -> Result<&mut (dyn Memory + 'static)> {
        match &self.slots[node] {
            Some(memory) if is_free(memory) && memory.size() >= bytes => {}
            None if self.is_filled(node) => _ = self.readable(node, bytes)?,
            _ => {
                let spare = self.spares.take(bytes);
                let fresh = spare.map_or_else(|| self.buffer_type.memory(bytes), Ok)?;
                let old = self.slots[node].replace(fresh);
                if let Some(lent) = old.filter(|old| !is_free(old)) {
                    self.spares.keep(lent);
                }
            }
        }
        let memory = self.slots[node].as_mut().and_then(Arc::get_mut);
        memory.ok_or_else(|| error!(Internal, "free memory is shared"))
    }

    /// Moves `node` to new memory that holds `contents`, and keeps the old as a spare.
    pub fn replace(&mut self, node: NodeId, contents: &[u8]) -> Result<Arc<dyn Memory>> {
        let mut fresh = self.buffer_type.memory(contents.len())?;
        Arc::get_mut(&mut fresh).map_or(Ok(()), |memory| memory.set(0, contents))?;
        if let Some(old) = self.slots[node].replace(Arc::clone(&fresh)) {
            self.spares.keep(old);
        }
        Ok(fresh)
    }

    /// Gives a plan all its memory, or else takes back what it was given. No value changes. An
    /// error comes with the node that could not be served, if it was one.
    pub fn provide(
        &mut self,
        route: &Route,
        executable: &Executable,
    ) -> Result<(), (crate::Error, Option<NodeId>)> {
        let storage = || route.reads.iter().chain(&route.writes);
        let mut provide_all = || {
            for &(node, bytes) in storage() {
                let provided = match self.is_filled(node) {
                    true => self.readable(node, bytes).map(drop),
                    false => self.writable(node, bytes).map(drop),
                };
                provided.map_err(|error| (error, Some(node)))?;
            }
            self.grow_workspace(executable).map_err(|error| (error, None))
        };
        provide_all().inspect_err(|_| {
            for &(node, _) in storage() {
                self.slots[node].take_if(|_| matches!(self.states[node], State::Empty));
            }
        })
    }

    fn grow_workspace(&mut self, executable: &Executable) -> Result<()> {
        let ([own, on_host], host) =
            (executable.plan.tables().footprint.arenas, BufferType::host());
        let needs = [(own, &self.buffer_type), (on_host, &host), (executable.scratch_bytes, &host)];
        for (memory, (bytes, buffer_type)) in self.workspace.iter_mut().zip(needs) {
            // It holds nothing between runs, so the old can go before the new comes.
            memory.take_if(|memory| memory.size() < bytes);
            if memory.is_none() {
                *memory = Some(buffer_type.memory(bytes)?);
            }
        }
        Ok(())
    }

    /// Lends a plan the memory that [`provide`](Self::provide) gave it, with its buffers locked and
    /// its leaves laid out as it wants them.
    pub fn lend<R>(
        &mut self,
        route: &Route,
        executable: &mut Executable,
        run: impl FnOnce(&mut Executable, &mut Bindings) -> Result<R>,
    ) -> Result<R> {
        let (plan, _floats) = (executable.plan.clone(), StandardFloats::enter());
        let mut lent = Lent {
            loans: &route.loans,
            bindings: Bindings {
                tables: plan.tables(),
                addresses: &route.addresses,
                slots: &mut self.slots,
                workspace: &mut self.workspace,
                busy_with: None,
            },
        };
        lent.lock(false)?;
        if !executable.is_arranged(&lent.bindings)? {
            lent.unlock();
            lent.lock(true)?;
            executable.arrange(&mut lent.bindings)?;
        }
        run(executable, &mut lent.bindings)
    }
}

fn size_of_all(slots: &[Option<Arc<dyn Memory>>]) -> usize {
    slots.iter().flatten().map(|memory| memory.size()).sum()
}

/// Gives the buffers back even if a back end panics.
struct Lent<'a> {
    loans: &'a [Loan],
    bindings: Bindings<'a>,
}

impl Lent<'_> {
    fn lock(&mut self, all_alone: bool) -> Result<()> {
        for loan in self.loans {
            self.bindings.slots[loan.slot] = Some(loan.buffer.lend(all_alone || loan.written)?);
        }
        Ok(())
    }

    fn unlock(&mut self) {
        for loan in self.loans {
            if let Some(memory) = self.bindings.slots[loan.slot].take() {
                loan.buffer.take_back(memory);
            }
        }
    }
}

impl Drop for Lent<'_> {
    fn drop(&mut self) {
        self.unlock();
    }
}
