//! GPT-2 (Radford and others, 2019): learned positions, layer norms and biases.

use super::Pass;
use super::settings::Settings;
use crate::models::scope::{Scope, split};
use crate::nn::Var;

/// From embeddings to the hidden states that are kept.
pub(super) fn hidden<'g>(
    model: &Settings,
    w: &Scope,
    pass: &Pass<'g>,
    embeddings: Var<'g>,
) -> Var<'g> {
    let width = model.width;
    let mut x = embeddings + w.at("wpe").embedding(&pass.positions, [model.max_positions, width]);
    for (index, layer) in model.layers.iter().enumerate() {
        let w = w.at("h").at(index);
        let qkv = w.at("attn.c_attn").linear(
            &w.at("ln_1").layer_norm(&x, model.eps, true),
            3 * width,
            true,
        );
        let qkv = split(&qkv, [width; 3]).map(|x| x.unflatten(-1, &[model.heads as isize, -1]));
        x = w.at("attn.c_proj").linear(&pass.attend(index, qkv, layer.scale, None), width, true)
            + x;
        if index + 1 == model.layers.len() {
            x = pass.keep(x);
        }
        let inner = w.at("mlp.c_fc").linear(
            &w.at("ln_2").layer_norm(&x, model.eps, true),
            model.inner,
            true,
        );
        x = w.at("mlp.c_proj").linear(&(model.activation)(&inner), width, true) + x;
    }
    w.at("ln_f").layer_norm(&x, model.eps, true)
}
