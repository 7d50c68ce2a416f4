//! Checkpoints of a session's own weights, which are not arrays.

use std::path::Path;

use super::Checkpoint;
use crate::backend::memory::Access;
use crate::error::{Result, ensure, error};
use crate::graph::NodeId;
use crate::process::Reservation;
use crate::session::run::why_empty;
use crate::session::{Session, Tensor};

impl Session {
    /// `weights`, each with the name that it has now.
    pub(crate) fn by_name(&self, weights: &[Tensor]) -> Result<Vec<(String, Tensor)>> {
        let _memory = Reservation::for_items(weights.len(), "for the checkpoint")?;
        let mut seen = std::collections::BTreeSet::new();
        let named = weights.iter().map(|&weight| {
            let node = &self.graph[self.node(weight)?];
            let label = node.label();
            ensure!(node.is_writable(), Argument, "{label} is computed; give a weight");
            let unnamed = || error!(Argument, "{label} has no name to be saved under; name it");
            let name = node.name().ok_or_else(unnamed)?;
            ensure!(seen.insert(name), Argument, "two weights are named {label}; rename one");
            Ok((name.to_owned(), weight))
        });
        named.collect()
    }

    /// [`Checkpoint::save`] of `rest` together with `weights`.
    pub(crate) fn save_checkpoint(
        &mut self,
        weights: &[(String, Tensor)],
        mut rest: Checkpoint,
        path: &Path,
        metadata: &[(&str, &str)],
    ) -> Result<()> {
        let ids = self.add_leaves(weights, &mut rest)?;
        if let Some(&id) = ids.iter().find(|&&id| !self.store.is_filled(id)) {
            return Err(why_empty(&self.graph, id));
        }
        rest.save_with(path, metadata, |arrays| {
            let locks =
                self.multi_lock(ids.iter().copied(), arrays.iter().copied(), Access::Read)?;
            let snapshots = arrays.iter().map(|array| array.snapshot_in(&locks));
            ids.iter().map(|&id| self.copy_locked(id, &locks)).chain(snapshots).collect()
        })
    }

    /// [`Checkpoint::load`] of `rest` together with `weights`.
    pub(crate) fn load_checkpoint(
        &mut self,
        weights: &[(String, Tensor)],
        mut rest: Checkpoint,
        path: &Path,
    ) -> Result<Vec<(String, String)>> {
        let ids = self.add_leaves(weights, &mut rest)?;
        for (&id, (name, _)) in ids.iter().zip(weights) {
            self.store.check_writable(id).map_err(|e| e.within(name))?;
        }
        rest.load_with(path, |values, arrays| {
            // All the allocating and waiting comes before the first write.
            for (&id, value) in ids.iter().zip(values) {
                if self.store.shared(id).is_none() {
                    self.store.writable(id, value.len())?;
                }
            }
            let targets = arrays.iter().map(|&(array, _)| array);
            let mut locks = self.multi_lock(ids.iter().copied(), targets, Access::Write)?;
            for (&id, value) in ids.iter().zip(values) {
                match self.store.shared(id) {
                    Some(array) => array.assign_in(&mut locks, value)?,
                    None => self.store.write(id, value.len(), |memory, _| memory.set(0, value))?,
                }
            }
            arrays.iter().try_for_each(|(array, value)| array.assign_in(&mut locks, value))
        })
    }

    fn add_leaves(&self, weights: &[(String, Tensor)], to: &mut Checkpoint) -> Result<Vec<NodeId>> {
        let ids = weights.iter().map(|(name, weight)| {
            let id = self.node(*weight)?;
            to.leaves.push((name.clone(), *self.graph[id].ty()?));
            Ok(id)
        });
        ids.collect()
    }
}
