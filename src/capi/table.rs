//! The live sessions, and the handles of their tensors and plans.

use super::handle::{Handle, Kind};
use super::slots::Slots;
use super::{TNN_NONE, tnn_plan, tnn_session, tnn_tensor};
use crate::error::{Result, ensure};
use crate::fallible;
use crate::session::{PlanId, Session, Tensor};

static SESSIONS: Slots<Session> = Slots::new();

/// A session whose turn this thread holds, with the means to translate its handles.
pub struct Open<'a> {
    pub session: &'a mut Session,
    own: Handle,
}

pub fn insert(session: Session) -> Result<*mut tnn_session> {
    SESSIONS.insert(|| Ok(session))
}

pub fn remove(pointer: *mut tnn_session) -> Result<()> {
    SESSIONS.remove(pointer, Session::serials_used)
}

/// Runs `call` on the session that a handle of any kind belongs to, holding its turn.
pub fn with<K: Kind, T>(pointer: *mut K, call: impl FnOnce(&mut Open) -> Result<T>) -> Result<T> {
    SESSIONS.with(pointer, |session, own| call(&mut Open { session, own }))
}

impl Open<'_> {
    pub fn tensor(&self, pointer: *mut tnn_tensor) -> Result<Tensor> {
        Ok(self.session.tensor_handle(self.import(pointer)?))
    }

    /// An operand that may be `TNN_NONE`.
    pub fn optional(&self, pointer: *mut tnn_tensor) -> Result<Option<Tensor>> {
        (pointer != TNN_NONE).then(|| self.tensor(pointer)).transpose()
    }

    pub fn tensors(&self, pointers: &[*mut tnn_tensor]) -> Result<Vec<Tensor>> {
        let mut tensors = Vec::new();
        pointers.iter().try_for_each(|&t| fallible::push(&mut tensors, self.tensor(t)?))?;
        Ok(tensors)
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
        (handle.serial.checked_sub(self.own.serial)).ok_or_else(K::freed)
    }
}
