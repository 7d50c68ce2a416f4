//! What a run checks before it begins, and which node an error is blamed on.

use super::Route;
use crate::backend::executable::{Executable, KnownIndices};
use crate::error::{Error, Result, error};
use crate::graph::{Graph, NodeId};
use crate::session::grad::check_fresh;
use crate::session::store::Store;

/// Checks that what a plan reads is there and makes sense, and that what it writes can be written.
pub fn check_inputs(
    graph: &Graph,
    store: &mut Store,
    route: &Route,
    executable: &Executable,
) -> Result<()> {
    check_fresh(graph, store, &route.tapes)?;
    if let Some(&(node, _)) = route.reads.iter().find(|read| !store.is_filled(read.0)) {
        return Err(why_empty(graph, node).within("compute"));
    }
    for node in executable.mutated.iter().map(|&value| route.owners[value]) {
        let writable = store.check_writable(node);
        writable.map_err(|error| error.within(graph[node].label()).within("compute"))?;
    }
    executable.known_indices.iter().try_for_each(|known| check_indices(graph, store, route, known))
}

fn check_indices(
    graph: &Graph,
    store: &mut Store,
    route: &Route,
    known: &KnownIndices,
) -> Result<()> {
    let tables = route.plan.tables();
    let window = tables.window(known.value);
    let layout = window.layout.without_repeats()?;
    let (count, bytes) = (layout.shape().elements(), tables.values[window.base].ty.bytes());
    let checked = store.read(route.owners[window.base], bytes, |memory, offset| {
        let (mut chunk, place) = ([0i32; 256], (offset + window.start(), &layout));
        for first in (0..count).step_by(chunk.len()) {
            let chunk = &mut chunk[..256.min(count - first)];
            memory.gather(place, first * size_of::<i32>(), bytemuck::cast_slice_mut(chunk))?;
            known.indices.check(chunk, first)?;
        }
        Ok(())
    });
    let label = graph[route.owners[known.value]].label();
    checked.map_err(|error| blame(graph, route.owners[known.user], error.within(label)))
}

/// Says which node, and so which op, an error arose at.
pub fn blame(graph: &Graph, node: NodeId, error: Error) -> Error {
    error.within(describe(graph, node))
}

pub fn describe(graph: &Graph, node: NodeId) -> String {
    match graph[node].name() {
        Some(_) => format!("{} {}", graph[node].kind(), graph[node].label()),
        None => graph[node].label().to_string(),
    }
}

/// The error for reading a node that has no value, which names the cure.
pub fn why_empty(graph: &Graph, id: NodeId) -> Error {
    let node = &graph[id];
    let reason = match (node.is_writable(), node.pinned) {
        (true, _) => "has not been written since it was declared or resized; upload it first",
        (_, true) => "has no value yet; compute it first, with a root that depends on it",
        (_, false) => "is a temporary, which is not kept; pin it with set_output, then compute",
    };
    error!(State, "{} {reason}", node.label())
}
