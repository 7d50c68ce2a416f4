//! The feed-forward block of a transformer, as a function whose three results are pinned.

mod backward;

use std::sync::Arc;
use std::{fmt, iter};

pub use backward::FfnGradients;

use super::{Function, Session, Stats, Tensor, Workspace};
use crate::backend::memory::{Array, Memory};
use crate::error::{Result, ensure, error};
use crate::tensor::{DType, TensorType};

/// `pre = h w1 + b1`, `hidden = gelu(pre)`, `out = hidden w2 + b2`, with all three kept.
///
/// A model holds one for each layer. It realizes a plan for each shape of `h`, over one packed
/// copy of the weights, and replays that plan when the shape comes again.
#[derive(Debug)]
pub struct Ffn {
    session: Session,
    workspace: Workspace,
    d_model: usize,
    /// The values in both matrices.
    weights: u64,
    forward: Function,
    /// `w1`, `b1`, `w2` and `b2`.
    parameters: [Option<Tensor>; 4],
    /// Counts the replacements of the weights.
    version: u64,
    /// Built by the first backward.
    backward: Option<Function>,
}

const NAMES: [&str; 4] = ["w1", "b1", "w2", "b2"];

/// New values for some of the weights of an [`Ffn`].
#[derive(Debug, Clone, Copy, Default)]
pub struct FfnWeights<'a>([Option<&'a Array>; 4]);

impl<'a> FfnWeights<'a> {
    /// Sets the first matrix.
    pub fn w1(self, value: impl Into<Option<&'a Array>>) -> Self {
        self.with(0, value.into())
    }

    /// Sets the first bias.
    pub fn b1(self, value: impl Into<Option<&'a Array>>) -> Self {
        self.with(1, value.into())
    }

    /// Sets the second matrix.
    pub fn w2(self, value: impl Into<Option<&'a Array>>) -> Self {
        self.with(2, value.into())
    }

    /// Sets the second bias.
    pub fn b2(self, value: impl Into<Option<&'a Array>>) -> Self {
        self.with(3, value.into())
    }

    fn with(mut self, position: usize, value: Option<&'a Array>) -> Self {
        self.0[position] = value;
        self
    }
}

/// The optional parts of an [`Ffn`].
#[derive(Debug, Clone, Copy, Default)]
pub struct FfnOptions<'a> {
    b1: Option<&'a Array>,
    b2: Option<&'a Array>,
    backend: Option<&'a str>,
}

impl<'a> FfnOptions<'a> {
    /// Sets the first bias, `[d_ff]`.
    pub fn b1(self, bias: impl Into<Option<&'a Array>>) -> Self {
        Self { b1: bias.into(), ..self }
    }

    /// Sets the second bias, `[d_model]`.
    pub fn b2(self, bias: impl Into<Option<&'a Array>>) -> Self {
        Self { b2: bias.into(), ..self }
    }

    /// Names a back end in place of the CPU.
    pub fn backend(self, name: &'a str) -> Self {
        Self { backend: Some(name), ..self }
    }
}

/// The results of one [`Ffn::forward`]. A later one does not change them.
#[derive(Clone)]
#[non_exhaustive]
pub struct FfnOutput {
    /// The first product and its bias, `[.., d_ff]`.
    pub pre: Array,
    /// GELU of `pre`.
    pub hidden: Array,
    /// The second product and its bias, `[.., d_model]`.
    pub out: Array,
    /// The input as it was. Unlike an array, it takes no allocation to keep.
    h: Arc<dyn Memory>,
    /// Which block made these, with which of its weights.
    origin: (u64, u64),
    /// Those of `pre` and of `hidden`, to tell them from arrays that were put in their place.
    buffers: [u64; 2],
}

impl fmt::Debug for FfnOutput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FfnOutput").field(&self.pre).field(&self.hidden).field(&self.out).finish()
    }
}

impl Ffn {
    /// A block on the CPU without biases. `w1` is `[d_model, d_ff]` and `w2` is `[d_ff, d_model]`.
    /// The weights are copied.
    pub fn new(w1: &Array, w2: &Array) -> Result<Self> {
        Self::with_options(w1, w2, FfnOptions::default())
    }

