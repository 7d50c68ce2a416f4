//! The memory of the KV cache, and the model that runs over it.

use std::ops::Range;
use std::sync::Arc;

use super::llm::Loaded;
use crate::models::decoders::{Kept, Paged, Pass, store};
use crate::nn::Graph;
use crate::{Array, DType, Function, PAGE_LEN, Result, Session, Workspace};

/// Prompts end at any length, so plans need a bound.
const PLANS: usize = 32;
const FIRST_PAGES: usize = 4;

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
    /// Over the arrays as they are: the decoder, and the copying of slots.
    programs: [Option<(Session, Function)>; 2],
    workspace: Workspace,
}

impl Cache {
    pub fn new(model: Arc<Loaded>) -> Self {
        Self {
            model,
            layers: Vec::new(),
            capacity: 0,
            programs: [None, None],
            workspace: Workspace::new(),
        }
    }

    pub fn bytes(&self) -> usize {
        self.layers.iter().flatten().map(Array::nbytes).sum()
    }

    /// Makes room for so many pages. Memory that no page has used costs nothing on the host.
    pub fn reserve(&mut self, pages: usize) -> Result<()> {
        if pages <= self.capacity {
            return Ok(());
        }
        let (model, settings) = (&self.model, &self.model.decoder.settings);
        let pages = pages.max(FIRST_PAGES).next_power_of_two().min(model.budget);
        let shape = [pages * PAGE_LEN, settings.groups, settings.head_size];
        self.programs = [None, None];
        // A layer at a time, so that the old memory and the new are never both whole. If that fails
        // on the way, every layer still has the old capacity or more.
        for layer in 0..settings.layers.len() {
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

    /// Copies the first `count` slots of one page to another.
    pub fn copy(&mut self, from: usize, to: usize, count: usize) -> Result<()> {
        let slots = |page: usize| Array::from_fn(&[count], |slot| (page * PAGE_LEN + slot) as i32);
        let layers = self.layers.clone();
        let trace = |graph: &Graph| {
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
        let (model, layers) = (self.model.clone(), self.layers.clone());
        let trace = |graph: &Graph| {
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
        trace: impl FnOnce(&Graph) -> Result<Function>,
        arguments: &[Array],
    ) -> Result<Vec<Array>> {
        let (session, function) = match &mut self.programs[program] {
            Some(ready) => ready,
            empty => {
                let mut session = Session::open(&self.model.device)?;
                session.set_plan_capacity(PLANS)?;
                let function = trace(&Graph::new(&mut session))?;
                empty.insert((session, function))
            }
        };
        session.call(function, arguments, &self.workspace)
    }
}
