//! The table of live sessions. It has no lock of its own, so sessions never wait for each other,
//! and a fork cannot leave it locked.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use once_cell::race::OnceBox;

use super::handle::{Handle, Kind, SERIALS, SLOTS};
use super::{tnn_plan, tnn_session, tnn_tensor};
use crate::error::{Error, Result, ensure, error};
use crate::process::{Shared, Turn};
use crate::session::{PlanId, Session, Tensor};

const PAGE: usize = 256;

static PAGES: [OnceBox<[Slot; PAGE]>; SLOTS / PAGE] = [const { OnceBox::new() }; SLOTS / PAGE];
static SLOTS_USED: AtomicUsize = AtomicUsize::new(0);
/// A stack of vacant slots: the top one plus 1, under a count of changes that defeats ABA.
static VACANT: AtomicU64 = AtomicU64::new(0);

#[repr(align(64))]
struct Slot {
    tenant: Shared<Tenant>,
    next_vacant: AtomicU32,
}

#[derive(Default)]
struct Tenant {
    /// The serial of the session's own handle. Those of its tensors and plans count from it.
    base: u64,
    session: Option<Box<Session>>,
}

/// A session whose turn this thread holds, with the means to translate its handles.
pub struct Open<'a> {
    pub session: &'a mut Session,
    own: Handle,
}

fn slot(index: usize) -> &'static Slot {
    let vacant =
        |_| Slot { tenant: Shared::new(Tenant::default()), next_vacant: AtomicU32::new(0) };
    &PAGES[index / PAGE].get_or_init(|| Box::new(std::array::from_fn(vacant)))[index % PAGE]
}

fn with_top(stack: u64, top: u32) -> u64 {
    (stack >> 32).wrapping_add(1) << 32 | u64::from(top)
}

fn take_vacant() -> Result<usize> {
    let top = |stack: u64| (stack as u32 as usize).checked_sub(1);
    let pop = |stack| Some(with_top(stack, slot(top(stack)?).next_vacant.load(Relaxed)));
    let reused = VACANT.fetch_update(AcqRel, Acquire, pop).ok().and_then(top);
    let extend = |used| (used < SLOTS).then_some(used + 1);
    (reused.or_else(|| SLOTS_USED.fetch_update(Relaxed, Relaxed, extend).ok()))
        .ok_or_else(|| error!(Memory, "{SLOTS} sessions are open; free some"))
}

fn mark_vacant(index: usize) {
    let _ = VACANT.fetch_update(AcqRel, Acquire, |stack| {
        slot(index).next_vacant.store(stack as u32, Relaxed);
        Some(with_top(stack, index as u32 + 1))
    });
}

pub fn insert(session: Session) -> Result<*mut tnn_session> {
    loop {
        let index = take_vacant()?;
        // A slot that was locked when the process forked is passed over, for good.
        if let Ok(mut tenant) = slot(index).tenant.lock() {
            tenant.session = Some(Box::new(session));
            let (slot, serial) = (index, tenant.base);
            return Handle { slot, serial }.encode();
        }
    }
}

pub fn remove(pointer: *mut tnn_session) -> Result<()> {
    let (handle, mut tenant) = lock(pointer)?;
    let session = tenant.session.take();
    tenant.base += session.map_or(0, |session| session.serials_used());
    // Each new session gets at least half of the serials; a slot with fewer left retires.
    if tenant.base < SERIALS / 2 {
        mark_vacant(handle.slot);
    }
    Ok(())
}

/// Runs `call` on the session that a handle of any kind belongs to, holding its turn.
pub fn with<K: Kind, T>(pointer: *mut K, call: impl FnOnce(&mut Open) -> Result<T>) -> Result<T> {
    let (handle, mut tenant) = lock(pointer)?;
    let serial = tenant.base;
    call(&mut Open {
        session: tenant.session.as_mut().ok_or_else(freed::<K>)?,
        own: Handle { serial, ..handle },
    })
}

fn lock<K: Kind>(pointer: *mut K) -> Result<(Handle, Turn<'static, Tenant>)> {
    let handle = Handle::decode(pointer)?;
    let page = PAGES[handle.slot / PAGE].get().ok_or_else(freed::<K>)?;
    let tenant = page[handle.slot % PAGE].tenant.lock()?;
    let current = match K::TAG == tnn_session::TAG {
        true => handle.serial == tenant.base,
        false => handle.serial >= tenant.base,
    };
    match current && tenant.session.is_some() {
        true => Ok((handle, tenant)),
        false => Err(freed::<K>()),
    }
}

fn freed<K: Kind>() -> Error {
    error!(Handle, "this {} handle is stale: the session was freed", K::NAME)
}

impl Open<'_> {
    pub fn tensor(&self, pointer: *mut tnn_tensor) -> Result<Tensor> {
        Ok(self.session.tensor_handle(self.import(pointer)?))
    }

    pub fn plan(&self, pointer: *mut tnn_plan) -> Result<PlanId> {
        Ok(self.session.plan_handle(self.import(pointer)?))
    }

    /// The C handle of the session's tensor or plan with this serial.
    pub fn export<K: Kind>(&self, serial: u64) -> Result<*mut K> {
        let serial = self.own.serial + serial;
        Handle { serial, ..self.own }.encode()
    }

    fn import<K: Kind>(&self, pointer: *mut K) -> Result<u64> {
        let handle = Handle::decode(pointer)?;
        ensure!(
            handle.slot == self.own.slot,
            Handle,
            "this {} belongs to another session; use it with the one that made it",
            K::NAME
        );
        (handle.serial.checked_sub(self.own.serial)).ok_or_else(freed::<K>)
    }
}
