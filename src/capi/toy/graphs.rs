//! Graph A, which is the session's default plan, and graph B, which is one more.

use std::ffi::c_int;

use super::backward::Training;
use super::{LazyToy, trace};
use crate::capi::errors::status;
use crate::capi::table::{self, Open};
use crate::capi::{tnn_session, tnn_tensor};
use crate::error::{Result, ensure, error};
use crate::fallible;
use crate::session::{PlanId, Session, Tensor};

/// All that a reset forgets.
#[derive(Default)]
pub struct Graphs {
    /// The roots of A that come before its last.
    added: Vec<Tensor>,
    /// The last root of A, if that has been built but not realized.
    deferred: Option<Tensor>,
    /// The roots of B, and its plan once it is realized.
    pub b: Vec<Tensor>,
    pub plan_b: Option<PlanId>,
    pub training: Training,
    /// The last root of A when it was last walked, and the computed nodes that A then had.
    pub walked: Option<(Tensor, Vec<Tensor>)>,
}

impl Graphs {
    pub fn roots_of_a(&self, session: &Session) -> Result<Vec<Tensor>> {
        let last = self.last_of_a(session).ok_or_else(|| {
            error!(State, "graph A is not built; call tnn_realize or tnn_build_forward_only first")
        })?;
        Ok([&self.added[..], &[last]].concat())
    }

    pub fn realized_b(&self) -> Result<PlanId> {
        self.plan_b.ok_or_else(|| {
            error!(State, "graph B is not realized; call tnn_realize_b or tnn_realize_backward")
        })
    }

    fn last_of_a(&self, session: &Session) -> Option<Tensor> {
        self.deferred.or_else(|| session.realized_root())
    }

    fn check_open(&self, session: &Session) -> Result<()> {
        ensure!(
            self.last_of_a(session).is_none(),
            State,
            "graph A is built; call tnn_reset_for_rebuild first"
        );
        Ok(())
    }
}

/// What tnn_realize does: it realizes `root`, after any that tnn_add_to_graph has named.
pub fn realize(open: &mut Open, root: Tensor) -> Result<()> {
    let _span = trace::Span::new("realize");
    let Some(toy) = LazyToy::get_mut(open.toy) else { return open.session.realize(root) };
    open.session.realize_all(&[&toy.graphs.added[..], &[root]].concat())?;
    toy.graphs.deferred = None;
    Ok(())
}

/// What tnn_compute does.
pub fn compute(open: &mut Open) -> Result<()> {
    if let Some(toy) = LazyToy::get(open.toy) {
        toy.graphs.deferred.map_or(Ok(()), |root| realize(open, root))?;
        open.toy.missed.follow_compute();
    }
    trace::run(open.session, None, "compute")
}

/// Runs graph B, as a span of this name.
pub fn compute_b(open: &mut Open, name: &'static str) -> Result<()> {
    let plan = open.toy.graphs.realized_b()?;
    open.toy.missed.follow_compute();
    trace::run(open.session, Some(plan), name)
}

/// Guards a call on a session that returns a status.
pub fn on_session(s: *mut tnn_session, call: impl FnOnce(&mut Open) -> Result<()>) -> c_int {
    status(|| table::with(s, call))
}

/// Resolves a handle, and checks that a reset has not dropped its tensor.
pub fn live(open: &mut Open, t: *mut tnn_tensor) -> Result<Tensor> {
    open.tensor(t).and_then(|tensor| open.session.dtype(tensor).map(|_| tensor))
}

/// Makes `t` a root of graph A, which tnn_realize ends with its own. Roots run in the order in
/// which they are named, so add a write to a cache before whatever should see it. If `t` is NULL,
/// this header's downloads refuse every result until the next reset.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_add_to_graph(s: *mut tnn_session, t: *mut tnn_tensor) -> c_int {
    on_session(s, |open| {
        open.toy.missed.note_root(t);
        let root = live(open, t)?;
        open.toy.graphs.check_open(open.session)?;
        fallible::push(&mut open.toy.graphs.added, root)
    })
}

/// Ends graph A as tnn_realize does, but makes no plan for it unless it is computed.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_build_forward_only(s: *mut tnn_session, t: *mut tnn_tensor) -> c_int {
    on_session(s, |open| {
        let (root, graphs) = (live(open, t)?, &mut open.toy.graphs);
        graphs.check_open(open.session)?;
        graphs.deferred = Some(root);
        Ok(())
    })
}

/// tnn_session_reset, for graphs that seldom come again: only their last plans stay in the cache.
/// Persistents stay. Both graphs are emptied, and all other tensors become stale.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_reset_for_rebuild(s: *mut tnn_session) -> c_int {
    on_session(s, |open| {
        let plans = 1 + usize::from(open.toy.graphs.plan_b.is_some());
        open.reset();
        open.session.keep_plans(plans);
        Ok(())
    })
}

/// Realizes graph B, with `t` as its root. It is an error the second time.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_realize_b(s: *mut tnn_session, t: *mut tnn_tensor) -> c_int {
    on_session(s, |open| {
        let (root, graphs) = (open.tensor(t)?, &mut open.toy.graphs);
        ensure!(graphs.plan_b.is_none(), State, "graph B is realized already");
        (graphs.plan_b, graphs.b) = (Some(open.session.plan(&[root])?), vec![root]);
        Ok(())
    })
}

/// Checks that graph A is built. Both graphs are always ready, and inputs keep their values.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_switch_a(s: *mut tnn_session) -> c_int {
    on_session(s, |open| open.toy.graphs.roots_of_a(open.session).map(drop))
}

/// Checks that graph B is realized.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_switch_b(s: *mut tnn_session) -> c_int {
    on_session(s, |open| open.toy.graphs.realized_b().map(drop))
}

/// Runs graph B. Graph A sees what it writes to persistents.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_compute_b(s: *mut tnn_session) -> c_int {
    on_session(s, |open| compute_b(open, "compute"))
}
