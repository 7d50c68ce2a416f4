//! The arenas that calls of functions borrow, in place of each session's own.

use std::sync::Arc;

use crate::backend::bindings::{Arenas, size_of_all};
use crate::backend::memory::BufferType;
use crate::process::Shared;

/// Arenas that any number of sessions share through
/// [`call`](crate::Session::call). Calls that overlap in time get one each. Clones are the same
/// workspace.
#[derive(Clone)]
pub struct Workspace(Arc<Shared<Vec<(BufferType, Arenas)>>>);

impl Workspace {
    /// An empty one.
    pub fn new() -> Self {
        Self(Arc::new(Shared::new(Vec::new())))
    }

    /// The bytes that it holds between calls.
    pub fn bytes(&self) -> usize {
        self.0.lock_briefly().map_or(0, |idle| idle.iter().map(|(_, own)| size_of_all(own)).sum())
    }

    /// Gives all of that back.
    pub fn clear(&self) {
        self.0.lock_briefly().into_iter().for_each(|mut idle| idle.clear());
    }

    // A workspace that a fork left locked is merely of no help.
    pub(super) fn take(&self, wanted: &BufferType) -> Option<Arenas> {
        let mut idle = self.0.lock_briefly().ok()?;
        let index = idle.iter().rposition(|(own, _)| wanted.reaches(own))?;
        Some(idle.remove(index).1)
    }

    pub(super) fn put(&self, buffer_type: BufferType, arenas: Arenas) {
        if let Ok(mut idle) = self.0.lock_briefly() {
            idle.push((buffer_type, arenas));
        }
    }
}

impl Default for Workspace {
    fn default() -> Self {
        Self::new()
    }
}

impl std::fmt::Debug for Workspace {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Workspace({} bytes)", self.bytes())
    }
}
