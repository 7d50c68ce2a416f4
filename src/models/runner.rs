//! One function that any number of threads call side by side.

use crate::nn::Graph;
use crate::{Array, Function, Result, Session, Shared, Workspace};

/// Plans for so many shapes stay ready. Texts bring new ones without end, so memory needs a bound.
const PLANS: usize = 96;

type Trace = dyn Fn(&Graph) -> Result<Function> + Send + Sync;

/// Each call that overlaps another gets a session of its own, over the same weights.
pub(crate) struct Runner {
    device: String,
    trace: Box<Trace>,
    idle: Shared<Vec<(Session, Function)>>,
    workspace: Workspace,
}

impl Runner {
    pub fn new(
        device: &str,
        trace: impl Fn(&Graph) -> Result<Function> + Send + Sync + 'static,
    ) -> Self {
        let (idle, workspace) = (Shared::new(Vec::new()), Workspace::new());
        Self { device: device.into(), trace: Box::new(trace), idle, workspace }
    }

    /// The function's one result.
    pub fn call(&self, arguments: &[Array]) -> Result<Array> {
        // A list that a fork left locked is merely of no help.
        let idle = self.idle.lock().ok().and_then(|mut idle| idle.pop());
        let (mut session, function) = idle.map_or_else(|| self.open(), Ok)?;
        let results = session.call(&function, arguments, &self.workspace);
        if let Ok(mut idle) = self.idle.lock() {
            idle.push((session, function));
        }
        Ok(results?.remove(0))
    }

    fn open(&self) -> Result<(Session, Function)> {
        let mut session = Session::open(&self.device)?;
        session.set_plan_capacity(PLANS)?;
        let function = (self.trace)(&Graph::new(&mut session))?;
        Ok((session, function))
    }
}
