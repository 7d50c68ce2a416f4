//! The LRU cache of what is compiled for a shape: a session's plans, and Ruby's traces and eager ops.

/// So many entries are kept whatever they take, since building large ones again costs the most.
const MIN_ENTRIES: usize = 32;
/// A miss searches them all.
const MAX_ENTRIES: usize = 1024;
const MAX_BYTES: usize = 256 << 20;

/// About what a plan of `nodes` takes: its graph key, its tables and its kernels.
pub(super) fn plan_bytes(nodes: usize) -> usize {
    2048 + 720 * nodes
}

/// Values by the hashes of their keys, bounded by bytes. Each value knows its own key.
#[derive(Debug)]
pub struct Cache<T> {
    /// The most recently used is last. They are boxed so that making one the last moves few bytes.
    entries: Vec<(u64, Box<T>)>,
    /// A number of entries, in place of the default bounds.
    capacity: Option<usize>,
    /// The times that a value was found.
    pub hits: u64,
    /// The values that were inserted.
    pub misses: u64,
}

impl<T> Cache<T> {
    /// An empty one, with the default bounds unless it has a `capacity`.
    pub const fn new(capacity: Option<usize>) -> Self {
        Self { entries: Vec::new(), capacity, hits: 0, misses: 0 }
    }

    /// Each value with its hash, the most recently used first.
    pub fn entries(&self) -> impl ExactSizeIterator<Item = (u64, &T)> {
        self.entries.iter().rev().map(|(hash, value)| (*hash, &**value))
    }

    /// The value with this `hash` that is `wanted`, which becomes the [`newest`](Self::newest).
    pub fn get(&mut self, hash: u64, wanted: impl Fn(&T) -> bool) -> Option<&mut T> {
        let index = self.entries.iter().rposition(|(own, value)| *own == hash && wanted(value))?;
        self.entries[index..].rotate_left(1);
        self.hits += 1;
        self.newest()
    }

    /// The value that was found or inserted last.
    pub fn newest(&mut self) -> Option<&mut T> {
        self.entries.last_mut().map(|(_, value)| &mut **value)
    }

    /// Adds `value`, and drops the oldest that no longer fit, given the `bytes` of each.
    pub fn insert(&mut self, hash: u64, value: T, bytes: impl Fn(&T) -> usize) {
        self.entries.push((hash, Box::new(value)));
        self.misses += 1;
        let mut total = 0usize;
        let fits = |&(newer, (_, value)): &(usize, (u64, &T))| {
            total = total.saturating_add(bytes(value));
            newer < MIN_ENTRIES || total <= MAX_BYTES
        };
        let fitting = || self.entries().take(MAX_ENTRIES).enumerate().take_while(fits).count();
        self.keep(self.capacity.unwrap_or_else(fitting));
    }

    /// Drops the values that are not `wanted`.
    pub fn retain(&mut self, wanted: impl Fn(&T) -> bool) {
        self.entries.retain(|(_, value)| wanted(value));
    }

    pub(super) fn set_capacity(&mut self, capacity: usize) {
        self.capacity = Some(capacity);
        self.keep(capacity);
    }

    /// Drops all but the `count` values that were used last.
    pub(super) fn keep(&mut self, count: usize) {
        self.entries.drain(..self.entries.len().saturating_sub(count));
    }
}
