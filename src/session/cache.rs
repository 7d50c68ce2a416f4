//! The LRU cache of compiled plans.

use crate::backend::executable::Executable;
use crate::error::Result;
use crate::plan::GraphKey;

const DEFAULT_CAPACITY: usize = 32;

pub struct PlanCache {
    /// The most recently used is last. There are few enough for a search to beat a map.
    entries: Vec<Entry>,
    capacity: usize,
    pub hits: u64,
    pub misses: u64,
    next_ticket: u64,
}

/// Finds an entry again without its graph key, for as long as it is not evicted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Ticket(u64);

struct Entry {
    ticket: Ticket,
    key: GraphKey,
    executable: Executable,
}

impl Default for PlanCache {
    fn default() -> Self {
        Self { entries: Vec::new(), capacity: DEFAULT_CAPACITY, hits: 0, misses: 0, next_ticket: 0 }
    }
}

impl PlanCache {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn set_capacity(&mut self, capacity: usize) {
        self.capacity = capacity;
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
        let (ticket, executable) = (Ticket(self.next_ticket), compile(&key)?);
        self.entries.push(Entry { ticket, key, executable });
        self.next_ticket += 1;
        self.misses += 1;
        self.evict();
        Ok(ticket)
    }

    /// The executable that was selected last.
    pub fn current(&mut self) -> &mut Executable {
        &mut self.entries.last_mut().expect("a plan is selected").executable
    }

    fn promote(&mut self, wanted: impl Fn(&Entry) -> bool) -> Option<Ticket> {
        let index = self.entries.iter().rposition(wanted)?;
        let ticket = self.entries[index].ticket;
        self.entries[index..].rotate_left(1);
        self.hits += 1;
        Some(ticket)
    }

    fn evict(&mut self) {
        self.keep(self.capacity);
    }

    /// Drops all but the `count` entries that were used last.
    pub fn keep(&mut self, count: usize) {
        let excess = self.len().saturating_sub(count);
        self.entries.drain(..excess);
    }
}
