//! One run of a plan along its route: the checks before it, and which node to blame after it.

use super::Route;
use crate::backend::Bindings;
use crate::backend::executable::{Executable, KnownIndices};
use crate::error::{Error, Result, error};
use crate::graph::{Graph, NodeId};
use crate::session::grad::check_fresh;
use crate::session::store::{SharedWeight, Store};

/// Checks a plan's inputs, and has `run` run it. If that fails once it has begun, all its results
/// are unreadable.
pub fn execute<R>(
    graph: &Graph,
    store: &mut Store,
    route: &Route,
    executable: &mut Executable,
    run: impl FnOnce(&mut Executable, &mut Bindings) -> Result<R>,
) -> Result<R> {
    check_fresh(graph, store, &route.tapes)?;
    if let Some(&(node, _)) = route.reads.iter().find(|read| !store.is_filled(read.0)) {
        return Err(why_empty(graph, node).within("compute"));
    }
    for node in executable.mutated.iter().map(|&value| route.owners[value]) {
        let writable = store.shared(node).map_or(Ok(()), SharedWeight::check_writable);
        writable.map_err(|error| error.within(graph[node].label()).within("compute"))?;
    }
    for known in &executable.known_indices {
        check_indices(graph, store, route, executable, known)?;
    }

    route.writes.iter().for_each(|write| store.set_filled(write.0, false));
    provide(graph, store, route, executable)?;
    let mut guard = store.lock(route, executable)?;
    // Only under the locks is it sure that no other thread's write comes in between.
    guard.stamp_outside_writes(graph)?;
    check_fresh(graph, guard.store, &route.tapes)?;
    guard.stamp_own_writes()?;
    let bindings = &mut guard.bindings();
    let result = run(executable, bindings).map_err(|error| match bindings.busy_with {
        Some(value) => blame(graph, route.owners[bindings.tables.values[value].origin], error),
        None => error,
    })?;
    guard.observe_own_writes(graph)?;
    drop(guard);
    route.writes.iter().for_each(|write| store.set_filled(write.0, true));
    Ok(result)
}

pub fn provide(
    graph: &Graph,
    store: &mut Store,
    route: &Route,
    executable: &Executable,
) -> Result<()> {
    store.provide(route, executable).map_err(|(error, node)| match node {
        Some(node) => error.within(graph[node].label()),
        None => error,
    })
}

fn check_indices(
    graph: &Graph,
    store: &mut Store,
    route: &Route,
    executable: &Executable,
    known: &KnownIndices,
) -> Result<()> {
    let tables = executable.plan.tables();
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
