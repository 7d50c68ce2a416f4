//! Turning an encoder's matrices into 8 bits without changing its answers.
//!
//! A product rounds its weights and its input in blocks that share a scale, so one large channel
//! costs its neighbours most of their bits. Trained encoders have such channels, above all in the
//! tokens that mark a text's ends, which are most of a short text. A few texts in float show them:
//!
//! - Each input is divided by a scale for each channel, and the weights are multiplied by it, so
//!   that the two share the burden. This is SmoothQuant (Xiao and others, 2023).
//! - An FFN with *massive activations* (Sun and others, 2024) decides which tokens become attention
//!   sinks, and a small error can tip that. It stays in 16 bits, as may the layers before it.

use std::cell::RefCell;

use super::encoders::{Batch, Encoder};
use super::loader::{Loaded, cast, transform_in};
use super::scope::{Role, Scope, Weights};
use crate::nn::Graph;
use crate::text::Encoding;
use crate::{Array, DType, Result, Session, Tensor, Workspace};

/// The large channels are the same in any language, so these need only have the marks, some
/// punctuation and some words.
pub(super) const TEXTS: [&str; 4] =
    ["", "a.", "Why not?", "Thank you, it was in 1999 (or so) that we saw the old town."];

/// An activation of so many times the usual is massive. MiniLM's reach 100, and MPNet's 500.
const MASSIVE: f32 = 300.0;
/// From here the choice of sinks hangs on any earlier error. ModernBERT's reach 15,000.
const UNSTABLE: f32 = 2000.0;
/// A column of weights counts as no less than this share of the usual, which bounds its scale.
const LEAST_WEIGHT: f32 = 1.0 / 16.0;

/// Notes the input of each linear layer, with the weights that it meets.
struct Observer<'a> {
    weights: &'a Loaded,
    inputs: RefCell<Vec<(Tensor, Vec<String>)>>,
}

impl Weights for Observer<'_> {
    fn tensor(&self, s: &mut Session, name: &str, shape: &[usize], role: Role) -> Result<Tensor> {
        self.weights.tensor(s, name, shape, role)
    }

    fn input(&self, _: &mut Session, name: &str, x: Tensor) -> Result<Tensor> {
        let mut inputs = self.inputs.borrow_mut();
        match inputs.last_mut() {
            Some((last, names)) if *last == x => names.push(name.into()),
            _ => inputs.push((x, vec![name.into()])),
        }
        Ok(x)
    }
}

/// What some layers were given.
struct Input {
    /// The names of their weights.
    names: Vec<String>,
    /// The root mean square of each channel.
    channels: Vec<f32>,
    /// The same of the weights' column for each channel.
    columns: Vec<f32>,
    /// The greatest value, over the root mean square of the median token.
    peak: f32,
}

impl Input {
    fn is_massive(&self) -> bool {
        self.peak > MASSIVE
    }
}

/// Quantizes the matrices of a float model's layers to Q8_0, by what they make of the tokenized [`TEXTS`].
pub(super) fn quantize(encoder: &Encoder, weights: &mut Loaded, texts: &[Encoding]) -> Result<()> {
    let workspace = Workspace::new();
    let inputs = observe(encoder, weights, texts, &workspace)?;
    let first_rounded = first_rounded(&inputs);
    for (at, input) in inputs.iter().enumerate() {
        // An FFN's peak is in its second input.
        let is_delicate = at < first_rounded || inputs[at..].iter().take(2).any(Input::is_massive);
        if !input.channels.len().is_multiple_of(DType::Q8_0.block_len()) {
            continue;
        } else if is_delicate {
            for name in &input.names {
                weights.change(name, |weight| match weight.dtype() {
                    DType::F32 => cast(weight, DType::F16),
                    _ => Ok(weight),
                })?;
            }
        } else {
            smooth(input, weights, &workspace)?;
        }
    }
    Ok(())
}

/// The layers that lead up to the first massive activations can tip them, so they keep 16 bits.
/// Late ones have too few layers after them to matter, unless they are unstable.
fn first_rounded(inputs: &[Input]) -> usize {
    let early = inputs[..inputs.len() * 2 / 3].iter().position(Input::is_massive);
    inputs.iter().rposition(|input| input.peak > UNSTABLE).or(early).unwrap_or(0)
}

fn observe(
    encoder: &Encoder,
    weights: &Loaded,
    texts: &[Encoding],
    workspace: &Workspace,
) -> Result<Vec<Input>> {
    let mut session = Session::new()?;
    let (graph, observer) =
        (Graph::new(&mut session), Observer { weights, inputs: RefCell::default() });
    let batch = Batch::packed(&graph);
    encoder.hidden(&Scope::new(&observer, None), &batch)?.tensor()?;
    let (inputs, names): (Vec<_>, Vec<_>) = observer.inputs.into_inner().into_iter().unzip();
    let mut measures = Vec::new();
    for (&x, names) in inputs.iter().zip(&names) {
        let squares = graph.lift(x).square();
        // Since these read the weights too, the products do not pack them for nothing.
        let columns = names.iter().map(|name| {
            let weight = squares.apply(|s, _| weights.tensor(s, name, &[], Role::Matrix));
            weight.square().mean(&[0], false)
        });
        measures.extend(columns.reduce(|all, own| all + own));
        measures.extend([0, 1].map(|axis| squares.mean(&[axis], false)));
        measures.push(squares.max(&[0, 1], false));
    }
    let function = graph.function(&batch.inputs(), &Vec::from_iter(&measures))?;
    let squares = session.call(&function, &Batch::pack(texts, false)?, workspace)?;
    let each = names.into_iter().zip(squares.as_chunks().0);
    each.map(|(names, [columns, channels, tokens, greatest])| {
        let peak = roots(greatest)?[0] / median(&roots(tokens)?);
        Ok(Input { names, channels: roots(channels)?, columns: roots(columns)?, peak })
    })
    .collect()
}

/// Layers with the same input get the same scales, so that it is divided once.
fn smooth(input: &Input, weights: &mut Loaded, workspace: &Workspace) -> Result<()> {
    let Input { names, channels, columns, .. } = input;
    let (usual_input, usual_weight) = (median(channels), median(columns));
    let scale = |at: usize| {
        // A channel that these texts leave quiet may be loud in others.
        let loudness = (channels[at] / usual_input).max(1.0);
        let scale = (loudness / (columns[at] / usual_weight).max(LEAST_WEIGHT)).sqrt();
        if scale.is_normal() { scale } else { 1.0 }
    };
    let scales = Array::from_fn(&[columns.len()], scale)?;
    let inverses = Array::from_fn(&[columns.len()], |at| scale(at).recip())?;
    names.iter().try_for_each(|name| {
        weights.input_scales.insert(name.clone(), inverses.clone());
        weights.change(name, |weight| {
            transform_in(workspace, weight, |w| (w * &scales).cast(DType::Q8_0))
        })
    })
}

fn roots(squares: &Array) -> Result<Vec<f32>> {
    Ok(squares.to_vec::<f32>()?.into_iter().map(f32::sqrt).collect())
}

fn median(values: &[f32]) -> f32 {
    let mut values = values.to_vec();
    values.sort_unstable_by(f32::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(0.0)
}
