//! A plan run a step at a time on a copy of its data, so that the session stays as it is.

use arrayvec::ArrayVec;

use crate::backend::executable::{Executable, Granularity};
use crate::backend::memory::multi_lock;
use crate::backend::{Backend, Bindings};
use crate::error::{Result, error};
use crate::graph::{Graph, NodeId};
use crate::plan::{GraphKey, Options, Step};
use crate::session::Session;
use crate::session::run::{Route, Run, blame};
use crate::session::store::Store;

pub struct DryRun {
    store: Store,
    route: Route,
    executable: Executable,
}

/// A dry run that is under way.
pub struct Stepper<'a, 'b> {
    graph: &'a Graph,
    owners: &'a [NodeId],
    executable: &'a mut Executable,
    pub bindings: &'a mut Bindings<'b>,
    done: usize,
}

/// One for each back end, all on the data of one moment. Every value that the plan computes is
/// stored, and can be read just after its step.
pub fn dry_runs<const N: usize>(
    s: &mut Session,
    (key, owners): &(GraphKey, Vec<NodeId>),
    backends: [&dyn Backend; N],
    fuse: bool,
) -> Result<[DryRun; N]> {
    let options = Options { fuse, store_all: true, ..s.options };
    let mut all = ArrayVec::<_, N>::new();
    for backend in backends {
        let executable = Executable::new(key, backend, options, Granularity::Step)?;
        let mut store = Store::new(backend.buffer_type());
        store.grow_to(&s.graph)?;
        let mut route = Route::new(&s.graph, owners.clone(), &executable, &store)?;
        // The copies do not know when their originals were written.
        route.tapes.clear();
        all.push(DryRun { store, route, executable });
    }

    let reads = all[0].route.reads.iter().map(|read| read.0);
    let filled = Vec::from_iter(reads.filter(|&node| s.store.is_filled(node)));
    let arrays = filled.iter().map(|&node| s.store.array(node, *s.graph[node].ty()?));
    let arrays = arrays.collect::<Result<Vec<_>>>()?;
    for (node, value) in filled.into_iter().zip(multi_lock::snapshots(&Vec::from_iter(&arrays))?) {
        let copy = value.bytes()?;
        for DryRun { store, .. } in &mut all {
            store.write(node, copy.len(), |memory, _| memory.set(0, &copy))?;
        }
    }
    all.into_inner().map_err(|_| error!(Internal, "a back end has no dry run"))
}

impl DryRun {
    pub fn run<R>(mut self, graph: &Graph, direct: impl FnOnce(Stepper) -> Result<R>) -> Result<R> {
        let Self { store, route, executable } = &mut self;
        let mut run = Run::begin(graph, store, route, executable)?;
        let (owners, bindings) = (&route.owners, &mut run.bindings());
        direct(Stepper { graph, owners, executable, bindings, done: 0 })
    }
}

impl<'b> Stepper<'_, 'b> {
    /// The next step that computes a node, once the conversions and copies before it have run.
    pub fn upcoming(&mut self) -> Result<Option<&'b Step>> {
        let tables = self.bindings.tables;
        while tables.steps.get(self.done).is_some_and(|step| !tables.computes_a_node(step)) {
            self.advance()?;
        }
        Ok(tables.steps.get(self.done))
    }

    pub fn advance(&mut self) -> Result<()> {
        let outcome = self.executable.run(self.done..self.done + 1, self.bindings);
        let first = self.bindings.tables.steps[self.done].result;
        let culprit = self.bindings.busy_with.take().unwrap_or(first);
        self.done += 1;
        outcome.map_err(|error| blame(self.graph, self.node(culprit), error))
    }

    /// The node that `value` is, or is a copy of.
    pub fn node(&self, value: usize) -> NodeId {
        self.owners[self.bindings.tables.values[value].origin]
    }
}