    /// Like [`new`](Self::new), with biases or on another back end.
    pub fn with_options(w1: &Array, w2: &Array, options: FfnOptions) -> Result<Self> {
        let (first, second) = (w1.shape(), w2.shape());
        let (d_model, d_ff) = match *first {
            [d_model, d_ff] if *second == [d_ff, d_model] => (d_model, d_ff),
            _ => {
                return Err(error!(
                    Shape,
                    "FFN: w1 {first} and w2 {second} do not fit together; \
                     give w1 as [d_model, d_ff] and w2 as [d_ff, d_model]"
                ));
            }
        };
        let mut s = options.backend.map_or_else(Session::new, Session::open)?;
        let h = s.input(DType::F32, &[0, d_model])?;
        s.set_name(h, "h")?;
        let (pre, first_layer) = affine(&mut s, h, 1, (w1, options.b1), [d_model, d_ff])?;
        let hidden = s.gelu(pre)?;
        let (out, second_layer) = affine(&mut s, hidden, 2, (w2, options.b2), [d_ff, d_model])?;
        for (tensor, name) in [(pre, "pre"), (hidden, "hidden"), (out, "out")] {
            s.set_name(tensor, name)?;
        }
        let forward = s.function(&[h], &[pre, hidden, out])?;
        let ([w1, b1], [w2, b2], weights) =
            (first_layer, second_layer, 2 * first.elements() as u64);
        let (parameters, version, backward) = ([w1, b1, w2, b2], 0, None);
        Ok(Self {
            session: s,
            workspace: Workspace::new(),
            d_model,
            weights,
            forward,
            parameters,
            version,
            backward,
        })
    }

    /// Runs the block on `h [.., d_model]`.
    pub fn forward(&mut self, h: &Array) -> Result<FfnOutput> {
        let (session, shape, d_model) = (&mut self.session, h.shape(), self.d_model);
        ensure!(
            shape.last() == Some(&d_model),
            Shape,
            "FFN: h has shape {shape}, but w1 takes rows of {d_model}; give h as [T, {d_model}]"
        );
        check_float("h", h, &shape)?;
        let (ty, h) = (&h.layout().ty, h.memory_in(session.buffer_type())?);
        let arguments = iter::once(Ok((ty, Arc::clone(&h), 0)));
        let results = session.call_on(&self.forward, arguments, Some(&self.workspace))?;
        let [pre, hidden, out] = <[Array; 3]>::try_from(results).expect("it has three results");
        let buffers = [&pre, &hidden].map(|array| array.buffer.id());
        Ok(FfnOutput { pre, hidden, out, h, origin: (session.id, self.version), buffers })
    }

    /// Copies in new weights, all of them or none. Earlier results are no good for a
    /// [`backward`](Self::backward) afterwards.
    pub fn assign(&mut self, FfnWeights(values): FfnWeights) -> Result<()> {
        let mut checked = Vec::new();
        for ((name, tensor), value) in NAMES.into_iter().zip(self.parameters).zip(values) {
            let Some(value) = value else { continue };
            let missing = || error!(Argument, "FFN: it was made without {name}; make another");
            let tensor = tensor.ok_or_else(missing)?;
            check_float(name, value, &self.session.shape(tensor)?)?;
            checked.push((tensor, value.bytes()?));
        }
        self.version += u64::from(!checked.is_empty());
        checked.iter().try_for_each(|(tensor, bytes)| self.session.set_bytes(*tensor, 0, bytes))
    }

    /// How much a [`forward`](Self::forward) on `h` has to do, as [`Session::work`] counts it.
    pub fn work(&self, h: &Array) -> u64 {
        // Below a few rows the time goes on loading the weights.
        (h.shape().as_matrix().0.max(16) as u64).saturating_mul(self.weights)
    }

    /// The counters of the block's session. Each forward or backward is one hit or one miss.
    pub fn stats(&self) -> Stats {
        let (stats, arena_bytes) = (self.session.stats(), self.workspace.bytes());
        Stats { arena_bytes, bytes: stats.bytes + arena_bytes, ..stats }
    }

    /// The kind of back end, as [`Session::backend_name`] gives it.
    pub fn backend_name(&self) -> &str {
        self.session.backend_name()
    }
}

/// `x w + b`, for the block's layer 1 or 2, and the weights `w` and `b`.
fn affine(
    session: &mut Session,
    x: Tensor,
    layer: u8,
    (w, b): (&Array, Option<&Array>),
    shape: [usize; 2],
) -> Result<(Tensor, [Option<Tensor>; 2])> {
    let w = weight(session, &format!("w{layer}"), w, &shape)?;
    let product = session.matmul(x, w)?;
    let Some(b) = b else { return Ok((product, [Some(w), None])) };
    let b = weight(session, &format!("b{layer}"), b, &shape[1..])?;
    Ok((session.add(product, b)?, [Some(w), Some(b)]))
}

fn weight(session: &mut Session, name: &str, value: &Array, shape: &[usize]) -> Result<Tensor> {
    check_float(name, value, shape)?;
    let tensor = session.weight(DType::F32, shape)?;
    session.set_name(tensor, name)?;
    session.assign(tensor, value)?;
    Ok(tensor)
}

fn check_float(name: &str, value: &Array, shape: &[usize]) -> Result<()> {
    (value.ty().check_is(TensorType::new(DType::F32, shape)?))
        .map_err(|e| e.within(name).within("FFN"))
}
