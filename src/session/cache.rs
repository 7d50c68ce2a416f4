//! The LRU cache of compiled plans, and its bounds.

use crate::backend::executable::Executable;
use crate::error::Result;
use crate::plan::GraphKey;

/// So many plans are kept whatever they take, since building large ones again costs the most.
const MIN_PLANS: usize = 32;
/// A miss searches them all.
const MAX_PLANS: usize = 1024;
const MAX_BYTES: usize = 64 << 20;

/// How many of the plans that take these bytes, the newest first, a cache keeps by default.
pub fn plans_to_keep(bytes: impl IntoIterator<Item = usize>) -> usize {
    let mut total = 0usize;
    let fits = |&(newer, bytes): &(usize, usize)| {
        total = total.saturating_add(bytes);
        newer < MIN_PLANS || total <= MAX_BYTES
    };
    bytes.into_iter().take(MAX_PLANS).enumerate().take_while(fits).count()
}

/// About what a plan of `nodes` takes: its graph key, its tables and its kernels.
pub(super) fn plan_bytes(nodes: usize) -> usize {
    2048 + 720 * nodes
}

#[derive(Default)]
pub struct PlanCache {
    /// The most recently used is last. They are boxed so that making one the last moves few bytes.
    #[expect(clippy::vec_box)]
    entries: Vec<Box<Entry>>,
    /// A number of plans, in place of the default bounds.
    capacity: Option<usize>,
    pub hits: u64,
    pub misses: u64,
}

/// Finds an entry again without its graph key, for as long as it is not evicted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Ticket(u64);

struct Entry {
    ticket: Ticket,
    key: GraphKey,
    executable: Executable,
}

impl PlanCache {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn set_capacity(&mut self, capacity: usize) {
        self.capacity = Some(capacity);
        self.evict();
    }

    /// Makes the entry of `ticket` the [`current`](Self::current) one, if it is still here.
    pub fn select(&mut self, ticket: Ticket) -> bool {
        self.promote(|entry| entry.ticket == ticket).is_some()
    }

    /// Makes the entry for `key` the current one, compiling it on a miss.
    pub fn select_or_compile(
        &mut self,
        key: GraphKey,
        compile: impl FnOnce(&GraphKey) -> Result<Executable>,
    ) -> Result<Ticket> {
        if let Some(ticket) = self.promote(|entry| entry.key == key) {
            return Ok(ticket);
        }
        let (ticket, executable) = (Ticket(self.misses), compile(&key)?);
        self.entries.push(Box::new(Entry { ticket, key, executable }));
        self.misses += 1;
        self.evict();
        Ok(ticket)
    }

    /// The executable that was selected last.
    pub fn current(&mut self) -> &mut Executable {
        &mut self.entries.last_mut().expect("a plan is selected").executable
    }

    fn promote(&mut self, wanted: impl Fn(&Entry) -> bool) -> Option<Ticket> {
        let index = self.entries.iter().rposition(|entry| wanted(entry))?;
        let ticket = self.entries[index].ticket;
        self.entries[index..].rotate_left(1);
        self.hits += 1;
        Some(ticket)
    }

    fn evict(&mut self) {
        let bytes = self.entries.iter().rev().map(|entry| plan_bytes(entry.key.nodes()));
        self.keep(self.capacity.unwrap_or_else(|| plans_to_keep(bytes)));
    }

    /// Drops all but the `count` entries that were used last.
    pub fn keep(&mut self, count: usize) {
        let excess = self.len().saturating_sub(count);
        self.entries.drain(..excess);
    }
}
