//! A recording holds its addresses, but a function's arguments and results lie elsewhere on each
//! call. Small values that move get a fixed address in the scratch, and are copied around the
//! replay.
#![allow(unsafe_code)]

use super::driver::Stream;
use super::ops::{Use, Value};
use super::tensor::Pointer;
use crate::error::Result;
use crate::fallible;

/// The most that one program stages. Beyond it, copies would cost more than launches.
const MOST_BYTES: usize = 32 << 20;

pub struct Staging {
    staged: Vec<Staged>,
    /// That of the values which the driver can copy.
    alignment: u64,
}

struct Staged {
    /// Its number among the values.
    index: usize,
    /// Where it really is in the run at hand, and where the kernels find it.
    address: u64,
    fixed: u64,
}

impl Staging {
    pub fn new(alignment: u64) -> Self {
        Self { staged: Vec::new(), alignment }
    }

    /// Stages the values whose addresses differ from those of the run `before`, if they all can be,
    /// and that makes no more than `most`.
    pub fn adopt(
        &mut self,
        values: &[Value],
        [now, before]: [&[u64]; 2],
        most: usize,
    ) -> Result<()> {
        let alignment = self.alignment;
        let can_stage = |index: usize| {
            (now[base(index)] | values[index].bytes as u64).is_multiple_of(alignment)
                && is_alone(values, now, index)
        };
        self.staged.retain(|staged| can_stage(staged.index));
        let (kept, mut bytes) = (self.staged.len(), self.bytes(values));
        for index in (0..values.len()).filter(|&index| now[base(index)] != before[base(index)]) {
            if self.staged.iter().any(|staged| staged.index == index) {
                continue;
            }
            bytes += room(&values[index]);
            if self.staged.len() >= most || bytes > MOST_BYTES || !can_stage(index) {
                self.staged.truncate(kept);
                break;
            }
            fallible::push(&mut self.staged, Staged { index, address: 0, fixed: 0 })?;
        }
        Ok(())
    }

    pub fn bytes(&self, values: &[Value]) -> usize {
        self.staged.iter().map(|staged| room(&values[staged.index])).sum()
    }

    /// Gives the staged values addresses from `start`, and puts those among the addresses.
    pub fn redirect(&mut self, values: &[Value], addresses: &mut [u64], mut start: u64) {
        for staged in &mut self.staged {
            staged.fixed = start;
            staged.address = std::mem::replace(&mut addresses[base(staged.index)], start);
            start += room(&values[staged.index]) as u64;
        }
    }

    /// Starts the copies of the values with this use: inputs in, or results out.
    ///
    /// # Safety
    /// The memory that was [redirected](Self::redirect) must be valid until the stream has
    /// finished.
    pub unsafe fn copy(
        &self,
        values: &[Value],
        which: Use,
        stream: &mut impl Stream,
    ) -> Result<()> {
        let mut chosen = self.staged.iter().filter(|staged| values[staged.index].used == which);
        chosen.try_for_each(|&Staged { index, address, fixed }| {
            let (to, from) = match which {
                Use::Read => (fixed, address),
                _ => (address, fixed),
            };
            // SAFETY: the caller's promise.
            unsafe { stream.copy(to, from, values[index].bytes) }
        })
    }
}

fn room(value: &Value) -> usize {
    value.bytes.next_multiple_of(256)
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
