//! The live sessions, and the handles of their tensors and plans.

use super::function::Functions;
use super::handle::{Handle, Kind};
use super::slots::Slots;
#[cfg(feature = "toy")]
use super::toy::LazyToy;
use super::{TNN_DEFAULT_PLAN, TNN_NONE, pointer, tnn_plan, tnn_session, tnn_tensor};
use crate::error::{Result, ensure};
use crate::fallible;
use crate::session::{PlanId, Profile, Session, Tensor};

static SESSIONS: Slots<Entry> = Slots::new();

/// A session, and what the C interface keeps beside it.
struct Entry {
    session: Session,
    profile: Option<Profile>,
    functions: Functions,
    #[cfg(feature = "toy")]
    toy: LazyToy,
}

/// A session whose lock this thread holds, with the means to translate its handles.
pub struct Open<'a> {
    pub session: &'a mut Session,
    pub profile: &'a mut Option<Profile>,
    pub functions: &'a mut Functions,
    #[cfg(feature = "toy")]
    pub toy: &'a mut LazyToy,
    pub own: Handle,
}

pub fn insert(session: Session) -> Result<*mut tnn_session> {
    SESSIONS.insert(|| {
        Ok(Entry {
            session,
            profile: None,
            functions: Functions::default(),
            #[cfg(feature = "toy")]
            toy: LazyToy::default(),
        })
    })
}

pub fn remove(pointer: *mut tnn_session) -> Result<()> {
    SESSIONS.remove(pointer, |entry| {
        // Now, and not in a drop, since by then the slot may have its next session.
        #[cfg(feature = "toy")]
        LazyToy::get(&entry.toy).inspect(|toy| toy.scratch.vacate());
        entry.session.serials_used()
    })
}

/// Runs `call` on the session that a handle of any kind belongs to, holding its lock.
pub fn with<K: Kind, T>(pointer: *mut K, call: impl FnOnce(&mut Open) -> Result<T>) -> Result<T> {
    SESSIONS.with(pointer, |entry, own| {
        call(&mut Open {
            session: &mut entry.session,
            profile: &mut entry.profile,
            functions: &mut entry.functions,
            #[cfg(feature = "toy")]
            toy: &mut entry.toy,
            own,
        })
    })
}

/// [`with`], for a session whose [own](Open::own) handle was kept.
pub fn with_own<T>(own: Handle, call: impl FnOnce(&mut Open) -> Result<T>) -> Result<T> {
    with(own.encode::<tnn_session>()?, call)
}

/// Runs the caller's code while this thread holds the lock of the session `own`.
pub fn call_back<R>(own: Handle, callback: impl FnOnce() -> R) -> R {
    SESSIONS.call_back(own, callback)
}

impl Open<'_> {
    /// Empties the graph, and forgets whatever named its nodes or its plans.
    pub fn reset(&mut self) {
        self.session.reset();
        self.functions.by_plan.clear();
        #[cfg(feature = "toy")]
        if let Some(toy) = LazyToy::get_mut(self.toy) {
            toy.follow_reset(self.session);
        }
    }

    pub fn tensor(&self, pointer: *mut tnn_tensor) -> Result<Tensor> {
        Ok(self.session.tensor_handle(self.import(pointer)?))
    }

    /// An operand that may be `TNN_NONE`.
    pub fn optional(&self, pointer: *mut tnn_tensor) -> Result<Option<Tensor>> {
        (pointer != TNN_NONE).then(|| self.tensor(pointer)).transpose()
    }

    /// # Safety
    /// As for [`pointer::slice`].
    pub unsafe fn tensors(
        &self,
        name: &str,
        handles: *const *mut tnn_tensor,
        count: usize,
    ) -> Result<Vec<Tensor>> {
        // SAFETY: the caller's promise.
        let (handles, mut tensors) = (unsafe { pointer::slice(name, handles, count) }?, Vec::new());
        handles.iter().try_for_each(|&t| fallible::push(&mut tensors, self.tensor(t)?))?;
        Ok(tensors)
    }

    pub fn plan(&self, pointer: *mut tnn_plan) -> Result<PlanId> {
        Ok(self.session.plan_handle(self.import(pointer)?))
    }

    /// A plan that may be `TNN_DEFAULT_PLAN`.
    pub fn any_plan(&self, pointer: *mut tnn_plan) -> Result<Option<PlanId>> {
        (pointer != TNN_DEFAULT_PLAN).then(|| self.plan(pointer)).transpose()
    }

    fn import<K: Kind>(&self, pointer: *mut K) -> Result<u64> {
        let handle = Handle::decode(pointer)?;
        ensure!(
            handle.slot == self.own.slot,
            Handle,
            "this {} belongs to another session; use it with the one that made it",
            K::NAME
        );
        (handle.serial.checked_sub(self.own.serial)).ok_or_else(K::freed)
    }
}
