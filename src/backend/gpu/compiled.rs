//! The kernels that a device has compiled.

use std::hash::Hash;
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use super::driver::lock;
use crate::error::Result;

/// Nothing is ever dropped. Compiling can take seconds, so each entry has a lock of its own, and a
/// thread waits only for a kernel that it needs.
pub struct Compiled<K, V>(Mutex<FxHashMap<K, Arc<Mutex<Option<V>>>>>);

impl<K: Clone + Eq + Hash, V: Clone> Compiled<K, V> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    /// After a failure, the next call compiles again.
    pub fn get(&self, key: &K, compile: impl FnOnce() -> Result<V>) -> Result<V> {
        let entry = Arc::clone(lock(&self.0).entry(key.clone()).or_default());
        let mut value = lock(&entry);
        match &*value {
            Some(known) => Ok(known.clone()),
            None => Ok(value.insert(compile()?).clone()),
        }
    }

    #[cfg(all(test, wgpu))]
    pub fn keys(&self) -> Vec<K> {
        lock(&self.0).keys().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::error;

    #[test]
    fn a_kernel_is_compiled_until_that_succeeds_and_holds_up_no_other() -> Result<()> {
        let all = Compiled::new();
        assert!(all.get(&1, || Err(error!(Backend, "not yet"))).is_err());
        assert_eq!(all.get(&1, || all.get(&2, || Ok(7)))?, 7);
        assert_eq!([all.get(&1, || Ok(8))?, all.get(&2, || Ok(8))?], [7, 7]);
        Ok(())
    }
}
