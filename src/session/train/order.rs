//! Which weight each position of an optimizer belongs to, so that no weight gets another's state.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use crate::backend::memory::Array;
use crate::error::{Result, error};
use crate::process::Shared;
use crate::session::{Session, Tensor};

/// What tells a weight from the others: its handle, or from session to session, its array or name.
#[derive(Clone)]
pub(super) struct Identity {
    pub name: String,
    /// The id of its array's buffer.
    pub array: Option<u64>,
    tensor: Option<Tensor>,
}

impl Identity {
    pub fn new(name: &str, array: Option<&Array>) -> Self {
        Self { name: name.into(), array: array.map(|array| array.buffer.id()), tensor: None }
    }

    fn is(&self, other: &Self) -> bool {
        (self.tensor.is_some() && self.tensor == other.tensor)
            || (self.array.is_some() && self.array == other.array)
            || (!self.name.is_empty() && self.name == other.name)
    }
}

/// The weights of the last step that was built, or before that, those of a checkpoint that was
/// loaded. Clones are the same list.
#[derive(Clone)]
pub(super) struct WeightOrder(Arc<Shared<Vec<Identity>>>);

impl WeightOrder {
    pub fn get(&self) -> Result<Vec<Identity>> {
        Ok(self.0.lock_briefly()?.clone())
    }

    pub fn set_if_unknown(&self, weights: Vec<Identity>) -> Result<()> {
        let mut known = self.0.lock_briefly()?;
        if known.is_empty() {
            *known = weights;
        }
        Ok(())
    }

    /// Remembers `weights`, unless one of them is known to have another position.
    pub fn adopt(&self, s: &Session, weights: &[Tensor]) -> Result<()> {
        let ids = s.nodes(weights)?;
        let (mut seen, mut repeated) = (BTreeSet::new(), BTreeSet::new());
        let names = ids.iter().filter_map(|&id| s.graph[id].name());
        repeated.extend(names.filter(|&name| !seen.insert(name)));
        let identify = |&id| {
            let name = s.graph[id].name().filter(|name| !repeated.contains(name));
            let buffer = s.store.shared(id).map(|array| &array.buffer);
            let array = buffer.filter(|buffer| !buffer.has_weights()).map(|buffer| buffer.id());
            Identity { name: name.unwrap_or_default().into(), array, tensor: Some(s.handle_of(id)) }
        };
        let given: Vec<_> = ids.iter().map(identify).collect();

        let mut known = self.0.lock_briefly()?;
        for (position, (new, old)) in given.iter().zip(&*known).enumerate() {
            if !new.is(old)
                && let Some(expected) = known.iter().position(|other| new.is(other))
            {
                return Err(error!(
                    Argument,
                    "{} is given as weight {position}, but its state is that of weight {expected}; \
                     give the same weights in the same order",
                    s.graph[ids[position]].label()
                ));
            }
        }
        *known = given;
        Ok(())
    }
}

impl Default for WeightOrder {
    fn default() -> Self {
        Self(Arc::new(Shared::new(Vec::new())))
    }
}

impl fmt::Debug for WeightOrder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("WeightOrder")
    }
}
