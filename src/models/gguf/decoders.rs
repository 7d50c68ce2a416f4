//! The names that GGUF has for the parts of decoders.

use serde_json::{Map, Value, json};

use super::{Architecture, Names, renamed};
use crate::models::loader::cast;
use crate::models::pretrained::Tensors;
use crate::text::config::Config;
use crate::{DType, Result};

const LLAMA: Names = &[
    ("token_embd", "embed_tokens"),
    ("blk.#.attn_norm", "layers.#.input_layernorm"),
    ("blk.#.attn_q", "layers.#.self_attn.q_proj"),
    ("blk.#.attn_k", "layers.#.self_attn.k_proj"),
    ("blk.#.attn_v", "layers.#.self_attn.v_proj"),
    ("blk.#.attn_q_norm", "layers.#.self_attn.q_norm"),
    ("blk.#.attn_k_norm", "layers.#.self_attn.k_norm"),
    ("blk.#.attn_output", "layers.#.self_attn.o_proj"),
    ("blk.#.ffn_norm", "layers.#.post_attention_layernorm"),
    ("blk.#.ffn_gate", "layers.#.mlp.gate_proj"),
    ("blk.#.ffn_up", "layers.#.mlp.up_proj"),
    ("blk.#.ffn_down", "layers.#.mlp.down_proj"),
    ("blk.#.ffn_gate_inp", "layers.#.mlp.gate"),
    ("blk.#.ffn_gate_exps", "layers.#.mlp.experts.gate_proj"),
    ("blk.#.ffn_up_exps", "layers.#.mlp.experts.up_proj"),
    ("blk.#.ffn_down_exps", "layers.#.mlp.experts.down_proj"),
    ("output_norm", "norm"),
    ("output", "lm_head"),
];
const GEMMA3: Names = &[
    ("blk.#.post_attention_norm", "layers.#.post_attention_layernorm"),
    ("blk.#.ffn_norm", "layers.#.pre_feedforward_layernorm"),
    ("blk.#.post_ffw_norm", "layers.#.post_feedforward_layernorm"),
];
const PHI3: Names = &[
    ("blk.#.attn_qkv", "layers.#.self_attn.qkv_proj"),
    ("blk.#.ffn_up", "layers.#.mlp.gate_up_proj"),
];
const GPT2: Names = &[
    ("token_embd", "wte"),
    ("position_embd", "wpe"),
    ("blk.#.attn_norm", "h.#.ln_1"),
    ("blk.#.attn_qkv", "h.#.attn.c_attn"),
    ("blk.#.attn_output", "h.#.attn.c_proj"),
    ("blk.#.ffn_norm", "h.#.ln_2"),
    ("blk.#.ffn_up", "h.#.mlp.c_fc"),
    ("blk.#.ffn_down", "h.#.mlp.c_proj"),
    ("output_norm", "ln_f"),
];

const SETTINGS: Names = &[
    ("attention.head_count_kv", "num_key_value_heads"),
    ("attention.layer_norm_rms_epsilon", "rms_norm_eps"),
    ("attention.layer_norm_epsilon", "layer_norm_epsilon"),
    ("attention.sliding_window_pattern", "sliding_window_pattern"),
    ("feed_forward_length", "n_inner"),
    ("expert_count", "num_experts"),
    ("expert_used_count", "num_experts_per_tok"),
    ("expert_feed_forward_length", "moe_intermediate_size"),
    ("final_logit_softcapping", "final_logit_softcapping"),
    ("attn_logit_softcapping", "attn_logit_softcapping"),
    ("rope.freq_base", "rope_theta"),
    ("rope.freq_base_swa", "rope_local_base_freq"),
];
const ROPE: Names = &[
    ("rope.dimension_count", "dimension_count"),
    ("rope.scale_linear", "factor"),
    ("rope.scaling.factor", "factor"),
    ("rope.scaling.original_context_length", "original_max_position_embeddings"),
    ("rope.scaling.attn_factor", "attention_factor"),
    ("rope.scaling.yarn_attn_factor", "attention_factor"),
    ("rope.scaling.yarn_beta_fast", "beta_fast"),
    ("rope.scaling.yarn_beta_slow", "beta_slow"),
    ("rope.scaling.yarn_truncate", "truncate"),
    ("rope.scaling.yarn_ext_factor", "extrapolation_factor"),
    ("rope.scaling.yarn_log_multiplier", "yarn_log_multiplier"),
];
const SAMPLING: Names = &[
    ("general.sampling.temp", "temperature"),
    ("general.sampling.top_k", "top_k"),
    ("general.sampling.top_p", "top_p"),
    ("general.sampling.min_p", "min_p"),
    ("general.sampling.penalty_repeat", "repetition_penalty"),
];

