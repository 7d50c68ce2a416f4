//! One Ruby object's hold on an array. `to(device)` makes another object for the same array, and
//! freeing one must leave the others alive.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use once_cell::race::OnceBox;
use tannin::Array;

pub struct Handle {
    array: Array,
    /// Made with the first alias: how many handles of the array have not been freed.
    live: OnceBox<Arc<AtomicUsize>>,
    /// What it stands for once it has been freed before the others.
    freed: OnceBox<Array>,
}

impl Handle {
    pub fn alias(&self) -> Self {
        let live = self.live.get_or_init(|| Box::new(Arc::new(1.into())));
        live.fetch_add(1, Relaxed);
        let alias = Self::from(self.array.clone());
        alias.live.get_or_init(|| Box::new(Arc::clone(live)));
        alias
    }

    /// The last handle to be freed frees the array.
    pub fn free(&self) -> tannin::Result<()> {
        match self.live.get() {
            _ if self.freed.get().is_some() => {}
            Some(live) if live.load(Relaxed) > 1 => {
                let freed = self.array.freed_like()?;
                self.freed.get_or_init(|| freed.into());
                live.fetch_sub(1, Relaxed);
            }
            _ => self.array.free(),
        }
        Ok(())
    }
}

impl From<Array> for Handle {
    fn from(array: Array) -> Self {
        Self { array, live: OnceBox::new(), freed: OnceBox::new() }
    }
}

impl Deref for Handle {
    type Target = Array;

    fn deref(&self) -> &Array {
        self.freed.get().unwrap_or(&self.array)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if let (Some(live), None) = (self.live.get(), self.freed.get()) {
            live.fetch_sub(1, Relaxed);
        }
    }
}
