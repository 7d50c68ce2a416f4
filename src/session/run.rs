//! Realizing plans and replaying them.

use super::cache::Ticket;
use super::{PlanId, Session, Tensor};
use crate::error::{Result, ensure, error};
use crate::fallible;
use crate::graph::NodeId;
use crate::plan::{Outline, Place, Plan};
use crate::process::StandardFloats;

/// The serial of the plan that `realize` and `compute` work on.
const DEFAULT_PLAN: u64 = 0;

/// Roots that the caller wants computed, whatever their shapes turn out to be.
pub struct Goal {
    roots: Vec<NodeId>,
    route: Option<Route>,
}

/// How a goal meets a cached plan. A replay only follows it, until one of its nodes changes.
struct Route {
    revision: u64,
    ticket: Ticket,
    /// The node whose storage holds each value of the plan.
    owners: Vec<NodeId>,
    /// The storage that the plan reads, and that it writes, with its size in bytes.
    reads: Vec<(NodeId, usize)>,
    writes: Vec<(NodeId, usize)>,
}

impl Session {
    /// Makes `root` the result of the default plan, in place of any earlier root, and pins it.
    ///
    /// This orders and fuses the ops, picks kernels, allocates memory and packs weights. It
    /// computes nothing.
    pub fn realize(&mut self, root: Tensor) -> Result<()> {
        self.realize_as(DEFAULT_PLAN, &[root])
    }

    /// Runs the default plan. Inputs keep their values.
    ///
    /// After a resize, a new pin or an eviction from the cache, it first finds or builds the plan.
    /// Otherwise it allocates nothing, unless an [`Array`](super::Array) still holds a last result.
    pub fn compute(&mut self) -> Result<()> {
        ensure!(
            self.goals.contains_key(&DEFAULT_PLAN),
            State,
            "compute: there is nothing to compute yet; name a root with realize"
        );
        self.replay(DEFAULT_PLAN)
    }

    /// Realizes a further plan over the same graph, which computes `roots` in order and pins them.
    pub fn plan(&mut self, roots: &[Tensor]) -> Result<PlanId> {
        ensure!(!roots.is_empty(), Argument, "a plan needs at least 1 root");
        self.realize_as(self.last_plan + 1, roots)?;
        self.last_plan += 1;
        Ok(self.plan_handle(self.last_plan))
    }

    /// Runs a plan, as [`compute`](Self::compute) runs the default one.
    pub fn run(&mut self, plan: PlanId) -> Result<()> {
        self.replay(self.live_plan(plan)?)
    }

    /// Ends the life of a plan's handle. Its results stay readable.
    pub fn free_plan(&mut self, plan: PlanId) -> Result<()> {
        self.goals.remove(&self.live_plan(plan)?);
        Ok(())
    }

    /// Like [`realize`](Self::realize), but leaves the work to the first compute.
    pub(super) fn realize_later(&mut self, root: Tensor) -> Result<()> {
        let goal = self.goal(&[root])?;
        self.graph.pin(goal.roots[0]);
        self.goals.insert(DEFAULT_PLAN, goal);
        Ok(())
    }

    fn live_plan(&self, plan: PlanId) -> Result<u64> {
        self.check_own("plan", plan.session)?;
        ensure!(
            plan.serial != DEFAULT_PLAN && self.goals.contains_key(&plan.serial),
            Handle,
            "this plan was freed, or its graph was reset; make it again"
        );
        Ok(plan.serial)
    }

    fn goal(&self, roots: &[Tensor]) -> Result<Goal> {
        let roots = roots.iter().map(|&root| self.node(root));
        Ok(Goal { roots: roots.collect::<Result<_>>()?, route: None })
    }

    fn realize_as(&mut self, serial: u64, roots: &[Tensor]) -> Result<()> {
        let mut goal = self.goal(roots)?;
        let route = self.route(&goal.roots)?;
        self.provide(&route)?;

        // Only now, so that a refusal leaves no pin behind. The route has counted these in.
        goal.roots.iter().for_each(|&root| self.graph.pin(root));
        let revision = self.graph.revision();
        goal.route = Some(Route { revision, ..route });
        self.goals.insert(serial, goal);
        Ok(())
    }

