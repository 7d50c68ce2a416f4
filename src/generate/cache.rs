//! The memory of the KV cache, and the model that runs over it.

use std::ops::Range;
use std::sync::Arc;

use super::llm::Loaded;
use crate::models::decoders::{Kept, Paged, Pass, Settings, store};
use crate::nn::Graph;
use crate::{Array, DType, Function, PAGE_LEN, Result, Session, Workspace};

/// Enough for a chunk and the latest sizes of the batch. Prompts end at any length, so more plans
/// would mostly be ones that never run again, spread over the heaps of the threads that made them.
const PLANS: usize = 8;
/// To grow is to copy every page and to trace again, so the arrays start with room for many.
const FIRST_PAGES: usize = 64;
/// A first array stays below a huge page, all of which its first use would make resident.
const FIRST_BYTES: usize = (2 << 20) - 1;

/// Some tokens of a text, whose keys and values go into its pages.
pub(super) struct Piece<'a> {
    pub tokens: &'a [u32],
    pub range: Range<usize>,
    pub pages: &'a [usize],
}

pub(super) struct Cache {
    model: Arc<Loaded>,
    /// The keys and the values of each layer, as `[slots, groups, head size]`.
    layers: Vec<[Array; 2]>,
    /// The pages that all of them have.
    capacity: usize,
    /// The first so many have been written. The others take no memory on the host.
    used: usize,
    /// Over the arrays as they are: the decoder, and the copying of a page.
    programs: [Option<(Session, Function)>; 2],
    workspace: Workspace,
}

/// The bytes of a page of one layer's keys, or of its values.
pub(super) fn page_bytes(model: &Settings, dtype: DType) -> usize {
    PAGE_LEN * model.groups * model.head_size / dtype.block_len() * dtype.block_bytes()
}

impl Cache {
    pub fn new(model: Arc<Loaded>) -> Self {
        Self {
            model,
            layers: Vec::new(),
            capacity: 0,
            used: 0,
            programs: [None, None],
            workspace: Workspace::new(),
        }
    }

    /// Those of the pages that have been used.
    pub fn bytes(&self) -> usize {
        2 * self.layers.len() * self.used * self.page_bytes()
    }

    /// Those of a page in one array.
    fn page_bytes(&self) -> usize {
        page_bytes(&self.model.decoder.settings, self.model.cache_dtype)
    }

    /// Makes room for so many pages.
    pub fn reserve(&mut self, pages: usize) -> Result<()> {
        if pages <= self.capacity {
            return Ok(());
        }
        let (model, settings) = (&self.model, &self.model.decoder.settings);
        let first = FIRST_PAGES.min(FIRST_BYTES / self.page_bytes());
        let pages = pages.max(first).max(2 * self.capacity).min(model.budget);
        let shape = [pages * PAGE_LEN, settings.groups, settings.head_size];
        self.programs = [None, None];
        // A layer at a time, so that the old memory and the new are never both whole. If that fails
        // on the way, every layer still has the old capacity or more.
        for layer in 0..settings.layers.len() {
            if self.layers.get(layer).is_some_and(|[keys, _]| keys.shape()[0] >= shape[0]) {
                continue;
            }
            let larger = [
                Array::zeros(model.cache_dtype, &shape)?,
                Array::zeros(model.cache_dtype, &shape)?,
            ];
            let Some(old) = self.layers.get_mut(layer) else {
                self.layers.push(larger);
                continue;
            };
            let mut session = Session::open(&model.device)?;
            let graph = Graph::new(&mut session);
            let used =
                |array: &Array| graph.lift(array).slice(0, ..(self.capacity * PAGE_LEN) as isize);
            larger
                .iter()
                .zip(&*old)
                .try_for_each(|(to, from)| used(to).copy_into(used(from)).tensor().map(drop))?;
            let function = graph.function(&[], &[])?;
            session.call(&function, &[], &self.workspace)?;
            *old = larger;
        }
        self.capacity = pages;
        Ok(())
    }

    /// Copies one page to another. Attention never reads the slots past the end of a text.
    pub fn copy(&mut self, from: usize, to: usize) -> Result<()> {
        self.used = self.used.max(to + 1);
        let slots =
            |page: usize| Array::from_fn(&[PAGE_LEN], |slot| (page * PAGE_LEN + slot) as i32);
        let trace = |graph: &Graph, _: &Loaded, layers: &[[Array; 2]]| {
            let [from, to] = [(); 2].map(|()| graph.input(DType::I32, &[1]));
            for array in layers.iter().flatten().map(|array| graph.lift(array)) {
                store(&array, &to, array.get_rows(&from)).tensor()?;
            }
            graph.function(&[&from, &to], &[])
        };
        self.call(1, trace, &[slots(from)?, slots(to)?]).map(drop)
    }

    /// The logits after each of the pieces, which are all as long.
    pub fn run(&mut self, pieces: &[Piece]) -> Result<Array> {
        for Piece { range, pages, .. } in pieces {
            // A new page is written whole, so that memory follows the number of pages, and does not
            // creep up as longer texts come to have them.
            let last = pages[(range.end - 1) / PAGE_LEN];
            if last >= self.used && range.end % PAGE_LEN > 0 {
                self.copy(0, last)?;
            }
            self.used = pages.iter().fold(self.used, |used, page| used.max(page + 1));
        }
        let (count, len, capacity) = (pieces.len(), pieces[0].range.len(), self.capacity);
        let each = |value: &dyn Fn(&Piece, usize) -> usize| {
            Array::from_fn(&[count, len], |at| {
                value(&pieces[at / len], pieces[at / len].range.start + at % len) as i32
            })
        };
        let arguments = [
            each(&|piece, position| piece.tokens[position] as usize)?,
            each(&|_, position| position)?,
            each(&|piece, position| {
                piece.pages[position / PAGE_LEN] * PAGE_LEN + position % PAGE_LEN
            })?,
            Array::from_fn(&[count, capacity], |at| {
                pieces[at / capacity].pages.get(at % capacity).map_or(0, |&page| page as i32)
            })?,
            Array::from_fn(&[count], |at| pieces[at].range.end as i32)?,
        ];
        let trace = |graph: &Graph, model: &Loaded, layers: &[[Array; 2]]| {
            let inputs =
                arguments.each_ref().map(|argument| graph.input(DType::I32, &argument.shape()));
            let [ids, positions, slots, pages, lengths] = inputs.clone();
            let layers =
                layers.iter().map(|pair| pair.each_ref().map(|own| graph.lift(own))).collect();
            let pass = Pass {
                ids,
                positions,
                kept: Kept::Last,
                cache: Some(Paged { layers, slots, pages, lengths }),
            };
            graph.function(
                &inputs.each_ref(),
                &[&model.decoder.logits(&pass, model.adapter.as_ref())],
            )
        };
        Ok(self.call(0, trace, &arguments)?.remove(0))
    }

    fn call(
        &mut self,
        program: usize,
        trace: impl FnOnce(&Graph, &Loaded, &[[Array; 2]]) -> Result<Function>,
        arguments: &[Array],
    ) -> Result<Vec<Array>> {
        let (session, function) = match &mut self.programs[program] {
            Some(ready) => ready,
            empty => {
                let mut session = Session::open(&self.model.device)?;
                session.set_plan_capacity(PLANS)?;
                let function = trace(&Graph::new(&mut session), &self.model, &self.layers)?;
                empty.insert((session, function))
            }
        };
        session.call(function, arguments, &self.workspace)
    }
}
