//! Tensors that are read from their file when they are first used.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use once_cell::race::OnceBox;

use super::{PER_TENSOR, TensorInfo, check_room, exhausted, push};
use crate::backend::memory::{Array, Fetch, HostMemory};
use crate::error::Result;
use crate::fallible;
use crate::process::{Shared, SharedGuard, free_and_total_memory, interrupt};
use crate::tensor::{DType, TensorType};

/// From this many bytes a read takes too long for a caller that holds an interpreter's lock.
const SLOW_FROM: usize = 16 << 20;

struct Deferred {
    info: TensorInfo,
    /// Its value has gone to an array, or an attempt has been made to read it ahead.
    was_read: AtomicBool,
    ahead: Shared<Option<HostMemory>>,
}

fn all() -> Result<SharedGuard<'static, Vec<Weak<Deferred>>>> {
    static ALL: OnceBox<Shared<Vec<Weak<Deferred>>>> = OnceBox::new();
    ALL.get_or_init(|| Box::new(Shared::new(Vec::new()))).lock_briefly()
}

fn if_unread(tensor: &Weak<Deferred>) -> Option<Arc<Deferred>> {
    tensor.upgrade().filter(|tensor| !tensor.was_read.load(Relaxed))
}

/// Those that are alive, and have never been read.
fn unread() -> Result<Vec<Arc<Deferred>>> {
    let mut unread = Vec::new();
    all()?.iter().filter_map(if_unread).try_for_each(|tensor| push(&mut unread, tensor))?;
    Ok(unread)
}

impl Fetch for Deferred {
    fn all(&self) -> Result<HostMemory> {
        if let Some(memory) = self.ahead.lock_briefly()?.take() {
            return Ok(memory);
        } else if self.info.range.len() >= SLOW_FROM {
            interrupt::must_poll()?;
        }
        self.info.read().map(|(_, memory)| memory).inspect(|_| self.was_read.store(true, Relaxed))
    }

    fn part(&self, offset: usize, data: &mut [u8]) -> Result<bool> {
        if let Some(memory) = &*self.ahead.lock_briefly()? {
            data.copy_from_slice(&memory.bytes()[offset..][..data.len()]);
            return Ok(true);
        }
        let is_native = self.info.native_type().is_ok();
        is_native.then(|| self.info.read_parts([(offset, data)].into_iter())).transpose()?;
        Ok(is_native)
    }
}

impl TensorInfo {
    /// An array that reads the file when its value is first used, and fails then if it has to. One
    /// that cannot be read at all claims to be float32, and a scalar if it has too many axes.
    #[doc(hidden)] // For the Ruby gem; not part of the stable interface.
    pub fn deferred(&self) -> Result<Array> {
        let stand_in = |shape| TensorType::new(DType::F32, shape);
        let ty = self.ty().or_else(|_| stand_in(&self.shape)).or_else(|_| stand_in(&[]))?;
        check_room(PER_TENSOR + self.name.len() + size_of_val(self.shape()))?;
        let (info, ahead) = (self.clone(), Shared::new(None));
        let tensor = Arc::new(Deferred { info, was_read: false.into(), ahead });
        // The list only serves sharing, so a child whose fork found it locked does without it.
        if let Ok(mut all) = all() {
            if all.len() == all.capacity() {
                all.retain(|tensor| if_unread(tensor).is_some());
                let len = all.len();
                all.try_reserve(len).map_err(exhausted)?;
            }
            fallible::push(&mut all, Arc::downgrade(&tensor)).map_err(exhausted)?;
        }
        Ok(Array::deferred(ty, tensor))
    }

    /// Whether [`read_ahead`](Self::read_ahead) has anything to read.
    #[doc(hidden)] // As `deferred`.
    pub fn can_read_ahead() -> bool {
        unread().is_ok_and(|unread| !unread.is_empty())
    }

    /// Reads the [deferred](Self::deferred) arrays that have not been used, so that the children of
    /// a fork share one copy. It stops at half of the memory that is free. A tensor that it leaves
    /// out, or fails to read, is read when it is used.
    #[doc(hidden)] // As `deferred`.
    pub fn read_ahead() -> Result<()> {
        let mut room = free_and_total_memory().0 as usize / 2;
        for tensor in unread().unwrap_or_default() {
            let left = tensor.info.ty().ok().and_then(|ty| room.checked_sub(ty.bytes()));
            if let Some(left) = left
                && let Ok((_, memory)) = tensor.info.read()
                && let Ok(mut ahead) = tensor.ahead.lock_briefly()
            {
                (*ahead, room) = (Some(memory), left);
            }
            interrupt::check()?;
            tensor.was_read.store(true, Relaxed);
        }
        Ok(())
    }
}
