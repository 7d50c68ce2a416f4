//! The safe API: a graph, the storage of its tensors, and the plans that compute them.

mod build;
mod cache;
mod eager;
mod ffn;
mod grad;
mod inspect;
mod ops;
mod plans;
mod run;
mod store;
mod train;
mod transfer;
mod weights;
mod workspace;

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub use cache::Cache;
pub use eager::EagerOp;
pub use ffn::{Ffn, FfnGradients, FfnOptions, FfnOutput, FfnWeights};
pub use grad::GradOptions;
pub use inspect::{Comparison, NonFinite, Profile, StepSummary, StepTime, Summary};
pub use ops::{
    AttentionOptions, ConvOptions, CrossEntropyOptions, Gives, Interpolation, LossReduction,
    OP_TABLE, Padding, RopeOptions, Setting, SoftmaxOptions, TableOp, Yarn,
};
pub use plans::Function;
use plans::{Compiled, Goal};
use store::Store;
pub(crate) use train::check_unreserved;
pub use train::{
    Adam, AdamW, Checkpoint, Generator, Optimizer, OptimizerRule, ParameterGroup, RmsProp, Sgd,
};
pub use workspace::Workspace;

use crate::backend::memory::Array;
use crate::backend::{Backend, registry};
use crate::error::{Result, ensure, error};
use crate::graph::{Graph, NodeId};
use crate::plan::Options;

/// A persistent graph on one back end.
///
/// Declare [inputs](Self::input) and [weights](Self::weight), add ops, name a root with
/// [`realize`](Self::realize), and then [`upload`](Self::upload), [`compute`](Self::compute) and
/// [`download`](Self::download) as often as needed. Sessions are independent of each other; wrap
/// one in [`Shared`](crate::Shared) to use it from several threads.
pub struct Session {
    id: u64,
    backend: Arc<dyn Backend>,
    kind: &'static CStr,
    graph: Graph,
    store: Store,
    /// Where each placed weight ends, by its buffer and its start.
    placed: BTreeMap<(u64, usize), usize>,
    /// The weight that stands for each bound array, by its buffer.
    bound: BTreeMap<u64, Tensor>,
    /// Tables of constants, by their bits.
    constants: BTreeMap<Vec<u32>, Array>,
    cache: Cache<Compiled>,
    options: Options,
    /// The roots of each plan that the caller has named, by serial.
    goals: BTreeMap<u64, Goal>,
    /// The last serial given to a plan; 0 is the default plan's.
    last_plan: u64,
}

/// A handle to a node of a [`Session`]'s graph. It is valid in that session alone, until the
/// session is dropped or, unless it is a weight, [reset](Session::reset).
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Tensor {
    session: u64,
    pub(crate) serial: u64,
}

/// A handle to a list of roots, made by [`Session::plan`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct PlanId {
    session: u64,
    pub(crate) serial: u64,
}

/// Counters of a session's plan cache and memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Realizes and computes that found their plan ready.
    pub hits: u64,
    /// Realizes and computes that had to build their plan.
    pub misses: u64,
    /// Plans now in the cache.
    pub plans: usize,
    /// Bytes of the arena, which holds the temporaries of every plan and the scratch of its kernels.
    pub arena_bytes: usize,
    /// All bytes of tensor memory: the arena, inputs, weights and pins.
    pub bytes: usize,
}

impl Session {
    /// A session on the CPU.
    pub fn new() -> Result<Self> {
        Self::open("CPU")
    }

    /// A session on one of [`backend_names`](crate::backend_names), given in any case.
    pub fn open(backend: &str) -> Result<Self> {
        let entry = registry::find(backend)?;
        Ok(Self::on(entry.backend()?, entry.kind, Options::default()))
    }

    pub(crate) fn on(backend: Arc<dyn Backend>, kind: &'static CStr, options: Options) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            graph: Graph::default(),
            store: Store::new(backend.buffer_type()),
            backend,
            kind,
            placed: BTreeMap::new(),
            bound: BTreeMap::new(),
            constants: BTreeMap::new(),
            cache: Cache::new(None),
            options,
            goals: BTreeMap::new(),
            last_plan: 0,
        }
    }

    /// The kind of back end: `"cpu"`, `"cuda"`, `"metal"`, `"vulkan"`, `"ref"`, or that of a
    /// registered one.
    pub fn backend_name(&self) -> &str {
        self.backend_kind().to_str().unwrap_or_default()
    }

    pub(crate) fn backend_kind(&self) -> &'static CStr {
        self.kind
    }

    /// The counters as they are now.
    pub fn stats(&self) -> Stats {
        Stats {
            hits: self.cache.hits,
            misses: self.cache.misses,
            plans: self.cache.entries().len(),
            arena_bytes: self.store.arena_bytes(),
            bytes: self.store.bytes(),
        }
    }

    /// Bounds the plan cache by a number of plans. Otherwise it keeps 32, and up to 1,024 while
    /// they take under 256 MiB. The plan that was used longest ago goes first, and is built again if
    /// it is needed.
    pub fn set_plan_capacity(&mut self, plans: usize) -> Result<()> {
        ensure!(plans > 0, Argument, "the cache must hold at least 1 plan");
        self.cache.set_capacity(plans);
        Ok(())
    }

    /// Drops all but the plans that were used last, for a caller whose graphs seldom come again.
    pub(crate) fn keep_plans(&mut self, count: usize) {
        self.cache.keep(count);
    }

    /// Empties the graph. Weights keep their handles and values, and the plan cache stays, so a
    /// graph that is built again the same way finds its plan. All other handles become stale.
    pub fn reset(&mut self) {
        self.store.retain(&self.graph.reset());
        self.goals.clear();
    }

    /// The handle with this serial, for a layer that keeps handles as plain numbers.
    pub(crate) fn tensor_handle(&self, serial: u64) -> Tensor {
        let session = self.id;
        Tensor { session, serial }
    }

    pub(crate) fn plan_handle(&self, serial: u64) -> PlanId {
        let session = self.id;
        PlanId { session, serial }
    }

    /// A bound on the serials of all handles given out so far.
    pub(crate) fn serials_used(&self) -> u64 {
        self.graph.serials_used().max(self.last_plan + 1)
    }

    fn node(&self, tensor: Tensor) -> Result<NodeId> {
        self.check_own("tensor", tensor.session)?;
        self.graph.find(tensor.serial).ok_or_else(|| {
            error!(Handle, "this tensor was dropped when its graph was reset; build it again")
        })
    }

    fn nodes(&self, tensors: &[Tensor]) -> Result<Vec<NodeId>> {
        tensors.iter().map(|&tensor| self.node(tensor)).collect()
    }

    fn check_own(&self, what: &str, session: u64) -> Result<()> {
        ensure!(
            session == self.id,
            Handle,
            "this {what} belongs to another session; use it with the one that made it"
        );
        Ok(())
    }

    /// Carries any resizes through the graph. The results that they reach become unreadable.
    fn infer_shapes(&mut self) {
        self.graph.infer_shapes(|node| self.store.forget(node));
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session")
            .field("backend", &self.backend_name())
            .field("nodes", &self.graph.len())
            .field("stats", &self.stats())
            .finish()
    }
}

#[cfg(test)]
mod tests;
