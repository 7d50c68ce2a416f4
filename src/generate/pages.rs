//! Who has which pages of the KV cache, and the texts that are kept for their prefixes.

use std::collections::{BTreeSet, VecDeque};

/// So many finished texts stay in the cache, while their pages are not needed.
const KEPT_TEXTS: usize = 16;

pub(super) struct Pages {
    /// For each page that has ever been used, how many texts have it.
    owners: Vec<usize>,
    /// The lowest goes first, so that a text's pages tend to follow each other.
    free: BTreeSet<usize>,
    most: usize,
    /// The tokens and the pages of each, the least recently used first.
    kept: VecDeque<(Vec<u32>, Vec<usize>)>,
}

impl Pages {
    pub fn new(most: usize) -> Self {
        Self { owners: Vec::new(), free: BTreeSet::new(), most, kept: VecDeque::new() }
    }

    /// The pages that have ever been used.
    fn end(&self) -> usize {
        self.owners.len()
    }

    /// The budget sees to it that running requests leave one.
    pub fn allocate(&mut self) -> usize {
        while self.free.is_empty() && self.end() >= self.most && self.evict() {}
        let page = self.free.pop_first().unwrap_or(self.end());
        self.owners.resize(self.end().max(page + 1), 0);
        self.owners[page] = 1;
        page
    }

    pub fn share(&mut self, pages: &[usize]) {
        pages.iter().for_each(|&page| self.owners[page] += 1);
    }

    pub fn release(&mut self, pages: &[usize]) {
        for &page in pages {
            self.owners[page] -= 1;
            self.free.extend((self.owners[page] == 0).then_some(page));
        }
    }

    /// Takes over the pages of a text that has ended. It replaces any text that it continues. A
    /// lone token is not worth a page.
    pub fn keep(&mut self, tokens: Vec<u32>, pages: Vec<usize>) {
        if self
            .kept
            .iter()
            .any(|(other, _)| other.len() > tokens.len() && other.starts_with(&tokens))
            || tokens.len() < 2
        {
            return self.release(&pages);
        }
        let (outdated, others): (VecDeque<_>, _) =
            self.kept.drain(..).partition(|(other, _)| tokens.starts_with(other));
        self.kept = others;
        outdated.iter().for_each(|(_, pages)| self.release(pages));
        self.kept.push_back((tokens, pages));
        if self.kept.len() > KEPT_TEXTS {
            self.evict();
        }
    }

    pub fn kept(&self) -> impl Iterator<Item = (&[u32], &[usize])> {
        self.kept.iter().map(|(tokens, pages)| (&tokens[..], &pages[..]))
    }

    /// Hands over the pages of a kept text, to a request that goes on from its end.
    pub fn resume(&mut self, tokens: &[u32]) -> Option<Vec<usize>> {
        let at = self.kept.iter().position(|(other, _)| other == tokens)?;
        self.kept.remove(at).map(|(_, pages)| pages)
    }

    /// Whether there was a kept text to drop.
    pub fn evict(&mut self) -> bool {
        self.kept.pop_front().map(|(_, pages)| self.release(&pages)).is_some()
    }
}

/// Whether requests that hold and claim these pages can all finish, one after another, within
/// `budget`. It is Dijkstra's banker's algorithm.
pub(super) fn is_safe(budget: usize, mut requests: Vec<(usize, usize)>) -> bool {
    requests.sort_unstable_by_key(|&(held, claim)| claim - held);
    let free = budget.checked_sub(requests.iter().map(|request| request.0).sum());
    let finish =
        |free: usize, (held, claim): (usize, usize)| (claim - held <= free).then_some(free + held);
    free.and_then(|free| requests.into_iter().try_fold(free, finish)).is_some()
}
