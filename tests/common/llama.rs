//! A small Llama with seeded weights, with or without a KV cache.

use tannin::nn::{Graph, Var};
use tannin::{
    AdamW, AttentionOptions, CrossEntropyOptions, DType, Optimizer, PlanId, Random, Result,
    RopeOptions, Session, Tensor,
};

use super::{floats, random, read};

pub const VOCABULARY: usize = 61;
const HEADS: usize = 4;
const GROUPS: usize = 2;
const HEAD_SIZE: usize = 12;
const D_MODEL: usize = HEADS * HEAD_SIZE;
const D_FF: usize = 83;
const LAYERS: usize = 2;
pub const TOKENS: usize = 200;
/// The rows of a cache, of which the last are never used.
const CAPACITY: usize = 256;
const EPS: f32 = 1e-5;

pub fn weight(s: &mut Session, shape: &[usize], seed: u64) -> Result<Tensor> {
    let tensor = s.weight(DType::F32, shape)?;
    s.assign(tensor, &random(shape, seed)).map(|()| tensor)
}

fn gains(s: &mut Session, seed: u64) -> Result<Tensor> {
    let tensor = s.weight(DType::F32, &[D_MODEL])?;
    let values: Vec<_> = floats(&random(&[D_MODEL], seed)).iter().map(|x| 1.0 + x).collect();
    s.upload(tensor, &values).map(|()| tensor)
}

struct Layer {
    norms: [Tensor; 2],
    /// Queries, keys, values and output.
    attention: [Tensor; 4],
    /// Gate, up and down.
    ffn: [Tensor; 3],
    /// Keys and values, each `[CAPACITY, GROUPS, HEAD_SIZE]`.
    cache: Option<[Tensor; 2]>,
}

impl Layer {
    fn new(s: &mut Session, seed: u64, cache: Option<DType>) -> Result<Self> {
        let mut seeds = seed..;
        let mut matrix = |shape: [usize; 2]| weight(s, &shape, seeds.next().unwrap()).unwrap();
        let (square, grouped) = ([D_MODEL; 2], [GROUPS * HEAD_SIZE, D_MODEL]);
        let attention = [square, grouped, grouped, square].map(&mut matrix);
        let ffn = [[D_FF, D_MODEL], [D_FF, D_MODEL], [D_MODEL, D_FF]].map(matrix);
        let norms = [gains(s, seed + 10)?, gains(s, seed + 11)?];
        let cache = cache.map(|dtype| [(); 2].map(|()| cache_of_nans(s, dtype).unwrap()));
        Ok(Self { norms, attention, ffn, cache })
    }

    fn forward<'g>(&self, x: &Var<'g>, positions: Tensor, length: &Var) -> Var<'g> {
        let [gate, up, down] = self.ffn;
        let h = x + self.attend(&x.rms_norm(self.norms[0], EPS), positions, length);
        let n = h.rms_norm(self.norms[1], EPS);
        &h + (n.linear(gate).silu() * n.linear(up)).linear(down)
    }

    fn attend<'g>(&self, x: &Var<'g>, positions: Tensor, length: &Var) -> Var<'g> {
        let [wq, wk, wv, wo] = self.attention;
        let [q, k, mut v] =
            [wq, wk, wv].map(|w| x.linear(w).unflatten(-1, &[-1, HEAD_SIZE as isize]));
        let column = x.lift(positions).reshape(&[-1, 1]);
        let [q, mut k] = [q, k].map(|x| x.rope(&column, RopeOptions::default()));

        let mut options = AttentionOptions::default().causal(true);
        if let Some([keys, values]) = self.cache {
            (k, v) = (x.lift(keys).set_rows(positions, k), x.lift(values).set_rows(positions, v));
            options = options.length(length);
        }
        let [q, k, v] = [q, k, v].map(|x| x.transpose(0, 1));
        q.attention(k, v, options).transpose(0, 1).flatten(1, 2).linear(wo)
    }
}

fn cache_of_nans(s: &mut Session, dtype: DType) -> Result<Tensor> {
    let cache = s.weight(dtype, &[CAPACITY, GROUPS, HEAD_SIZE])?;
    // With every bit set, a float of any type is NaN.
    let bytes = vec![0xff; s.value(cache)?.nbytes()];
    s.set_bytes(cache, 0, &bytes).map(|()| cache)
}

