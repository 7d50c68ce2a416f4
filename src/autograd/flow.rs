//! Which nodes depend on those whose gradients are wanted. No other node costs any work.

use crate::error::{Error, Result, error};
use crate::fallible;
use crate::graph::{Graph, Node, NodeId, Source, View};

pub struct Flow {
    /// By node.
    pub active: Vec<bool>,
    /// By node: whether it is a write that a gradient would have to pass through.
    pub carries: Vec<bool>,
    /// By node: the first such write to its storage.
    writes: Vec<Option<NodeId>>,
}

impl Flow {
    pub fn new(graph: &Graph, wanted: &[NodeId], detaches_leaves: bool) -> Result<Self> {
        let flags = || fallible::zeroed::<bool>(graph.len());
        let (mut active, mut carries, mut descends) = (flags()?, flags()?, flags()?);
        wanted.iter().for_each(|&id| active[id] = true);
        let mut writes = fallible::collect((0..graph.len()).map(|_| None))?;

        for id in 0..graph.len() {
            let (node, flows) = (&graph[id], |&x: &NodeId| active[x] || is_open(graph, x, &writes));
            let is_float = node.ty().is_ok_and(|ty| ty.dtype.is_float());
            let (targets, others) = sources(node).split_at(node.targets().len());
            let [changes, brings] = [targets, others].map(|x| is_float && x.iter().any(flows));
            active[id] |= changes || brings;

            // A weight stands for itself after a step of descent, whether an optimizer's or not.
            let is_update = node.op_and_operands().0.is_some_and(|op| op.is_update());
            descends[id] = graph.tape_of(id).is_some()
                || others.iter().any(|&x| descends[x] && graph[x].targets().is_empty());
            for base in targets.iter().map(|&target| graph.base(target)) {
                let by_hand = active[base] && (descends[id] || !brings);
                let stands = is_update || by_hand || detaches_leaves;
                if active[id] && !(graph[base].is_writable() && stands) {
                    carries[id] = true;
                    writes[base].get_or_insert(id);
                }
            }
        }
        Ok(Self { active, carries, writes })
    }

    /// Checks that what `user` reads as `operand` was not put there by a write.
    pub fn check_unwritten(&self, graph: &Graph, user: NodeId, operand: NodeId) -> Result<()> {
        // The result itself is read after every write.
        match self.writes[graph.base(operand)].filter(|&write| write < user || user == operand) {
            Some(write) if is_open(graph, operand, &self.writes) => {
                Err(overwritten(graph, user, operand, write))
            }
            _ => Ok(()),
        }
    }
}

/// The nodes that `node` would pass a gradient to.
pub fn sources(node: &Node) -> &[NodeId] {
    match &node.source {
        Source::View(view, _) if **view == View::Detach => &[],
        Source::View(_, operands) => &operands[..1],
        source => source.depends_on(),
    }
}

pub fn overwritten(graph: &Graph, user: NodeId, operand: NodeId, write: NodeId) -> Error {
    error!(
        Argument,
        "{} reads {}, which {} has overwritten, and a write has no gradient; \
         use the value that was written, or detach it to pass none",
        graph[user].label(),
        graph[graph.base(operand)].label(),
        graph[write].label()
    )
}

/// Whether `id` shows storage that one of `writes` has changed, with no detach on the way.
pub fn is_open(graph: &Graph, mut id: NodeId, writes: &[Option<NodeId>]) -> bool {
    let base = graph.base(id);
    while writes[base].is_some() && id != base {
        match &graph[id].source {
            Source::View(view, _) if **view == View::Detach => return false,
            source => id = source.depends_on()[0],
        }
    }
    writes[base].is_some()
}
