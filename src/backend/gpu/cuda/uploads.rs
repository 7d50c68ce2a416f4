//! Small copies to a device. Waiting for one takes longer than starting it, so the arguments of a
//! call share one wait, which comes before whatever next uses the device's memory.
#![allow(unsafe_code)]

use std::sync::Mutex;

use cudarc::driver::sys::CUstream;
use once_cell::race::OnceBox;

use super::api;
use super::device::Handle;
use super::status::Status;
use super::stream::new_stream;
use crate::backend::gpu::driver::lock;
use crate::error::Result;

const DOING: &str = "copy to the device";

pub struct Uploads {
    stream: OnceBox<Handle<CUstream>>,
    /// The bytes that the driver may still be reading, so it never grows.
    pending: Mutex<Vec<u8>>,
}

/// All but `new` need the device to be current.
impl Uploads {
    pub const MOST_BYTES: usize = 4096;

    pub fn new() -> Self {
        Self { stream: OnceBox::new(), pending: Vec::with_capacity(8 * Self::MOST_BYTES).into() }
    }

    /// # Safety
    /// The bytes at `to` must be valid until the next [`wait`](Self::wait).
    pub unsafe fn start(&self, to: u64, data: &[u8]) -> Result<()> {
        let stream = self.stream.get_or_try_init(|| new_stream().map(Box::new))?;
        let mut pending = lock(&self.pending);
        if pending.len() + data.len() > pending.capacity() {
            self.finish(&mut pending)?;
        }
        let start = pending.len();
        pending.extend_from_slice(data);
        let from = pending[start..].as_ptr().cast();
        // SAFETY: the caller's promise. The copy stays as it is until the stream has finished.
        unsafe { api::cuMemcpyHtoDAsync_v2(to, from, data.len(), stream.0) }.check(DOING)
    }

    /// For those that any thread has started.
    pub fn wait(&self) -> Result<()> {
        self.finish(&mut lock(&self.pending))
    }

    fn finish(&self, pending: &mut Vec<u8>) -> Result<()> {
        if let Some(stream) = self.stream.get().filter(|_| !pending.is_empty()) {
            // SAFETY: the stream is never destroyed.
            unsafe { api::cuStreamSynchronize(stream.0) }.check(DOING)?;
            pending.clear();
        }
        Ok(())
    }
}
