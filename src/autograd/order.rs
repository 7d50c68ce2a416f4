//! Refuses an order of nodes in which a write would make some gradient wrong.

use super::flow::{Flow, is_open, overwritten, sources};
use crate::error::{Result, ensure};
use crate::fallible;
use crate::graph::{Graph, NodeId, Tape};

/// `order` is all that a plan runs.
pub fn check_order(graph: &Graph, order: &[NodeId]) -> Result<()> {
    if order.iter().all(|&id| graph[id].targets().is_empty()) {
        return Ok(());
    }
    let mut positions = fallible::collect((0..graph.len()).map(|_| None))?;
    order.iter().enumerate().for_each(|(position, &id)| positions[id] = Some(position));
    let overtakes = check_rereads(graph, order, &positions)?;
    for tape in &graph.tapes {
        if let (Some(saved), Some(end)) = (&tape.stored, positions[tape.result]) {
            check_kept(graph, &order[..end], tape, saved)?;
        }
        if overtakes && (tape.stored.is_some() || tape.nodes().any(|id| positions[id].is_some())) {
            check_paths(graph, order, tape)?;
        }
    }
    Ok(())
}

/// Shows `visit` each operand of each op, with the last write to its storage before that op. Only
/// the writes that `counts` accepts are seen.
fn for_each_read(
    graph: &Graph,
    order: &[NodeId],
    counts: impl Fn(NodeId) -> bool,
    mut visit: impl FnMut(NodeId, NodeId, &[Option<NodeId>]) -> Result<()>,
) -> Result<()> {
    let mut writes = fallible::collect((0..graph.len()).map(|_| None))?;
    for &id in order {
        if let (Some(_), operands) = graph[id].op_and_operands() {
            operands.iter().try_for_each(|&operand| visit(id, operand, &writes))?;
        }
        for &target in graph[id].targets().iter().filter(|_| counts(id)) {
            writes[graph.base(target)] = Some(id);
        }
    }
    Ok(())
}

/// No gradient may read storage that was written after its own op had run. Also tells whether any
/// op sees a write that was built after it.
fn check_rereads(graph: &Graph, order: &[NodeId], positions: &[Option<usize>]) -> Result<bool> {
    let mut overtakes = false;
    let check = |id, operand, writes: &[Option<NodeId>]| {
        let base = graph.base(operand);
        let Some(write) = writes[base] else { return Ok(()) };
        overtakes |= write > id;
        let Some(tape) = graph.tape_of(id).map(|tape| &graph.tapes[tape]) else { return Ok(()) };
        let served = tape.serves[id - tape.start];
        ensure!(
            positions[served].map_or(write < served, |position| positions[write] < Some(position)),
            State,
            "the gradient of {} needs {}, which {} has overwritten by then; \
             write after the gradient, or write to a copy",
            graph[served].label(),
            graph[base].label(),
            graph[write].label()
        );
        Ok(())
    };
    for_each_read(graph, order, |_| true, check).map(|()| overtakes)
}

/// On the `way` to its result, what a tape has `saved` may not be read and then written.
fn check_kept(graph: &Graph, way: &[NodeId], tape: &Tape, saved: &[NodeId]) -> Result<()> {
    let mut read = fallible::zeroed::<bool>(graph.len())?;
    for &id in way.iter().filter(|&&id| graph[id].op_and_operands().0.is_some()) {
        let (targets, others) = graph[id].op_and_operands().1.split_at(graph[id].targets().len());
        for base in targets.iter().map(|&target| graph.base(target)) {
            ensure!(
                !(read[base] && saved.contains(&base)),
                State,
                "the stored gradients of {} need {}, which {} overwrites on the way; \
                 write after the gradients, or write to a copy",
                graph[tape.result].label(),
                graph[base].label(),
                graph[id].label()
            );
        }
        // What an update reads is on no gradient's path.
        others.iter().filter(|_| targets.is_empty()).for_each(|&x| read[graph.base(x)] = true);
    }
    Ok(())
}

/// A write that was built too late for the tape to know of it may not open a path to its result.
fn check_paths(graph: &Graph, order: &[NodeId], tape: &Tape) -> Result<()> {
    let flow = Flow::new(graph, &tape.wanted, tape.detaches_leaves)?;
    let leads_there = graph.reach(&[tape.result], sources)?;
    let check = |id, operand, writes: &[Option<NodeId>]| match writes[graph.base(operand)] {
        Some(write) if leads_there[id] && is_open(graph, operand, writes) => {
            Err(overwritten(graph, id, operand, write))
        }
        _ => Ok(()),
    };
    for_each_read(graph, order, |write| flow.carries[write], check)
}
