//! A table of the things that handles name. It has no lock of its own, so they never wait for each
//! other, and a fork cannot leave it locked.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use once_cell::race::OnceBox;

use super::errors::status;
use super::handle::{Handle, Kind, SERIALS, SLOTS};
use crate::error::{Result, ensure, error};
use crate::process::{Shared, SharedGuard, has_room_for};

const PAGE: usize = 256;

pub struct Slots<T> {
    pages: [OnceBox<[Slot<T>; PAGE]>; SLOTS / PAGE],
    used: AtomicUsize,
    /// A stack of vacant slots: the top one plus 1, under a count of changes that defeats ABA.
    vacant: AtomicU64,
}

#[repr(align(64))]
struct Slot<T> {
    tenant: Shared<Tenant<T>>,
    next_vacant: AtomicU32,
    /// The thread that holds the lock while it runs the caller's code, or 0.
    calling_back: AtomicUsize,
}

struct Tenant<T> {
    /// The serial of the value's own handle. Those of its parts count from it.
    base: u64,
    value: Option<Box<T>>,
}

impl<T> Slots<T> {
    pub const fn new() -> Self {
        Self {
            pages: [const { OnceBox::new() }; SLOTS / PAGE],
            used: AtomicUsize::new(0),
            vacant: AtomicU64::new(0),
        }
    }

    /// Calls `make` only once there is room, so nothing has to be undone.
    pub fn insert<K: Kind>(&self, make: impl FnOnce() -> Result<T>) -> Result<*mut K> {
        ensure!(has_room_for(size_of::<T>()), Memory, "out of memory for another {}", K::NAME);
        loop {
            let slot = (self.take_vacant())
                .ok_or_else(|| error!(Memory, "{SLOTS} {}s are open; free some", K::NAME))?;
            // A slot that was locked when the process forked is passed over, for good.
            if let Ok(mut tenant) = self.slot(slot).tenant.lock() {
                tenant.value = Some(Box::new(make().inspect_err(|_| self.mark_vacant(slot))?));
                return Handle { slot, serial: tenant.base }.encode();
            }
        }
    }

    /// Drops a value, which has used up `serials` of its slot's.
    pub fn remove<K: Kind>(&self, pointer: *mut K, serials: fn(&T) -> u64) -> Result<()> {
        let (handle, mut tenant) = self.lock(pointer)?;
        let value = tenant.value.take();
        tenant.base += value.as_deref().map_or(0, serials);
        // Each new value gets at least half of the serials; a slot with fewer left retires.
        if tenant.base < SERIALS / 2 {
            self.mark_vacant(handle.slot);
        }
        // The lock goes first, since the value's drop may run the caller's release callback.
        drop((tenant, value));
        Ok(())
    }

    /// All of a call that frees a handle with no parts. NULL is ignored.
    pub fn free<K: Kind>(&self, pointer: *mut K) {
        if !pointer.is_null() {
            status(|| self.remove(pointer, |_| 1));
        }
    }

    /// Runs `call` on the value that a handle names or is part of, with that value's own handle.
    pub fn with<K: Kind, R>(
        &self,
        pointer: *mut K,
        call: impl FnOnce(&mut T, Handle) -> Result<R>,
    ) -> Result<R> {
        let (handle, mut tenant) = self.lock(pointer)?;
        let own = Handle { serial: tenant.base, ..handle };
        call(tenant.value.as_mut().ok_or_else(K::freed)?, own)
    }

    /// Runs the caller's code under a lock. If that code asked for the same lock it would wait for
    /// ever, so it is refused.
    pub fn call_back<R>(&self, held: Handle, callback: impl FnOnce() -> R) -> R {
        let mark = &self.slot(held.slot).calling_back;
        mark.store(this_thread(), Relaxed);
        let answer = callback();
        mark.store(0, Relaxed);
        answer
    }

    fn lock<K: Kind>(&self, pointer: *mut K) -> Result<(Handle, SharedGuard<'_, Tenant<T>>)> {
        let handle = Handle::decode(pointer)?;
        let slot = &self.pages[handle.slot / PAGE].get().ok_or_else(K::freed)?[handle.slot % PAGE];
        let caller = slot.calling_back.load(Relaxed);
        ensure!(
            caller == 0 || caller != this_thread(),
            State,
            "a callback cannot use the {} that called it; make this call after that one returns",
            K::OWNER
        );
        let tenant = slot.tenant.lock()?;
        let current = match K::NAME == K::OWNER {
            true => handle.serial == tenant.base,
            false => handle.serial >= tenant.base,
        };
        match current && tenant.value.is_some() {
            true => Ok((handle, tenant)),
            false => Err(K::freed()),
        }
    }

    fn slot(&self, index: usize) -> &Slot<T> {
        let vacant = |_| Slot {
            tenant: Shared::new(Tenant { base: 0, value: None }),
            next_vacant: AtomicU32::new(0),
            calling_back: AtomicUsize::new(0),
        };
        let page = self.pages[index / PAGE].get_or_init(|| Box::new(std::array::from_fn(vacant)));
        &page[index % PAGE]
    }

    fn take_vacant(&self) -> Option<usize> {
        let top = |stack: u64| (stack as u32 as usize).checked_sub(1);
        let pop = |stack| Some(with_top(stack, self.slot(top(stack)?).next_vacant.load(Relaxed)));
        let reused = self.vacant.fetch_update(AcqRel, Acquire, pop).ok().and_then(top);
        let extend = |used| (used < SLOTS).then_some(used + 1);
        reused.or_else(|| self.used.fetch_update(Relaxed, Relaxed, extend).ok())
    }

    fn mark_vacant(&self, index: usize) {
        let _ = self.vacant.fetch_update(AcqRel, Acquire, |stack| {
            self.slot(index).next_vacant.store(stack as u32, Relaxed);
            Some(with_top(stack, index as u32 + 1))
        });
    }
}

fn with_top(stack: u64, top: u32) -> u64 {
    (stack >> 32).wrapping_add(1) << 32 | u64::from(top)
}

/// A number that is not 0, and that no other live thread has.
fn this_thread() -> usize {
    thread_local!(static MARK: u8 = const { 0 });
    MARK.with(|mark| std::ptr::from_ref(mark).addr())
}
