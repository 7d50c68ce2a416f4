//! A graph holds its addresses, but a function's arguments and results lie elsewhere on each call.
//! Small values that move are given a fixed place, and copied to it or from it around the graph.
#![allow(unsafe_code)]

use cudarc::driver::sys;

use super::device::Gpu;
use super::driver::Status;
use super::memory::DeviceMemory;
use super::ops::{Use, Value};
use super::queue::Stream;
use super::tensor::Pointer;
use crate::error::Result;
use crate::fallible;

/// The most that one program stages. Beyond it, copies would cost more than launches.
const MOST_BYTES: usize = 32 << 20;

#[derive(Default)]
pub struct Staging {
    staged: Vec<Staged>,
}

struct Staged {
    /// Its number among the values.
    index: usize,
    /// Where it really is, in the run at hand.
    address: u64,
    place: DeviceMemory,
}

impl Staging {
    /// Stages the values whose addresses differ from those of the run `before`, if they all can be,
    /// and that makes no more than `most`.
    pub fn adopt(
        &mut self,
        gpu: &'static Gpu,
        values: &[Value],
        [now, before]: [&[u64]; 2],
        most: usize,
    ) -> Result<()> {
        let moved = || {
            let has_moved = |index: &usize| now[base(*index)] != before[base(*index)];
            (0..values.len()).filter(has_moved).filter(|&index| self.find(index).is_none())
        };
        let all = || moved().chain(self.staged.iter().map(|staged| staged.index));
        let fits =
            all().count() <= most && all().map(|at| values[at].bytes).sum::<usize>() <= MOST_BYTES;
        if fits && moved().all(|index| is_alone(values, now, index)) {
            for index in moved().collect::<Vec<_>>() {
                let place = DeviceMemory::new(gpu, values[index].bytes)?;
                fallible::push(&mut self.staged, Staged { index, address: 0, place })?;
            }
        }
        Ok(())
    }

    fn find(&self, index: usize) -> Option<&Staged> {
        self.staged.iter().find(|staged| staged.index == index)
    }

    /// Notes where the staged values really are in this run.
    pub fn locate(&mut self, values: &[Value], addresses: &[u64]) {
        self.staged.retain(|staged| is_alone(values, addresses, staged.index));
        self.staged.iter_mut().for_each(|staged| staged.address = addresses[base(staged.index)]);
    }

    /// Puts their fixed places among the addresses.
    pub fn redirect(&self, addresses: &mut [u64]) {
        self.staged
            .iter()
            .for_each(|staged| addresses[base(staged.index)] = staged.place.address());
    }

    /// Starts the copies of the values with this use: inputs in, or results out.
    ///
    /// # Safety
    /// The memory that was [located](Self::locate) must be valid until the stream has finished.
    pub unsafe fn copy(&self, values: &[Value], which: Use, stream: &Stream) -> Result<()> {
        let mut chosen = self.staged.iter().filter(|staged| values[staged.index].used == which);
        chosen.try_for_each(|&Staged { index, address, ref place }| {
            let (to, from) = match which {
                Use::Read => (place.address(), address),
                _ => (address, place.address()),
            };
            // SAFETY: the caller's promise.
            unsafe { sys::cuMemcpyDtoDAsync_v2(to, from, values[index].bytes, stream.raw()) }
                .check("copy on the device")
        })
    }
}

fn base(index: usize) -> usize {
    Pointer::FIRST_VALUE + index
}

/// Whether a copy can stand for this value: no write reaches it under another name.
fn is_alone(values: &[Value], addresses: &[u64], index: usize) -> bool {
    let range = |at: usize| addresses[base(at)]..addresses[base(at)] + values[at].bytes as u64;
    let own = range(index);
    let overlaps = |at: usize| range(at).start < own.end && own.start < range(at).end;
    match values[index].used {
        Use::Read => !(0..values.len()).any(|at| values[at].used == Use::Changed && overlaps(at)),
        Use::Made => true,
        Use::Changed | Use::Temporary => false,
    }
}
