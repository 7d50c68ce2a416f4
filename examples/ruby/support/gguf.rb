# frozen_string_literal: true

require "tannin"

# Makes a {Checkpoint} of a Llama in one GGUF file, by giving its parts their Hugging Face names.
module GGUF
  SETTINGS = {
    "model_type" => "general.architecture", "eos_token_id" => "tokenizer.ggml.eos_token_id",
    "num_hidden_layers" => "llama.block_count", "hidden_size" => "llama.embedding_length",
    "num_attention_heads" => "llama.attention.head_count",
    "num_key_value_heads" => "llama.attention.head_count_kv",
    "head_dim" => "llama.attention.key_length", "max_position_embeddings" => "llama.context_length",
    "rms_norm_eps" => "llama.attention.layer_norm_rms_epsilon",
    "rope_theta" => "llama.rope.freq_base", "rope_scaling" => "llama.rope.scaling.type",
    "rope_dimension_count" => "llama.rope.dimension_count"
  }.freeze

  NAMES = {
    "token_embd" => "embed_tokens", "output_norm" => "norm", "output" => "lm_head",
    "blk" => "layers", "attn_norm" => "input_layernorm", "ffn_norm" => "post_attention_layernorm",
    "attn_q" => "self_attn.q_proj", "attn_k" => "self_attn.k_proj", "attn_v" => "self_attn.v_proj",
    "attn_output" => "self_attn.o_proj", "ffn_gate" => "mlp.gate_proj", "ffn_up" => "mlp.up_proj",
    "ffn_down" => "mlp.down_proj"
  }.freeze

  # GGUF leaves out the head when it is the embedding table.
  def config
    @config ||= SETTINGS.transform_values { metadata[_1] }.compact
                        .merge("tie_word_embeddings" => true)
  end

  def weights
    tensors = header.to_h
    factors = metadata.values_at("llama.rope.scaling.factor", "llama.rope.scale_linear").compact
    scaled = tensors["rope_freqs.weight"] || factors.any? { ![0, 1].include?(_1) }
    refuse("scales its rope, which these examples do not cover") if scaled
    tensors.transform_keys { |name| name.gsub(/\w+/) { NAMES.fetch(_1, _1) } }
  end

  def tokenizer
    @tokenizer ||= Tannin::Tokenizer.from_pretrained(@source)
  rescue Tannin::FormatError => e
    return super if @find.call("tokenizer.json")

    raise Checkpoint::Unusable, "#{e.message}, or put its tokenizer.json beside it"
  end

  def chat_template = metadata["tokenizer.chat_template"]

  # llama.cpp's converter reorders the rows of q and k, so that each pair is side by side.
  def rope_pairing = :adjacent

  private

  def header
    @header ||= Tannin::TensorFile.new(@source).tap do |file|
      refuse("is not a GGUF file; for safetensors, give the folder") unless file.format == :gguf
    end
  end

  def metadata = header.metadata
end
