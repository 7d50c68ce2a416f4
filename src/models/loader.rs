//! Reading weights from their files, as a trace asks for them.

use std::cell::RefCell;
use std::collections::HashMap;

use super::LoadOptions;
use super::pretrained::Tensors;
use super::scope::{Role, Weights, joined_name};
use crate::nn::{Graph, Var};
use crate::{Array, DType, Error, ErrorKind, Random, Result, Session, Tensor, Workspace};

/// Weights that have been loaded, in the order in which the model uses them.
#[derive(Debug, Clone, Default)]
pub(crate) struct Loaded {
    pub all: Vec<(String, Array)>,
    /// For a matrix whose columns have been scaled, the factors of its input that undo that.
    pub input_scales: HashMap<String, Array>,
    indices: HashMap<String, usize>,
    /// Weights that stand for several of `all`, which then have only their shapes and types.
    joined: HashMap<String, Array>,
}

impl Loaded {
    pub fn get(&self, name: &str) -> Option<&Array> {
        self.indices.get(name).map(|&index| &self.all[index].1).or_else(|| self.joined.get(name))
    }

    pub fn insert(&mut self, name: &str, array: Array) {
        self.indices.insert(name.into(), self.all.len());
        self.all.push((name.into(), array));
    }

    /// Replaces a weight with what `change` makes of it.
    pub fn change(
        &mut self,
        name: &str,
        change: impl FnOnce(Array) -> Result<Array>,
    ) -> Result<()> {
        let weight = &mut self.all[self.indices[name]].1;
        change(weight.clone()).map(|changed| *weight = changed)
    }

    /// Joins some `layers` within `scope` for [`Scope::linears`](super::scope::Scope::linears), if
    /// their matrices are of one type. One product has less to start and to wait for than several.
    fn merge(&mut self, scope: &str, layers: &[(&str, usize)]) -> Result<bool> {
        let mut groups = Vec::new();
        for kind in ["weight", "bias"] {
            let index = |(layer, _): &(&str, usize)| {
                self.indices.get(&format!("{scope}.{layer}.{kind}")).copied()
            };
            let indices = layers.iter().map(index).collect::<Option<Vec<_>>>();
            groups.extend(indices.map(|indices| (kind, indices)));
        }
        let dtype = |index: usize| self.all[index].1.dtype();
        if groups
            .iter()
            .any(|(_, indices)| indices.iter().any(|&at| dtype(at) != dtype(indices[0])))
        {
            return Ok(false);
        }
        for (kind, indices) in groups {
            let first = &self.all[indices[0]].1;
            let mut shape = first.shape().to_vec();
            shape[0] = indices.iter().map(|&index| self.all[index].1.shape()[0]).sum();
            let (whole, mut offset) = (Array::zeros(first.dtype(), &shape)?, 0);
            for index in indices {
                let part = &mut self.all[index].1;
                whole.set_bytes(offset, &part.bytes()?)?;
                (offset, *part) = (offset + part.nbytes(), part.freed_like()?);
            }
            self.joined.insert(format!("{scope}.{}.{kind}", joined_name(layers)), whole);
        }
        Ok(true)
    }

    /// The same weights, for a model that will not change them.
    pub fn constant(mut self) -> Result<Self> {
        let parts = self.all.iter_mut().map(|(_, array)| array).filter(|own| !own.is_freed());
        for array in parts.chain(self.joined.values_mut()).chain(self.input_scales.values_mut()) {
            *array = array.constant()?;
        }
        Ok(self)
    }

    pub fn bytes(&self) -> usize {
        self.all.iter().map(|(_, array)| array.nbytes()).sum()
    }
}

impl Weights for Loaded {
    fn tensor(&self, s: &mut Session, name: &str, _: &[usize], _: Role) -> Result<Tensor> {
        s.bind(self.get(name).expect("every trace asks for the same weights"), false)
    }

    fn input(&self, s: &mut Session, name: &str, x: Tensor) -> Result<Tensor> {
        let Some(scales) = self.input_scales.get(name) else { return Ok(x) };
        s.bind(scales, false).and_then(|scales| s.mul(x, scales))
    }

    fn join(&self, scope: &str, layers: &[(&str, usize)], _: usize, _: bool) -> Result<bool> {
        Ok(self.joined.contains_key(&format!("{scope}.{}.weight", joined_name(layers))))
    }
}

/// Takes the weight with a name and a shape from a model's tensors.
type Read<'a> = dyn Fn(&mut Tensors, &str, &[usize]) -> Result<Array> + 'a;

/// How the weights of a model come from its files.
pub(crate) struct Loader<'a> {
    /// What a weight's name may begin with in the model, and does not among the tensors.
    prefix: &'a str,
    /// Whether a weight with this stored name is of a head, which is small and stays in float.
    is_head: &'a dyn Fn(&str) -> bool,
    read: &'a Read<'a>,
    quantize: Option<DType>,
    trainable: bool,
    state: RefCell<State>,
}

struct State {
    tensors: Tensors,
    loaded: Loaded,
    /// Present if a head's weights may be new: where their values come from, and their deviation.
    fresh: Option<(Random, f32)>,
    /// The multiply-adds for one token.
    work: u64,
}

