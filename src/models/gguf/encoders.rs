//! The names that GGUF has for the parts of encoders.

use serde_json::{Map, Value, json};

use super::{Architecture, Names, rows};
use crate::Result;
use crate::models::pretrained::Tensors;
use crate::text::config::Config;

const BERT: Names = &[
    ("token_embd", "embeddings.word_embeddings"),
    ("position_embd", "embeddings.position_embeddings"),
    ("token_types", "embeddings.token_type_embeddings"),
    ("token_embd_norm", "embeddings.LayerNorm"),
    ("blk.#.attn_q", "encoder.layer.#.attention.self.query"),
    ("blk.#.attn_k", "encoder.layer.#.attention.self.key"),
    ("blk.#.attn_v", "encoder.layer.#.attention.self.value"),
    ("blk.#.attn_output", "encoder.layer.#.attention.output.dense"),
    ("blk.#.attn_output_norm", "encoder.layer.#.attention.output.LayerNorm"),
    ("blk.#.ffn_up", "encoder.layer.#.intermediate.dense"),
    ("blk.#.ffn_down", "encoder.layer.#.output.dense"),
    ("blk.#.layer_output_norm", "encoder.layer.#.output.LayerNorm"),
    ("cls", "pooler.dense"),
    ("cls.output", "classifier"),
];

const DISTILBERT: Names = &[
    ("token_embd", "embeddings.word_embeddings"),
    ("position_embd", "embeddings.position_embeddings"),
    ("token_embd_norm", "embeddings.LayerNorm"),
    ("blk.#.attn_q", "transformer.layer.#.attention.q_lin"),
    ("blk.#.attn_k", "transformer.layer.#.attention.k_lin"),
    ("blk.#.attn_v", "transformer.layer.#.attention.v_lin"),
    ("blk.#.attn_output", "transformer.layer.#.attention.out_lin"),
    ("blk.#.attn_output_norm", "transformer.layer.#.sa_layer_norm"),
    ("blk.#.ffn_up", "transformer.layer.#.ffn.lin1"),
    ("blk.#.ffn_down", "transformer.layer.#.ffn.lin2"),
    ("blk.#.layer_output_norm", "transformer.layer.#.output_layer_norm"),
    ("cls", "pre_classifier"),
    ("cls.output", "classifier"),
];
const DISTILBERT_SETTINGS: Names = &[
    ("block_count", "n_layers"),
    ("embedding_length", "dim"),
    ("feed_forward_length", "hidden_dim"),
    ("attention.head_count", "n_heads"),
];

const MODERNBERT: Names = &[
    ("token_embd", "embeddings.tok_embeddings"),
    ("token_embd_norm", "embeddings.norm"),
    ("blk.#.attn_norm", "layers.#.attn_norm"),
    ("blk.#.attn_qkv", "layers.#.attn.Wqkv"),
    ("blk.#.attn_output", "layers.#.attn.Wo"),
    ("blk.#.ffn_norm", "layers.#.mlp_norm"),
    ("blk.#.ffn_up", "layers.#.mlp.Wi"),
    ("blk.#.ffn_down", "layers.#.mlp.Wo"),
    ("output_norm", "final_norm"),
    ("cls", "head.dense"),
    ("cls.norm", "head.norm"),
    ("cls.output", "classifier"),
];
const MODERNBERT_SETTINGS: Names = &[
    ("attention.layer_norm_epsilon", "norm_eps"),
    ("attention.layer_norm_rms_epsilon", "norm_eps"),
    ("attention.sliding_window", "local_attention"),
    ("attention.sliding_window_pattern", "global_attn_every_n_layers"),
    ("rope.freq_base", "global_rope_theta"),
    ("rope.freq_base_swa", "local_rope_theta"),
    ("hidden_activation", "hidden_activation"),
    ("classifier.activation", "classifier_activation"),
];

pub(super) fn architecture(
    name: &str,
    own: &Config,
    tensors: &Tensors,
) -> Result<Option<Architecture>> {
    let (model_type, class, tensor_names, setting_names) = match name {
        "bert" if tensors.info("token_types.weight").is_some() => ("bert", "Bert", BERT, &[][..]),
        "bert" => ("distilbert", "DistilBert", DISTILBERT, DISTILBERT_SETTINGS),
        "modern-bert" => ("modernbert", "ModernBert", MODERNBERT, MODERNBERT_SETTINGS),
        _ => return Ok(None),
    };
    let settings = settings(own, tensors, class)?;
    Ok(Some(Architecture {
        model_type,
        tensor_names: [tensor_names, &[]],
        setting_names,
        settings,
    }))
}

/// What GGUF tells by its tensors, or in another form.
fn settings(own: &Config, tensors: &Tensors, class: &str) -> Result<Map<String, Value>> {
    own.expect("attention.causal", false)?;
    own.expect("rope.scaling.type", "none")?;
    let has = |name| tensors.info(name).is_some();
    let outputs = rows(tensors, "cls.output.weight");
    let head = if outputs.is_some() { "ForSequenceClassification" } else { "Model" };
    let mut settings =
        Map::from_iter([("architectures".into(), json!([format!("{class}{head}")]))]);
    settings.extend(
        rows(tensors, "token_types.weight").map(|count| ("type_vocab_size".into(), count.into())),
    );
    settings.extend(outputs.map(|count| ("num_labels".into(), count.into())));
    if let Some(labels) = own.optional::<Vec<&str>>("classifier.output_labels")? {
        let labels = labels.into_iter().enumerate().map(|(id, label)| (id.to_string(), label));
        settings.insert("id2label".into(), labels.collect());
    }
    if class == "ModernBert" {
        let pooling = own.or("classifier.pooling_type", 1usize)?;
        settings
            .insert("classifier_pooling".into(), if pooling == 1 { "mean" } else { "cls" }.into());
        let biases = [
            ("norm_bias", "output_norm.bias"),
            ("attention_bias", "blk.0.attn_qkv.bias"),
            ("mlp_bias", "blk.0.ffn_up.bias"),
            ("classifier_bias", "cls.bias"),
        ];
        settings.extend(biases.map(|(key, tensor)| (key.into(), has(tensor).into())));
    }
    Ok(settings)
}
