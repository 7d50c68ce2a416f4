//! What a graph remembers of the gradients that were added to it.

use std::ops::Range;

use super::{Graph, NodeId};

/// The nodes that one request for gradients has added. A plan runs those that it needs together, so
/// that no write comes between them.
#[derive(Debug)]
pub struct Tape {
    /// What was asked.
    pub result: NodeId,
    pub wanted: Vec<NodeId>,
    pub detaches_leaves: bool,
    pub start: NodeId,
    /// For each node from there, the one whose gradient it helps to pass back.
    pub serves: Vec<NodeId>,
    /// If it reads stored values: all the storage that it reads from before its start, none of which
    /// may have been written since the result was computed.
    pub stored: Option<Vec<NodeId>>,
    /// A result from before this time of the session's clock is not to be trusted.
    pub not_before: u64,
}

impl Tape {
    pub fn nodes(&self) -> Range<NodeId> {
        self.start..self.start + self.serves.len()
    }

    /// Whether it reads the stored value of `id`.
    pub fn saves(&self, id: NodeId) -> bool {
        self.stored.as_ref().is_some_and(|saved| saved.contains(&id))
    }
}

impl Graph {
    /// The position of the tape that holds `id`, if any does.
    pub fn tape_of(&self, id: NodeId) -> Option<usize> {
        let last = self.tapes.partition_point(|tape| tape.start <= id).checked_sub(1)?;
        self.tapes[last].nodes().contains(&id).then_some(last)
    }
}
