//! Checkpoints of a session's weights, by the names that they have there.

use std::collections::BTreeSet;
use std::path::Path;

use super::Checkpoint;
use crate::backend::memory::Array;
use crate::error::{Result, ensure, error};
use crate::graph::Source;
use crate::process::Reservation;
use crate::session::{Session, Tensor};

impl Checkpoint {
    /// `weights`, each with the name that it has now.
    pub(crate) fn names(s: &Session, weights: &[Tensor]) -> Result<Vec<(String, Tensor)>> {
        let _memory = Reservation::for_items(weights.len(), "for the checkpoint")?;
        let mut seen = BTreeSet::new();
        let named = weights.iter().map(|&weight| {
            let node = &s.graph[s.node(weight)?];
            let label = node.label();
            ensure!(node.is_writable(), Argument, "{label} is computed; give a weight");
            let unnamed = || error!(Argument, "{label} has no name to be saved under; name it");
            let name = node.name().ok_or_else(unnamed)?;
            ensure!(seen.insert(name), Argument, "two weights are named {label}; rename one");
            Ok((name.to_owned(), weight))
        });
        named.collect()
    }

    /// Adds `weights`, to be saved. An input among them is copied.
    pub(crate) fn weights_of(self, s: &mut Session, weights: &[(String, Tensor)]) -> Result<Self> {
        weights.iter().try_fold(self, |all, (name, weight)| {
            let id = s.node(*weight)?;
            let is_weight = s.graph[id].source == Source::Weight;
            Ok(all.weight(name, &if is_weight { s.array_of(id) } else { s.value(*weight) }?))
        })
    }

    /// [`load`](Self::load), and into `weights` too.
    pub(crate) fn load_into(
        mut self,
        s: &mut Session,
        weights: &[(String, Tensor)],
        path: &Path,
    ) -> Result<Vec<(String, String)>> {
        let mut inputs = Vec::new();
        for (name, weight) in weights {
            let id = s.node(*weight)?;
            s.store.check_writable(id).map_err(|error| error.within(name))?;
            if s.graph[id].source == Source::Weight {
                self = self.weight(name, &s.array_of(id)?);
                continue;
            }
            // An input's memory comes first, so that nothing can fail once the rest is loaded.
            let ty = *s.graph[id].ty()?;
            let staged =
                s.store.make_writable(id, ty.bytes()).and(Array::zeros(ty.dtype, &ty.shape))?;
            self = self.weight(name, &staged);
            inputs.push((*weight, staged));
        }
        let metadata = self.load(path)?;
        inputs.iter().try_for_each(|(input, value)| s.assign(*input, value)).map(|()| metadata)
    }
}
