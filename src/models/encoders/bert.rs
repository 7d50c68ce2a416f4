//! BERT (Devlin and others, 2018), whose layers DistilBERT, RoBERTa and MPNet share.

use super::{Batch, Encoder, Family, Head};
use crate::models::activation::{self, Activation};
use crate::models::scope::{Scope, split_heads, width};
use crate::nn::Var;
use crate::text::config::Config;
use crate::{AttentionOptions, Result};

pub(super) const BERT: Family = Family {
    model_type: "bert",
    class: "Bert",
    prefix: "bert",
    width: "hidden_size",
    unused_positions: |_| Ok(0),
    hidden: |config, w, batch| hidden(config, w, batch, &batch.positions),
    logits,
};

/// What a family calls the parts of a layer.
pub(super) struct Names {
    pub layers: &'static str,
    pub qkv: [&'static str; 3],
    /// The projection after attention, and its norm.
    pub attended: [&'static str; 2],
    pub up: &'static str,
    /// The projection after the activation, and its norm.
    pub down: [&'static str; 2],
}

pub(super) const NAMES: Names = Names {
    layers: "encoder.layer",
    qkv: ["attention.self.query", "attention.self.key", "attention.self.value"],
    attended: ["attention.output.dense", "attention.output.LayerNorm"],
    up: "intermediate.dense",
    down: ["output.dense", "output.LayerNorm"],
};

/// Layers that normalize after each residual sum.
pub(super) struct Stack {
    pub names: Names,
    pub width: usize,
    pub layers: usize,
    pub heads: usize,
    pub inner: usize,
    pub activation: Activation,
    pub eps: f32,
    pub dropout: f32,
}

impl Stack {
    pub fn new(config: &Config, names: Names) -> Result<Self> {
        config.expect("position_embedding_type", "absolute")?;
        Ok(Self {
            names,
            width: config.get("hidden_size")?,
            layers: config.layers("num_hidden_layers")?,
            heads: config.get("num_attention_heads")?,
            inner: config.get("intermediate_size")?,
            activation: activation::of_transformers(config, "hidden_act", "gelu")?,
            eps: config.or("layer_norm_eps", 1e-12)?,
            dropout: config.or("hidden_dropout_prob", 0.1)?,
        })
    }

    /// The sum of the embeddings of the tokens and of their `positions`.
    pub fn embed<'g>(
        &self,
        config: &Config,
        w: &Scope,
        batch: &Batch<'g>,
        positions: &Var<'g>,
    ) -> Result<Var<'g>> {
        let [words, longest] = [config.get("vocab_size")?, config.get("max_position_embeddings")?];
        Ok(w.at("embeddings.word_embeddings").embedding(&batch.ids, [words, self.width])
            + w.at("embeddings.position_embeddings").embedding(positions, [longest, self.width]))
    }

    /// From embeddings to hidden states. Any `bias` is added to attention's scores.
    pub fn forward<'g>(
        &self,
        w: &Scope,
        batch: &Batch<'g>,
        embeddings: &Var<'g>,
        bias: Option<&Var<'g>>,
    ) -> Var<'g> {
        let x = w.dropout(
            w.at("embeddings.LayerNorm").layer_norm(embeddings, self.eps, true),
            self.dropout,
        );
        (0..self.layers).fold(x, |x, layer| {
            let w = w.at(self.names.layers).at(layer);
            let residual = |x: &Var<'g>, y: &Var<'g>, [dense, norm]: [&str; 2]| {
                let y = w.dropout(w.at(dense).linear(y, self.width, true), self.dropout);
                w.at(norm).layer_norm(&(y + x), self.eps, true)
            };
            let qkv = self
                .names
                .qkv
                .map(|name| split_heads(&w.at(name).linear(&x, self.width, true), self.heads));
            let attended = batch.attend(qkv, AttentionOptions::default().bias(bias));
            let x = residual(&x, &attended, self.names.attended);
            let inner = (self.activation)(&w.at(self.names.up).linear(&x, self.inner, true));
            residual(&x, &inner, self.names.down)
        })
    }
}

pub(super) fn hidden<'g>(
    config: &Config,
    w: &Scope,
    batch: &Batch<'g>,
    positions: &Var<'g>,
) -> Result<Var<'g>> {
    let (stack, types) = (Stack::new(config, NAMES)?, config.or("type_vocab_size", 2)?);
    let embeddings = stack.embed(config, w, batch, positions)?
        + w.at("embeddings.token_type_embeddings").embedding(&batch.type_ids, [types, stack.width]);
    Ok(stack.forward(w, batch, &embeddings, None))
}

pub(super) fn head_dropout(config: &Config) -> Result<f32> {
    config.or("classifier_dropout", config.or("hidden_dropout_prob", 0.1)?)
}

fn logits<'g>(model: &Encoder, w: &Scope, batch: &Batch<'g>, hidden: Var<'g>) -> Result<Var<'g>> {
    let x = match model.head {
        Head::Sequence => {
            w.at("bert.pooler.dense").linear(&batch.first(&hidden), width(&hidden), true).tanh()
        }
        _ => hidden,
    };
    Ok(model.last_layer(w, x, head_dropout(&model.config)?))
}
