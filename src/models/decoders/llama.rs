//! Llama (Touvron and others, 2023), and the families that differ from it by a few settings.

use super::Pass;
use super::settings::{Experts, Layer, Settings};
use crate::models::scope::{Role, Scope, split};
use crate::nn::{NONE, Var};

/// From embeddings to the hidden states that are kept.
pub(super) fn hidden<'g>(
    model: &Settings,
    w: &Scope,
    pass: &Pass<'g>,
    embeddings: Var<'g>,
) -> Var<'g> {
    let is_gemma = model.model_type == "gemma3_text";
    let mut x = if is_gemma { embeddings * (model.width as f32).sqrt() } else { embeddings };
    for (index, layer) in model.layers.iter().enumerate() {
        let w = w.at("layers").at(index);
        let norm = |name: &str, x: &Var<'g>| w.at(name).rms_norm(x, model.eps);
        // Gemma also normalizes what each block adds.
        let added = |name: &str, y: Var<'g>| if is_gemma { norm(name, &y) } else { y };

        let attended = attention(
            model,
            (index, layer),
            &w.at("self_attn"),
            pass,
            &norm("input_layernorm", &x),
        );
        x = added("post_attention_layernorm", attended) + x;
        if index + 1 == model.layers.len() {
            x = pass.keep(x);
        }
        let normed = norm(
            if is_gemma { "pre_feedforward_layernorm" } else { "post_attention_layernorm" },
            &x,
        );
        let y = match layer.experts {
            Some(experts) => mixture(model, experts, &w.at("mlp"), &normed),
            None => mlp(model, &w.at("mlp"), &normed),
        };
        x = added("post_feedforward_layernorm", y) + x;
    }
    w.at("norm").rms_norm(&x, model.eps)
}

fn attention<'g>(
    model: &Settings,
    (index, layer): (usize, &Layer),
    w: &Scope,
    pass: &Pass<'g>,
    x: &Var<'g>,
) -> Var<'g> {
    let widths = [model.heads, model.groups, model.groups].map(|heads| heads * model.head_size);
    let qkv = match model.model_type {
        "phi3" => split(&w.at("qkv_proj").linear(x, widths.iter().sum(), false), widths),
        _ => w.linears(x, (["q_proj", "k_proj", "v_proj"], widths), model.qkv_bias),
    };
    let [q, k, v] = qkv.map(|x| x.unflatten(-1, &[-1, model.head_size as isize]));
    let [q, k] = [(q, "q_norm"), (k, "k_norm")].map(|(x, norm)| {
        let x = if model.qk_norm { w.at(norm).rms_norm(&x, model.eps) } else { x };
        layer.rope.as_ref().map_or(x.clone(), |rope| rope.apply(&x, &pass.positions.unsqueeze(2)))
    });
    w.at("o_proj").linear(
        &pass.attend(index, [q, k, v], layer.scale, layer.window),
        model.width,
        model.output_bias,
    )
}

fn mlp<'g>(model: &Settings, w: &Scope, x: &Var<'g>) -> Var<'g> {
    let (inner, bias) = (model.inner, model.mlp_bias);
    let gated = if model.model_type == "phi3" {
        let [gate, up] = split(&w.at("gate_up_proj").linear(x, 2 * inner, bias), [inner; 2]);
        (model.activation)(&gate) * up
    } else {
        (model.activation)(&w.at("gate_proj").linear(x, inner, bias))
            * w.at("up_proj").linear(x, inner, bias)
    };
    w.at("down_proj").linear(&gated, model.width, bias)
}

/// A mixture of experts: each token goes through the few that its router finds likeliest.
fn mixture<'g>(model: &Settings, experts: Experts, w: &Scope, x: &Var<'g>) -> Var<'g> {
    let (shares, chosen) =
        w.at("gate").linear(x, experts.count, false).softmax(-1).top_k(experts.used);
    let shares = if experts.renormalizes { &shares / shares.sum(&[-1], true) } else { shares };
    let routed = |name: &str, x: &Var<'g>, [outputs, inputs]: [usize; 2]| {
        let weight = w.at("experts").at(name).at("weight").weight(
            x,
            &[experts.count, outputs, inputs],
            Role::Matrix,
        );
        x.routed_linear(weight, &chosen, NONE)
    };
    let up = [experts.inner, model.width];
    let gated = (model.activation)(&routed("gate_proj", x, up)) * routed("up_proj", x, up);
    (routed("down_proj", &gated, [model.width, experts.inner]) * shares.unsqueeze(-1))
        .sum(&[-2], false)
}