impl<'a> Loader<'a> {
    pub fn new(tensors: Tensors, options: &LoadOptions) -> Result<Self> {
        if let Some(dtype) =
            options.quantize.filter(|dtype| !matches!(dtype, DType::Q8_0 | DType::Q4_0))
        {
            let message =
                format!("cannot quantize to {dtype}; use q8_0 or q4_0, or load a GGUF file");
            return Err(Error::new(ErrorKind::Argument, message));
        }
        let state =
            RefCell::new(State { tensors, loaded: Loaded::default(), fresh: None, work: 0 });
        let quantize = options.quantize;
        Ok(Self {
            prefix: "",
            is_head: &|_| false,
            read: &Tensors::take,
            quantize,
            trainable: false,
            state,
        })
    }

    pub fn naming(self, prefix: &'a str, is_head: &'a dyn Fn(&str) -> bool) -> Self {
        Self { prefix, is_head, ..self }
    }

    /// For weights that are stored in another form than the model uses.
    pub fn reading(self, read: &'a Read<'a>) -> Self {
        Self { read, ..self }
    }

    /// Widens 16-bit weights, in which small updates would be lost.
    pub fn trainable(self, trainable: bool) -> Self {
        Self { trainable, ..self }
    }

    /// Lets the weights that a head lacks be new, with normal matrices.
    pub fn fresh(mut self, seed: Option<u64>, deviation: f32) -> Self {
        self.state.get_mut().fresh = seed.map(|seed| (Random::new(seed), deviation));
        self
    }

    /// The weights and the multiply-adds for one token. Only `spare` tensors may be left over.
    pub fn finish(self, spare: impl Fn(&str) -> bool) -> Result<(Loaded, u64)> {
        let State { mut tensors, loaded, work, .. } = self.state.into_inner();
        tensors.discard(spare);
        tensors.check_all_taken().map(|()| (loaded, work))
    }

    /// Reads a weight, unless it has been read.
    fn fetch(&self, state: &mut State, name: &str, shape: &[usize], role: Role) -> Result<()> {
        if state.loaded.get(name).is_none() {
            let array = self.load(state, name, shape, role)?;
            state.loaded.insert(name, array);
        }
        Ok(())
    }

    fn load(&self, state: &mut State, name: &str, shape: &[usize], role: Role) -> Result<Array> {
        let name = name.strip_prefix(self.prefix).unwrap_or(name);
        let is_head = (self.is_head)(name);
        if let Some((random, deviation)) = &mut state.fresh
            && is_head
            && state.tensors.info(name).is_none()
        {
            return Array::from_fn(shape, |_| match role {
                Role::Scale => 1.0,
                Role::Bias => 0.0,
                Role::Matrix | Role::Table => random.normal() * *deviation,
            });
        }
        let array = (self.read)(&mut state.tensors, name, shape)?;
        let fits = |dtype: &DType| {
            role == Role::Matrix
                && !is_head
                && shape[shape.len() - 1].is_multiple_of(dtype.block_len())
        };
        match self.quantize.filter(fits) {
            _ if array.dtype().is_quantized() => Ok(array),
            Some(dtype) => cast(array, dtype),
            None if self.trainable || shape.len() == 1 => cast(array, DType::F32),
            None => Ok(array),
        }
    }
}

impl Weights for Loader<'_> {
    fn tensor(&self, s: &mut Session, name: &str, shape: &[usize], role: Role) -> Result<Tensor> {
        let state = &mut *self.state.borrow_mut();
        self.fetch(state, name, shape, role)?;
        if role == Role::Matrix {
            state.work += shape.iter().product::<usize>() as u64;
        }
        state.loaded.tensor(s, name, shape, role)
    }

    /// At once, so that the next layer's parts reuse the memory of these, and leave no holes.
    fn join(
        &self,
        scope: &str,
        layers: &[(&str, usize)],
        inputs: usize,
        bias: bool,
    ) -> Result<bool> {
        let state = &mut *self.state.borrow_mut();
        for &(layer, outputs) in layers {
            self.fetch(
                state,
                &format!("{scope}.{layer}.weight"),
                &[outputs, inputs],
                Role::Matrix,
            )?;
            if bias {
                self.fetch(state, &format!("{scope}.{layer}.bias"), &[outputs], Role::Bias)?;
            }
        }
        state.loaded.merge(scope, layers)
    }
}

pub(crate) fn cast(array: Array, dtype: DType) -> Result<Array> {
    if array.dtype() == dtype {
        return Ok(array);
    }
    transform(array, |x| x.cast(dtype))
}

/// What `op` makes of `array`, on the CPU.
pub(crate) fn transform(
    array: Array,
    op: impl for<'g> FnOnce(&Var<'g>) -> Var<'g>,
) -> Result<Array> {
    transform_in(&Workspace::new(), array, op)
}

/// The same, in memory that one call leaves to the next.
pub(crate) fn transform_in(
    workspace: &Workspace,
    array: Array,
    op: impl for<'g> FnOnce(&Var<'g>) -> Var<'g>,
) -> Result<Array> {
    let mut session = Session::new()?;
    let graph = Graph::new(&mut session);
    let x = graph.input(array.dtype(), &array.shape());
    let function = graph.function(&[&x], &[&op(&x)])?;
    Ok(session.call(&function, &[array], workspace)?.remove(0))
}
