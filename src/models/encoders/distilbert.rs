//! DistilBERT (Sanh and others, 2019): BERT without token types, under other names.

use super::bert::{Names, Stack};
use super::{Batch, Encoder, Family, Head};
use crate::Result;
use crate::models::activation;
use crate::models::scope::{Scope, width};
use crate::nn::Var;
use crate::text::config::Config;

pub(super) const DISTILBERT: Family = Family {
    model_type: "distilbert",
    class: "DistilBert",
    prefix: "distilbert",
    width: "dim",
    unused_positions: |_| Ok(0),
    hidden,
    logits,
};

fn hidden<'g>(config: &Config, w: &Scope, batch: &Batch<'g>) -> Result<Var<'g>> {
    let stack = Stack {
        names: Names {
            layers: "transformer.layer",
            qkv: ["attention.q_lin", "attention.k_lin", "attention.v_lin"],
            attended: ["attention.out_lin", "sa_layer_norm"],
            up: "ffn.lin1",
            down: ["ffn.lin2", "output_layer_norm"],
        },
        width: config.get("dim")?,
        layers: config.layers("n_layers")?,
        heads: config.get("n_heads")?,
        inner: config.get("hidden_dim")?,
        activation: activation::of_transformers(config, "activation", "gelu")?,
        eps: 1e-12,
        dropout: config.or("dropout", 0.1)?,
    };
    Ok(stack.forward(w, batch, &stack.embed(config, w, batch, &batch.positions)?, None))
}

fn logits<'g>(model: &Encoder, w: &Scope, batch: &Batch<'g>, hidden: Var<'g>) -> Result<Var<'g>> {
    if model.head != Head::Sequence {
        return Ok(model.last_layer(w, hidden, model.config.or("dropout", 0.1)?));
    }
    let x = w.at("pre_classifier").linear(&batch.first(&hidden), width(&hidden), true).relu();
    Ok(model.last_layer(w, x, model.config.or("seq_classif_dropout", 0.2)?))
}
