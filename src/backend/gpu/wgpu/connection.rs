//! Calls into wgpu, whose errors, panics and callbacks become results.
//!
//! wgpu's locks park threads, which on macOS traps in a forked child. No child gets this far.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::thread;

use once_cell::race::OnceBox;
use wgpu::{
    Buffer, BufferDescriptor, BufferUsages, CommandEncoder, Device, ErrorFilter, MapMode, PollType,
    Queue, SubmissionIndex,
};

use super::adapters::API;
use crate::error::{Error, Result, catch_panic, error};
use crate::process::without_signals;

/// A device, and the one queue that all of its work goes through, in order.
#[derive(Clone)]
pub struct Connection {
    pub device: Device,
    pub queue: Queue,
    /// Why the device cannot be used again.
    lost: Arc<OnceBox<String>>,
}

/// The value of one of wgpu's futures. Outside a browser they never wait.
pub fn ready<T>(future: impl Future<Output = T>) -> Result<T> {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(value) => Ok(value),
        Poll::Pending => Err(error!(Internal, "wgpu has put off its answer")),
    }
}

/// Runs `call` on a new thread. Compilers need more stack than a host's fibers have, and the
/// threads that a driver starts must not take the host's signals.
pub fn on_own_thread<T: Send + 'static>(
    call: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let builder = thread::Builder::new().name("tannin-gpu".into()).stack_size(16 << 20);
    let started = without_signals(|| builder.spawn(|| catch_panic(call)));
    let own = started.map_err(|why| error!(Memory, "{API} could not start a thread: {why}"))?;
    own.join().unwrap_or_else(|_| Err(error!(Internal, "a thread of {API}'s has panicked")))
}

impl Connection {
    pub fn new(device: Device, queue: Queue) -> Self {
        let this = Self { device, queue, lost: Arc::default() };
        let [first, second] = [(); 2].map(|()| Arc::clone(&this.lost));
        this.device.set_device_lost_callback(move |reason, message| {
            first.get_or_init(|| Box::new(format!("{reason:?} {message}").trim().into()));
        });
        // The default handler panics. No call knows of such an error, so none can be trusted again.
        this.device.on_uncaptured_error(Arc::new(move |error: wgpu::Error| {
            second.get_or_init(|| Box::new(error.to_string()));
        }));
        this
    }

    /// Gives the device up, and says so.
    pub fn lose(&self, why: &str) -> Error {
        let why = self.lost.get_or_init(|| Box::new(why.into()));
        let advice = "it cannot be used again until the process restarts";
        error!(Backend, "{API} has lost the device ({why:.500}); {advice}")
    }

    fn check_not_lost(&self) -> Result<()> {
        self.lost.get().map_or(Ok(()), |why| Err(self.lose(why)))
    }

    /// Runs `calls`, which fail if wgpu reports an error on this thread meanwhile. `doing`
    /// completes "could not".
    pub fn checked<T>(&self, doing: &str, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check_not_lost()?;
        let outcome = catch_panic(|| {
            let [outer, middle, inner] =
                [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory]
                    .map(|filter| self.device.push_error_scope(filter));
            let outcome = catch_panic(calls);
            // The want of memory comes first, since it causes errors of the other kinds.
            let errors = [inner, middle, outer].map(|scope| ready(scope.pop()).ok().flatten());
            match errors.into_iter().flatten().next() {
                Some(wgpu::Error::OutOfMemory { .. }) => Err(out_of_memory(doing)),
                Some(why) => {
                    Err(error!(Backend, "{API} could not {doing}: {:.2000}", why.to_string()))
                }
                None => outcome,
            }
        });
        self.check_not_lost().and(outcome)
    }

    pub fn buffer(&self, size: u64, usage: BufferUsages) -> Buffer {
        let descriptor = BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
        self.device.create_buffer(&descriptor)
    }

    /// One that the host can read.
    pub fn readable(&self, size: u64) -> Result<Buffer> {
        let usage = BufferUsages::MAP_READ | BufferUsages::COPY_DST;
        self.checked(&format!("allocate {size} bytes"), || Ok(self.buffer(size, usage)))
    }

    pub fn encoder(&self) -> CommandEncoder {
        self.device.create_command_encoder(&Default::default())
    }

    /// It gives nothing if it fails, and the error goes to the [`checked`](Self::checked) call.
    pub fn submit(&self, encoder: CommandEncoder) -> Option<SubmissionIndex> {
        self.queue.submit([encoder.finish()])
    }

    /// For one submission, or else for all.
    pub fn wait(&self, submission_index: Option<SubmissionIndex>) -> Result<()> {
        let until = PollType::Wait { submission_index, timeout: None };
        self.device.poll(until).map(drop).map_err(|why| self.lose(&why.to_string()))
    }

    /// Runs the commands of `encoder`, and shows `take` what a [readable](Self::readable) buffer
    /// holds after them.
    pub fn read<T>(
        &self,
        encoder: CommandEncoder,
        buffer: &Buffer,
        take: impl FnOnce(&[u8]) -> T,
    ) -> Result<T> {
        let (submission, mapped) = (self.submit(encoder), Arc::new(OnceBox::new()));
        let own = Arc::clone(&mapped);
        buffer.map_async(MapMode::Read, .., move |outcome| _ = own.set(Box::new(outcome)));
        self.wait(submission.clone())?;
        // Another thread's wait may have taken on the callback.
        while mapped.get().is_none() {
            thread::yield_now();
            self.check_not_lost().and_then(|()| self.wait(submission.clone()))?;
        }
        let view = buffer.get_mapped_range(..).map_err(|why| self.lose(&why.to_string()))?;
        let taken = take(&view);
        drop(view);
        buffer.unmap();
        Ok(taken)
    }
}

pub fn out_of_memory(doing: &str) -> Error {
    error!(Memory, "{API} could not {doing}: out of memory; free some tensors")
}
