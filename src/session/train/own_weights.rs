//! Checkpoints of a session's weights, by the names that they have there.

use std::collections::BTreeSet;
use std::path::Path;

use super::Checkpoint;
use crate::error::{Result, ensure, error};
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

    /// [`save`](Self::save), of `weights` too.
    pub(crate) fn save_from(
        mut self,
        s: &mut Session,
        weights: &[(String, Tensor)],
        path: &Path,
        metadata: &[(&str, &str)],
    ) -> Result<()> {
        for (name, weight) in weights {
            let id = s.node(*weight).and_then(|id| s.filled_owner(id))?;
            self = self.weight(name, &s.store.array(id, *s.graph[id].ty()?)?);
        }
        self.save(path, metadata)
    }

    /// [`load`](Self::load), into `weights` too.
    pub(crate) fn load_into(
        mut self,
        s: &mut Session,
        weights: &[(String, Tensor)],
        path: &Path,
    ) -> Result<Vec<(String, String)>> {
        let mut lent = Vec::new();
        for (name, weight) in weights {
            let id = s.node(*weight)?;
            s.store.check_writable(id).map_err(|error| error.within(name))?;
            let array = s.store.array(id, *s.graph[id].ty()?)?;
            self = self.weight(name, &array);
            lent.extend(s.store.shared(id).is_none().then_some((id, array)));
        }
        s.store.lend(&lent, || self.load(path))
    }
}
