//! Continuous batching (Yu and others, 2022). A step reads a chunk of one prompt, or decodes a
//! token of every reply, and the two kinds alternate.
//!
//! Every CPU kernel gives a row the same bits whatever rows are beside it, so a reply does not depend
//! on the others. A step that is interrupted changes nothing that counts, and the next repeats it.

use std::collections::VecDeque;
use std::sync::Arc;

use super::cache::{Cache, Piece};
use super::llm::Loaded;
use super::pages::{Pages, is_safe};
use super::request::Request;
use crate::text::common_prefix;
use crate::{Array, Error, ErrorKind, Interrupt, PAGE_LEN, Result, catch_panic};

/// The most requests in a step. The others wait.
pub(super) const BATCH: usize = 16;
/// The most tokens of a prompt in a step, which bounds its memory and the wait of the others.
const CHUNK: usize = 256;
/// A GPU needs more, to repay expanding the weights for each chunk.
const DEVICE_CHUNK: usize = 1024;

pub(super) struct Engine {
    pub waiting: VecDeque<Request>,
    pub running: Vec<Request>,
    pub cache: Cache,
    pub steps: u64,
    pages: Pages,
    /// In pages.
    budget: usize,
    chunk: usize,
    has_just_prefilled: bool,
}

impl Engine {
    pub fn new(model: Arc<Loaded>) -> Self {
        Self {
            waiting: VecDeque::new(),
            running: Vec::new(),
            pages: Pages::new(model.budget),
            budget: model.budget,
            chunk: if model.is_on_host { CHUNK } else { DEVICE_CHUNK },
            cache: Cache::new(model),
            steps: 0,
            has_just_prefilled: false,
        }
    }

    /// Drops the requests that have ended. Their texts stay in the cache until it needs the pages.
    pub fn retire(&mut self) {
        self.waiting.retain(|request| !request.has_ended());
        for mut request in self.running.extract_if(.., |request| request.has_ended()) {
            request.tokens.truncate(request.progress.computed);
            self.pages.keep(request.tokens, request.progress.pages);
        }
    }

