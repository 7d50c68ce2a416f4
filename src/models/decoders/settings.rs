//! A decoder's settings, with the defaults that transformers has for each family.

use super::rope::Rope;
use crate::Result;
use crate::models::activation::{self, Activation};
use crate::models::encoders::Head;
use crate::text::config::Config;

/// Each family, and its defaults as JSON.
const FAMILIES: [(&str, &str); 9] = [
    ("llama", r#"{"max_position_embeddings": 2048}"#),
    ("mistral", r#"{"num_key_value_heads": 8, "sliding_window": 4096}"#),
    ("qwen2", r#"{"sliding_window": 4096}"#),
    ("qwen3", r#"{"head_dim": 128, "sliding_window": 4096}"#),
    ("qwen3_moe", r#"{"num_key_value_heads": 4, "sliding_window": 4096}"#),
    (
        "gemma3_text",
        r#"{"vocab_size": 262208, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
            "max_position_embeddings": 131072, "tie_word_embeddings": true, "sliding_window": 4096,
            "rope_theta": 1e6, "query_pre_attn_scalar": 256}"#,
    ),
    ("smollm3", r#"{"num_key_value_heads": 4, "tie_word_embeddings": true, "rope_theta": 2e6}"#),
    ("phi3", r#"{"rms_norm_eps": 1e-5, "original_max_position_embeddings": 4096}"#),
    ("gpt2", r#"{"tie_word_embeddings": true}"#),
];

/// What GPT-2 calls the settings that others share.
const GPT2_NAMES: [(&str, &str); 4] = [
    ("n_embd", "hidden_size"),
    ("n_positions", "max_position_embeddings"),
    ("n_head", "num_attention_heads"),
    ("n_layer", "num_hidden_layers"),
];

pub(crate) struct Settings {
    pub model_type: &'static str,
    pub vocabulary: usize,
    pub width: usize,
    pub inner: usize,
    pub heads: usize,
    /// The heads of keys and values.
    pub groups: usize,
    pub head_size: usize,
    /// The most tokens that its positions serve.
    pub max_positions: usize,
    pub layers: Vec<Layer>,
    pub(super) eps: f32,
    pub(super) activation: Activation,
    pub(super) tied: bool,
    pub(super) qkv_bias: bool,
    pub(super) output_bias: bool,
    pub(super) mlp_bias: bool,
    pub(super) qk_norm: bool,
    pub(super) logit_cap: Option<f32>,
}

pub(crate) struct Layer {
    pub(super) rope: Option<Rope>,
    pub(super) window: Option<usize>,
    /// What attention's scores are multiplied by.
    pub(super) scale: f32,
    pub(super) experts: Option<Experts>,
}

#[derive(Clone, Copy)]
pub(super) struct Experts {
    pub count: usize,
    pub used: usize,
    pub inner: usize,
    /// Whether the shares of those that are used add up to one.
    pub renormalizes: bool,
}

impl Settings {
    pub fn new(config: &Config, context: Option<usize>) -> Result<Self> {
        let (model_type, config) = &with_defaults(config)?;
        let (model_type, (width, heads)): (_, (usize, usize)) =
            (*model_type, (config.get("hidden_size")?, config.get("num_attention_heads")?));
        let head_size = config.or("head_dim", width.checked_div(heads).unwrap_or(0))?;
        config.expect("attn_logit_softcapping", ()).and(config.expect("is_causal", true))?;
        config
            .expect("use_bidirectional_attention", false)
            .and(config.expect("add_cross_attention", false))?;
        let layers = (0..config.layers("num_hidden_layers")?)
            .map(|index| layer(config, model_type, index, head_size, context));
        let layers = layers.collect::<Result<Vec<_>>>()?;
        if layers.is_empty() || head_size == 0 {
            return Err(config.refusal("it has no layers, or no heads; download it again"));
        }

        let reach = layers.iter().filter_map(|layer| layer.rope.as_ref()?.reach).max();
        let (activation, default) = match model_type {
            "gpt2" => ("activation_function", "gelu_new"),
            "gemma3_text" => ("hidden_activation", "gelu_pytorch_tanh"),
            _ => ("hidden_act", "silu"),
        };
        let (is_gpt2, has_biases) =
            (model_type == "gpt2", !matches!(model_type, "mistral" | "qwen2" | "phi3"));
        let output_bias = has_biases && config.or("attention_bias", false)?;
        Ok(Self {
            model_type,
            vocabulary: config.get("vocab_size")?,
            width,
            inner: if is_gpt2 {
                config.or("n_inner", 4 * width)?
            } else {
                config.get("intermediate_size")?
            },
            heads,
            groups: config.or("num_key_value_heads", heads)?,
            head_size,
            max_positions: reach.unwrap_or(config.get("max_position_embeddings")?),
            layers,
            eps: if is_gpt2 {
                config.or("layer_norm_epsilon", 1e-5)?
            } else {
                config.or("rms_norm_eps", 1e-6)?
            },
            activation: activation::of_transformers(config, activation, default)?,
            tied: config.or("tie_word_embeddings", false)?,
            qkv_bias: output_bias || model_type == "qwen2",
            output_bias,
            mlp_bias: matches!(model_type, "llama" | "smollm3") && config.or("mlp_bias", false)?,
            qk_norm: matches!(model_type, "qwen3" | "qwen3_moe" | "gemma3_text"),
            logit_cap: config
                .optional("final_logit_softcapping")?
                .filter(|_| model_type == "gemma3_text"),
        })
    }
}

fn with_defaults(config: &Config) -> Result<(&'static str, Config)> {
    // Gemma 3's text model may come inside one that also sees images.
    let (mut own, kind) = match config.get("model_type")? {
        "gemma3" => (config.section("text_config")?, "gemma3_text"),
        kind => (config.clone(), kind),
    };
    let (kind, defaults) =
        FAMILIES.into_iter().find(|family| family.0 == kind).ok_or_else(|| {
            let all = FAMILIES.map(|family| family.0).join(", ");
            config.unsupported("model_type", format_args!("Tannin's language models are {all}"))
        })?;
    if Head::of(config).is_ok_and(|head| head != Head::None) {
        return Err(config.unsupported("architectures", "give a model that generates text"));
    }
    for (old, new) in GPT2_NAMES.into_iter().filter(|_| kind == "gpt2") {
        own.values.extend(own.values.get(old).cloned().map(|value| (new.into(), value)));
    }
    let defaults: serde_json::Map<_, _> =
        serde_json::from_str(defaults).expect("the defaults are JSON");
    defaults.into_iter().for_each(|(key, value)| _ = own.values.entry(key).or_insert(value));
    Ok((kind, own))
}

fn layer(
    config: &Config,
    model_type: &str,
    index: usize,
    head_size: usize,
    context: Option<usize>,
) -> Result<Layer> {
    let is_every =
        |key: &str, default: usize| Ok((index + 1).is_multiple_of(config.or(key, default)?));
    let rotates = match (model_type, config.optional::<Vec<usize>>("no_rope_layers")?) {
        ("gpt2", _) => false,
        ("smollm3", Some(flags)) => {
            *flags
                .get(index)
                .ok_or_else(|| config.unsupported("no_rope_layers", "it is too short"))?
                != 0
        }
        ("smollm3", None) => !is_every("no_rope_layer_interval", 4)?,
        _ => true,
    };
    let listed =
        match config.optional::<Vec<&str>>("layer_types")?.map(|kinds| kinds.get(index).copied()) {
            None => None,
            Some(Some("full_attention")) => Some(false),
            Some(Some("sliding_attention")) => Some(true),
            Some(_) => {
                return Err(
                    config.unsupported("layer_types", "each layer needs full or sliding attention")
                );
            }
        };
    let (window, may_slide) =
        (config.optional("sliding_window")?, config.or("use_sliding_window", false)?);
    let slides = match model_type {
        "mistral" | "phi3" => listed.unwrap_or(true),
        "qwen2" | "qwen3" => {
            may_slide && listed.unwrap_or(index >= config.or("max_window_layers", 28)?)
        }
        "qwen3_moe" => may_slide,
        "gemma3_text" => {
            listed.unwrap_or(window.is_some() && !is_every("sliding_window_pattern", 6)?)
        }
        "smollm3" => may_slide && listed.unwrap_or(!rotates),
        _ => false,
    };

    let gemma = (model_type == "gemma3_text").then_some(slides);
    let divisor = match model_type {
        "gemma3_text" => config.get::<f32>("query_pre_attn_scalar")?.sqrt(),
        "gpt2" => {
            let by_size = if config.or("scale_attn_weights", true)? {
                (head_size as f32).sqrt()
            } else {
                1.0
            };
            by_size
                * if config.or("scale_attn_by_inverse_layer_idx", false)? {
                    (index + 1) as f32
                } else {
                    1.0
                }
        }
        _ => (head_size as f32).sqrt(),
    };
    let count = config.or("num_experts", config.or("num_local_experts", 128)?)?;
    let is_sparse = model_type == "qwen3_moe"
        && count > 0
        && is_every("decoder_sparse_step", 1)?
        && !config.or("mlp_only_layers", Vec::<usize>::new())?.contains(&index);
    let experts = Experts {
        count,
        used: config.or("num_experts_per_tok", 8)?,
        inner: config.or("moe_intermediate_size", 768)?,
        renormalizes: config.or("norm_topk_prob", false)?,
    };
    Ok(Layer {
        rope: rotates.then(|| Rope::new(config, gemma, head_size, context)).transpose()?,
        window: window.filter(|_| slides),
        scale: divisor.recip(),
        experts: is_sparse.then_some(experts),
    })
}
