//! ModernBERT (Warner and others, 2024): norms first, rotary positions, a gated FFN, and a sliding
//! window in most layers.

use super::{Batch, Encoder, Family, Head};
use crate::models::activation;
use crate::models::scope::{Scope, split, split_heads, width};
use crate::nn::Var;
use crate::text::config::Config;
use crate::{AttentionOptions, Result, RopeOptions};

pub(super) const MODERNBERT: Family = Family {
    model_type: "modernbert",
    class: "ModernBert",
    prefix: "model",
    width: "hidden_size",
    unused_positions: |_| Ok(0),
    hidden,
    logits,
};

fn hidden<'g>(config: &Config, w: &Scope, batch: &Batch<'g>) -> Result<Var<'g>> {
    let [size, heads, inner] =
        ["hidden_size", "num_attention_heads", "intermediate_size"].map(|key| config.get(key));
    let (size, heads, inner): (usize, usize, usize) = (size?, heads?, inner?);
    let (attention_bias, mlp_bias) =
        (config.or("attention_bias", false)?, config.or("mlp_bias", false)?);
    let activation = activation::of_transformers(config, "hidden_activation", "gelu")?;

    let x =
        w.at("embeddings.tok_embeddings").embedding(&batch.ids, [config.get("vocab_size")?, size]);
    let mut x = w
        .dropout(norm(config, &w.at("embeddings.norm"), &x)?, config.or("embedding_dropout", 0.0)?);
    for layer in 0..config.layers("num_hidden_layers")? {
        let (w, (base, window)) = (w.at("layers").at(layer), reach(config, layer)?);
        let normed = if layer == 0 { x.clone() } else { norm(config, &w.at("attn_norm"), &x)? };
        let [q, k, v] =
            split(&w.at("attn.Wqkv").linear(&normed, 3 * size, attention_bias), [size; 3])
                .map(|x| split_heads(&x, heads));
        let [q, k] = [q, k].map(|x| x.rope(&batch.positions, RopeOptions::default().base(base)));
        let attended = batch.attend([q, k, v], AttentionOptions::default().window(window));
        let attended = w.at("attn.Wo").linear(&attended, size, attention_bias);
        x = w.dropout(attended, config.or("attention_dropout", 0.0)?) + x;

        let both =
            w.at("mlp.Wi").linear(&norm(config, &w.at("mlp_norm"), &x)?, 2 * inner, mlp_bias);
        let [gate, up] = split(&both, [inner; 2]);
        let gated = activation(&gate) * up;
        x = w.at("mlp.Wo").linear(
            &w.dropout(gated, config.or("mlp_dropout", 0.0)?),
            size,
            mlp_bias,
        ) + x;
    }
    norm(config, &w.at("final_norm"), &x)
}

fn norm<'g>(config: &Config, w: &Scope, x: &Var<'g>) -> Result<Var<'g>> {
    Ok(w.layer_norm(x, config.or("norm_eps", 1e-5)?, config.or("norm_bias", false)?))
}

/// The base of a layer's rope, and its window if it has one.
fn reach(config: &Config, layer: usize) -> Result<(f32, Option<usize>)> {
    let kind = match config.optional::<Vec<&str>>("layer_types")? {
        Some(kinds) => kinds.get(layer).copied().unwrap_or_default(),
        None if layer.is_multiple_of(config.or("global_attn_every_n_layers", 3)?) => {
            "full_attention"
        }
        None => "sliding_attention",
    };
    let (base, window) = match kind {
        "full_attention" => (config.or("global_rope_theta", 160_000.0)?, None),
        "sliding_attention" => (
            config.or("local_rope_theta", 10_000.0)?,
            Some(config.or("local_attention", 128)? / 2 + 1),
        ),
        _ => {
            return Err(
                config.unsupported("layer_types", "each layer needs full or sliding attention")
            );
        }
    };
    let rope = config.section("rope_parameters")?.section(kind)?;
    config.expect("rope_scaling", ()).and(rope.expect("rope_type", "default"))?;
    Ok((rope.or("rope_theta", base)?, window))
}

fn logits<'g>(model: &Encoder, w: &Scope, batch: &Batch<'g>, hidden: Var<'g>) -> Result<Var<'g>> {
    let config = &model.config;
    let x = match (model.head, config.or("classifier_pooling", "cls")?) {
        (Head::Sequence, "cls") => batch.first(&hidden),
        (Head::Sequence, "mean") => batch.mean(&hidden),
        (Head::Sequence, _) => {
            return Err(config.unsupported("classifier_pooling", "use cls or mean"));
        }
        _ => hidden,
    };
    let x = w.at("head.dense").linear(&x, width(&x), config.or("classifier_bias", false)?);
    let x = activation::of_transformers(config, "classifier_activation", "gelu")?(&x);
    let x = norm(config, &w.at("head.norm"), &x)?;
    Ok(model.classifier(&w.at("classifier"), x, config.or("classifier_dropout", 0.0)?))
}