    /// It fails only if it is interrupted. Any other fault ends the requests that met it.
    pub fn step(&mut self) -> Result<()> {
        let decoding: Vec<_> = (0..self.running.len())
            .filter(|&at| !self.running[at].is_prefilling() && self.grant(at))
            .collect();
        let prompt = self.running.iter().position(Request::is_prefilling);
        let prompt = prompt.filter(|_| decoding.is_empty() || !self.has_just_prefilled);
        let mut chosen = Vec::new();
        for at in prompt.map_or(decoding, |at| vec![at]) {
            match catch_panic(|| self.allocate(at)) {
                Ok(()) => chosen.push(at),
                Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
                Err(error) => fail(&mut self.running[at], error),
            }
        }
        if chosen.is_empty() {
            return Ok(());
        }
        let logits = match catch_panic(|| self.compute(&chosen)) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
            logits => logits,
        };
        (self.steps, self.has_just_prefilled) = (self.steps + 1, prompt.is_some());
        // The interrupt of this thread must not end the requests of others.
        Interrupt::new().watch(|| self.advance(&chosen, logits));
        Ok(())
    }

    /// Starts the requests that have waited longest, while there is room for their prompts.
    pub fn admit(&mut self) {
        // A reply that waits for a page gets it first.
        if !(0..self.running.len()).all(|at| self.grant(at)) {
            return;
        }
        while self.running.len() < BATCH
            && let Some(request) = self.waiting.pop_front()
        {
            self.running.push(request);
            if !self.grant(self.running.len() - 1) {
                return self.waiting.push_front(self.running.pop().expect("it was just pushed"));
            }
        }
    }

    /// Sets pages aside for all the tokens that a request has, unless some request could then
    /// never finish.
    fn grant(&mut self, at: usize) -> bool {
        let (needed, own) = (self.running[at].pages_needed(), self.running[at].progress.granted);
        let held = |(index, other): (usize, &Request)| {
            (if index == at { needed } else { other.progress.granted }, other.claim())
        };
        let is_granted = needed <= own
            || is_safe(self.budget, self.running.iter().enumerate().map(held).collect());
        self.running[at].progress.granted = if is_granted { needed } else { own };
        is_granted
    }

    /// Gives a request the pages for its next piece.
    fn allocate(&mut self, at: usize) -> Result<()> {
        if self.running[at].progress.pages.is_empty() {
            self.reuse_prefix(at)?;
        }
        let needed = next_end(&self.running[at], self.chunk).div_ceil(PAGE_LEN);
        for _ in self.running[at].progress.pages.len()..needed {
            let page = self.new_page()?;
            self.running[at].progress.pages.push(page);
        }
        Ok(())
    }

    /// If there is no memory for the cache to grow, finished texts give up their pages.
    fn new_page(&mut self) -> Result<usize> {
        loop {
            let page = self.pages.allocate();
            let Err(error) = self.cache.reserve(page + 1) else { return Ok(page) };
            self.pages.release(&[page]);
            if error.kind() != ErrorKind::Memory || !self.pages.evict() {
                return Err(error);
            }
        }
    }

    fn compute(&mut self, chosen: &[usize]) -> Result<Array> {
        let pieces = chosen.iter().map(|&at| &self.running[at]).map(|own| Piece {
            tokens: &own.tokens,
            range: own.progress.computed..next_end(own, self.chunk),
            pages: &own.progress.pages,
        });
        self.cache.run(&Vec::from_iter(pieces))
    }

    /// Gives a request the longest start of its prompt that the cache has.
    fn reuse_prefix(&mut self, at: usize) -> Result<()> {
        let prompt = &self.running[at].tokens;
        let prompt = &prompt[..prompt.len().saturating_sub(2)];
        let running = self
            .running
            .iter()
            .map(|other| (&other.tokens[..other.progress.computed], &other.progress.pages[..]));
        let (len, pages): (_, &[usize]) = self
            .pages
            .kept()
            .chain(running)
            .map(|(tokens, pages)| (common_prefix(tokens, prompt), pages))
            .max_by_key(|found| found.0)
            .unwrap_or_default();
        let pages = pages[..len.div_ceil(PAGE_LEN)].to_vec();
        let pages = match self.pages.resume(&prompt[..len]) {
            Some(own) => own,
            None => self.fork(pages, len)?,
        };
        let own = &mut self.running[at].progress;
        (own.pages, own.computed, own.reused) = (pages, len, len);
        Ok(())
    }

    /// Pages for the first `len` tokens of another text. Its whole ones are shared, and the last is
    /// copied.
    fn fork(&mut self, mut pages: Vec<usize>, len: usize) -> Result<Vec<usize>> {
        let partial = pages.pop_if(|_| !len.is_multiple_of(PAGE_LEN));
        self.pages.share(&pages);
        let copied = partial.map_or(Ok(()), |from| {
            // This may evict the text that has the page, but nothing writes to it meanwhile.
            let to = self.new_page()?;
            pages.push(to);
            self.cache.copy(from, to)
        });
        copied.inspect_err(|_| self.pages.release(&pages)).map(|()| pages)
    }

    fn advance(&mut self, chosen: &[usize], logits: Result<Array>) {
        let logits = logits.and_then(|logits| logits.bytes());
        for (row, &at) in chosen.iter().enumerate() {
            let request = &mut self.running[at];
            let outcome = catch_panic(|| {
                let logits: &[f32] = bytemuck::cast_slice(logits.as_ref().map_err(Clone::clone)?);
                let size = logits.len() / chosen.len();
                request.progress.computed = next_end(request, self.chunk);
                if request.is_prefilling() {
                    Ok(())
                } else {
                    request.advance(&logits[row * size..][..size])
                }
            });
            if let Err(error) = outcome {
                fail(request, error);
            }
        }
    }
}

/// Its keys and values may be what is wrong, so no one else gets them.
fn fail(request: &mut Request, error: Error) {
    (request.progress.computed, request.mailbox.open().outcome) = (0, Some(Err(error)));
}

/// Where a request's next piece ends. A prompt's pieces have two tokens or more, since attention
/// takes a lone one for decoding, whose last bits differ.
fn next_end(request: &Request, chunk: usize) -> usize {
    let (end, most) = (request.tokens.len(), request.progress.computed + chunk);
    if end <= most { end } else { most.min(end - 2) }
}
