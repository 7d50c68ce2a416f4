//! Addresses for a driver that has none. An allocation is a run of buffers, since it may be larger
//! than one can be. No address is given out twice, so an old recording never matches new memory.

use std::collections::BTreeMap;
use std::sync::Mutex;

use wgpu::{Buffer, BufferUsages, COPY_BUFFER_ALIGNMENT as WORD, CommandEncoder};

use super::connection::{Connection, out_of_memory};
use crate::backend::gpu::driver::lock;
use crate::error::{Result, error};

/// What every allocation and each of its buffers starts at a multiple of. No device asks for more.
pub const ALIGNMENT: u64 = 256;

pub struct Buffers {
    /// The size of each buffer of an allocation but the last.
    pub segment: u64,
    total: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By address.
    live: BTreeMap<u64, Vec<Buffer>>,
    end: u64,
    bytes: usize,
}

impl Buffers {
    /// For a device that has `total` bytes, and buffers of up to `largest`.
    pub fn new(total: usize, largest: u64) -> Self {
        Self { segment: largest / ALIGNMENT * ALIGNMENT, total, state: Mutex::default() }
    }

    /// What other programs have taken is not known.
    pub fn free_and_total(&self) -> (usize, usize) {
        (self.total.saturating_sub(lock(&self.state).bytes), self.total)
    }

    pub fn allocate(&self, connection: &Connection, size: usize) -> Result<u64> {
        let doing = format!("allocate {size} bytes");
        // Some drivers promise more than they have, and fail only when it is used.
        if size > self.free_and_total().0 {
            return Err(out_of_memory(&doing));
        }
        let size = (size as u64).next_multiple_of(WORD);
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        let buffer = |start: u64| connection.buffer(self.segment.min(size - start), usage);
        let starts = (0..size.div_ceil(self.segment)).map(|index| index * self.segment);
        let buffers = connection.checked(&doing, || Ok(starts.map(buffer).collect()))?;

        let mut state = lock(&self.state);
        let address = state.end.next_multiple_of(ALIGNMENT) + ALIGNMENT;
        (state.end, state.bytes) = (address + size, state.bytes + size as usize);
        state.live.insert(address, buffers);
        Ok(address)
    }

    pub fn free(&self, address: u64) {
        let mut state = lock(&self.state);
        for buffer in state.live.remove(&address).into_iter().flatten() {
            state.bytes -= buffer.size() as usize;
            // A recording may still name it.
            buffer.destroy();
        }
    }

    /// The buffer that holds the byte at `address`, and where in it.
    pub fn locate(&self, address: u64) -> Result<(Buffer, u64)> {
        let state = lock(&self.state);
        let found = state.live.range(..=address).next_back().and_then(|(start, buffers)| {
            let (index, offset) =
                ((address - start) / self.segment, (address - start) % self.segment);
            buffers
                .get(index as usize)
                .filter(|buffer| offset < buffer.size())
                .cloned()
                .zip(Some(offset))
        });
        found.ok_or_else(|| error!(Internal, "an address is in no buffer"))
    }

    /// Shows `visit` each piece of a range that lies in one buffer: that, the offset in it, the
    /// offset in the range, and the size.
    pub fn each_piece(
        &self,
        address: u64,
        size: u64,
        mut visit: impl FnMut(&Buffer, u64, u64, u64) -> Result<()>,
    ) -> Result<()> {
        let mut done = 0;
        while done < size {
            let (buffer, offset) = self.locate(address + done)?;
            let piece = (size - done).min(buffer.size() - offset);
            visit(&buffer, offset, done, piece)?;
            done += piece;
        }
        Ok(())
    }

    /// Of whole words, between two allocations.
    pub fn copy(&self, encoder: &mut CommandEncoder, to: u64, from: u64, size: u64) -> Result<()> {
        self.each_piece(from, size, |source, start, done, size| {
            self.each_piece(to + done, size, |target, at, more, size| {
                encoder.copy_buffer_to_buffer(source, start + more, target, at, size);
                Ok(())
            })
        })
    }
}