struct Inputs {
    tokens: Tensor,
    positions: Tensor,
    length: Tensor,
}

/// A plan from a fixed number of tokens to their logits.
pub struct Pass {
    inputs: Inputs,
    logits: Tensor,
    pub plan: PlanId,
}

pub struct Llama {
    pub session: Session,
    /// It also makes the logits.
    embedding: Tensor,
    layers: Vec<Layer>,
    norm: Tensor,
}

impl Llama {
    pub fn new(backend: &str, cache: Option<DType>) -> Result<Self> {
        let mut session = Session::open(backend)?;
        let s = &mut session;
        let (embedding, norm) = (weight(s, &[VOCABULARY, D_MODEL], 0)?, gains(s, 1)?);
        let layers = (1..=LAYERS as u64).map(|layer| Layer::new(s, 100 * layer, cache));
        let layers = layers.collect::<Result<_>>()?;
        Ok(Self { session, embedding, layers, norm })
    }

    pub fn pass(&mut self, count: usize) -> Result<Pass> {
        let s = &mut self.session;
        let (tokens, positions) = (s.input(DType::I32, &[count])?, s.input(DType::I32, &[count])?);
        let inputs = Inputs { tokens, positions, length: s.input(DType::I32, &[])? };
        let graph = Graph::new(s);
        let (embedded, length) =
            (graph.lift(self.embedding).get_rows(tokens), graph.lift(inputs.length));
        let x = self.layers.iter().fold(embedded, |x, layer| layer.forward(&x, positions, &length));
        let logits = x.rms_norm(self.norm, EPS).linear(self.embedding).tensor()?;
        Ok(Pass { inputs, logits, plan: s.plan(&[logits])? })
    }

    /// The logits of `tokens`, the first of which stands at position `first`.
    pub fn run(&mut self, pass: &Pass, tokens: &[i32], first: usize) -> Result<Vec<f32>> {
        let (s, end) = (&mut self.session, (first + tokens.len()) as i32);
        s.upload(pass.inputs.tokens, tokens)?;
        s.upload(pass.inputs.positions, &Vec::from_iter(first as i32..end))?;
        s.upload(pass.inputs.length, &[end])?;
        s.run(pass.plan).map(|()| read(s, pass.logits))
    }

    /// A plan that takes a step of AdamW on the first `count` tokens of the text, and its loss.
    pub fn training(&mut self, count: usize) -> Result<(Pass, Tensor)> {
        let (pass, s) = (self.pass(count)?, &mut self.session);
        let labels = s.input(DType::I32, &[count])?;
        s.upload(labels, &text()[1..=count])?;
        let loss = s.cross_entropy(pass.logits, labels, CrossEntropyOptions::default())?;
        s.set_output(loss)?;
        let own = |layer: &Layer| [&layer.norms[..], &layer.attention, &layer.ffn].concat();
        let weights: Vec<_> =
            self.layers.iter().flat_map(own).chain([self.embedding, self.norm]).collect();
        let shapes = weights.iter().map(|&weight| s.shape(weight)).collect::<Result<Vec<_>>>()?;
        let optimizer = Optimizer::new(AdamW::default(), 3e-3, &shapes)?.with_max_norm(1.0)?;
        let step = optimizer.minimize(s, loss, &weights)?;
        Ok((Pass { plan: s.plan(&[step])?, ..pass }, loss))
    }

    /// The logits of the first `count` tokens of the text, in one pass.
    pub fn prompt(&mut self, count: usize) -> Result<Vec<f32>> {
        self.pass(count).and_then(|pass| self.run(&pass, &text()[..count], 0))
    }

    /// The logits of the text from position `first` on, a token at a time.
    pub fn decode(&mut self, first: usize) -> Result<Vec<f32>> {
        let (pass, text) = (self.pass(1)?, text());
        let rows = (first..TOKENS).map(|at| self.run(&pass, &text[at..=at], at));
        Ok(rows.collect::<Result<Vec<_>>>()?.concat())
    }
}

pub fn text() -> Vec<i32> {
    let mut random = Random::new(7);
    (0..TOKENS).map(|_| (random.uniform() * VOCABULARY as f32) as i32).collect()
}