pub(super) fn architecture(
    name: &str,
    own: &Config,
    tensors: &mut Tensors,
) -> Result<Option<Architecture>> {
    let window = own.optional::<usize>("attention.sliding_window")?.filter(|&window| window > 0);
    let (model_type, names) = match name {
        "llama" if window.is_some() => ("mistral", LLAMA),
        "llama" => ("llama", LLAMA),
        "qwen2" => ("qwen2", LLAMA),
        "qwen3" => ("qwen3", LLAMA),
        "qwen3moe" => ("qwen3_moe", LLAMA),
        "gemma3" => ("gemma3_text", GEMMA3),
        "smollm3" => ("smollm3", LLAMA),
        "phi3" => ("phi3", PHI3),
        "gpt2" => ("gpt2", GPT2),
        _ => return Ok(None),
    };
    own.expect("attention.causal", true)?;
    if name != "qwen3moe" {
        own.expect("expert_count", 0)?;
    }
    let width = own
        .get::<usize>("embedding_length")?
        .checked_div(own.get("attention.head_count")?)
        .unwrap_or(0);
    let head_size = own.or("attention.key_length", width)?;
    let mut generation = Map::from_iter(renamed(own, SAMPLING));
    let ends = ["eos", "eot", "eom"]
        .map(|kind| own.values.get(&format!("tokenizer.ggml.{kind}_token_id")));
    generation.insert("do_sample".into(), (!generation.is_empty()).into());
    generation.insert("eos_token_id".into(), ends.into_iter().flatten().cloned().collect());

    let rope = rope(own, tensors)?;
    let has = |name| json!(tensors.info(name).is_some());
    // GGUF leaves it out, and only Gemma 3's model of 62 layers differs.
    let scalar = if own.get::<usize>("block_count")? == 62 { width } else { head_size };
    let settings = [
        ("head_dim", head_size.into()),
        ("sliding_window", window.into()),
        ("tie_word_embeddings", true.into()),
        ("attention_bias", has("blk.0.attn_output.bias")),
        ("mlp_bias", has("blk.0.ffn_down.bias")),
        ("norm_topk_prob", own.or("expert_weights_norm", true)?.into()),
        ("query_pre_attn_scalar", scalar.into()),
        ("rope_scaling", rope.into()),
        ("generation_config", generation.into()),
    ];
    let settings = settings.into_iter().map(|(key, value)| (key.into(), value)).collect();
    Ok(Some(Architecture {
        model_type,
        tensor_names: [names, LLAMA],
        setting_names: SETTINGS,
        settings,
    }))
}

/// GGUF keeps the factors of Llama 3's rope and of LongRoPE as tensors.
fn rope(own: &Config, tensors: &mut Tensors) -> Result<Map<String, Value>> {
    let mut rope = Map::from_iter(renamed(own, ROPE));
    // To llama.cpp, a factor of 0 is none.
    rope.retain(|key, value| key != "factor" || value.as_f64() != Some(0.0));
    let stored = [
        ("rope_freqs", "factors"),
        ("rope_factors_short", "short_factor"),
        ("rope_factors_long", "long_factor"),
    ];
    for (tensor, key) in stored {
        let name = format!("{tensor}.weight");
        let Some(shape) = tensors.info(&name).map(|info| info.shape().to_vec()) else { continue };
        rope.insert(
            key.into(),
            cast(tensors.take(&name, &shape)?, DType::F32)?.to_vec::<f32>()?.into(),
        );
    }
    let kind = match own.optional("rope.scaling.type")? {
        _ if rope.contains_key("long_factor") => "longrope",
        None if rope.contains_key("factor") => "linear",
        None | Some("none") => "default",
        Some(kind) => kind,
    };
    rope.insert("rope_type".into(), kind.into());
    Ok(rope)
}