    fn replay(&mut self, serial: u64) -> Result<()> {
        self.settle();
        let known = self.goals.get_mut(&serial).and_then(|goal| goal.route.take());
        let current =
            known.filter(|route| !self.graph.changed_since(route.revision, &route.owners));
        let route = match current.filter(|route| self.cache.select(route.ticket)) {
            Some(route) => Route { revision: self.graph.revision(), ..route },
            None => self.route(&self.goals[&serial].roots.clone())?,
        };
        let outcome = self.follow(&route);
        self.goals.entry(serial).and_modify(|goal| goal.route = Some(route));
        outcome
    }

    /// Selects the plan for `roots` at the present shapes and pins, building it on a miss.
    fn route(&mut self, roots: &[NodeId]) -> Result<Route> {
        self.settle();
        let (outline, nodes) = Outline::trace(&self.graph, roots)?;
        let (backend, options) = (self.store.backend(), self.options);
        let compile = |outline: &Outline| backend.compile(Plan::new(outline, options)?);
        let ticket = self.cache.select_or_compile(outline, compile)?;

        let owners = fallible::collect(nodes.iter().map(|&id| self.graph.owner(id)))?;
        let (mut reads, mut writes) = (Vec::new(), Vec::new());
        let values = &self.cache.current().plan().values;
        for ((value, &node), &owner) in values.iter().zip(&nodes).zip(&owners) {
            let storage = (owner, value.ty.bytes());
            match value.place {
                Place::Pinned if owner == node => fallible::push(&mut writes, storage)?,
                Place::Pinned | Place::Leaf => fallible::push(&mut reads, storage)?,
                Place::Arena(_) | Place::Fused => {}
            }
        }
        Ok(Route { revision: self.graph.revision(), ticket, owners, reads, writes })
    }

    /// Runs the selected plan. If that fails once it has begun, all its results are unreadable.
    fn follow(&mut self, route: &Route) -> Result<()> {
        if let Some(&(node, _)) = route.reads.iter().find(|read| !self.store.is_filled(read.0)) {
            return Err(self.why_empty(node).within("compute"));
        }
        route.writes.iter().for_each(|write| self.store.set_filled(write.0, false));
        self.provide(route)?;
        let (program, _floats) = (self.cache.current(), StandardFloats::enter());
        program.run(&mut self.store.bind(&route.owners, program.arena_bytes())?)?;
        route.writes.iter().for_each(|write| self.store.set_filled(write.0, true));
        self.store.count_run();
        Ok(())
    }

    /// Gives the selected plan its memory, or else takes back what it was given. No value changes.
    fn provide(&mut self, route: &Route) -> Result<()> {
        let storage = || route.reads.iter().chain(&route.writes);
        let mut place_all = || {
            for &(node, bytes) in storage() {
                let placed = match self.store.is_filled(node) {
                    true => self.store.readable(node, bytes).map(drop),
                    false => self.store.writable(node, bytes).map(drop),
                };
                placed.map_err(|error| error.within(self.graph[node].label()))?;
            }
            let program = self.cache.current();
            program.prepare(&mut self.store.bind(&route.owners, program.arena_bytes())?)
        };
        place_all()
            .inspect_err(|_| storage().for_each(|&(node, _)| self.store.release_if_empty(node)))
    }

    /// The error for reading a node that has no value, which names the cure.
    pub(super) fn why_empty(&self, id: NodeId) -> crate::Error {
        let node = &self.graph[id];
        let reason = match (node.is_writable(), node.pinned) {
            (true, _) => "has not been written since it was declared or resized; upload it first",
            (_, true) => "has no value yet; compute it first, with a root that depends on it",
            (_, false) => "is a temporary, which is not kept; pin it with set_output, then compute",
        };
        error!(State, "{} {reason}", node.label())
    }
}
