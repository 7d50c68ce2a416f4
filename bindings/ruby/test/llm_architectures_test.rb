# frozen_string_literal: true

require_relative "llm_helper"

# Each family of language models against transformers, and what is refused by name.
class LLMArchitecturesTest < LanguageTest
  CONVERTED = %w[llama3 linear yarn mistral qwen2 qwen3 qwen3_moe gemma3 smollm3 phi3_longrope
                 gpt2].freeze
  OTHERS = %w[mistral_window qwen2_window qwen3_moe_mixed gemma3_multimodal phi3].freeze
  # Longer than LongRoPE's original context, so that its long factors apply.
  CONTEXT = 64

  (CONVERTED + OTHERS).product(%w[config config_v4]).each do |name, spelling|
    define_method(:"test_#{name}_from_safetensors_with_#{spelling}") do
      files = { "config.json" => read_json("#{DECODERS}/#{name}/#{spelling}.json") }
      assert_follows_transformers name, llm(folder("#{DECODERS}/#{name}", files:), context: CONTEXT)
    end
  end

  CONVERTED.each do |name|
    define_method(:"test_#{name}_from_gguf") do
      first = Dir["#{DECODERS}/#{name}/*.gguf"].first
      assert_follows_transformers name, llm(first, context: CONTEXT, cache: :float32)
    end
  end

  def test_plain_llama_from_either_kind_of_file
    assert_follows_transformers "llama", llm
    assert_follows_transformers "llama", llm("#{TINY}/llama-f16.gguf", cache: :float32)
  end

  def test_every_logit_along_a_reply
    %w[llama gpt2].each do |name|
      prompt, greedy = read_json("#{TINY}/#{name}/expected.json").values_at("prompt", "greedy")
      logits = llm("#{TINY}/#{name}").logits(prompt + greedy[...-1])[-greedy.size..]
      assert_close Tannin.load("#{TINY}/#{name}/expected.npy").values.first, logits, 2e-4
    end
  end

  def test_the_logits_of_a_token_do_not_depend_on_those_after_it
    model = llm("#{TINY}/llama-q8_0.gguf")
    all = model.logits(IDS).to_a
    (2..9).each { assert_equal all.first(_1), model.logits(IDS.first(_1)).to_a }
  end

  def test_longrope_keeps_to_its_original_context_unless_given_more
    model = llm(folder("#{DECODERS}/phi3_longrope"))
    assert_equal 16, model.context
    assert_follows_transformers "phi3_short", model, IDS.first(10)
  end

  def test_quantized_weights_stay_close
    exact = llm.logits(IDS).log_softmax
    [llm("#{TINY}/llama-q8_0.gguf"), llm(quantize: :q8_0)].each do |model|
      divergence = (exact.exp * (exact - model.logits(IDS).log_softmax)).sum(dim: -1).mean.item
      assert_includes 1e-7..0.01, divergence
    end
  end

  def test_a_split_gguf_needs_its_first_part_and_all_the_others
    first, second = Dir["#{DECODERS}/mistral/*.gguf"]
    assert_refused(Tannin::FormatError, "00001-of-00002") { llm(second) }
    FileUtils.cp(first, copy = scratch)
    assert_refused(Tannin::FileError, "00002-of-00002") { llm("#{copy}/#{File.basename(first)}") }
  end

  def test_sharded_weights_load_through_their_index
    weights = Tannin.load("#{LLAMA}/model.safetensors")
    weight_map = weights.keys.to_h { [_1, "part-#{_1.size % 2}.safetensors"] }
    copy = folder(files: { "model.safetensors.index.json" => { weight_map: } })
    File.delete("#{copy}/model.safetensors")
    weights.group_by { |name, _| weight_map[name] }.each do |part, own|
      Tannin.save("#{copy}/#{part}", own.to_h)
    end
    assert_follows_transformers "llama", llm(copy)
  end

  def test_the_base_of_the_rope_may_stand_outside_its_other_settings
    mixed = folder(rope_parameters: { rope_type: "default" }, rope_theta: 500)
    assert_follows_transformers "llama", llm(mixed)
  end

  def test_a_gguf_may_scale_its_rope_with_the_older_key_or_with_a_factor_of_zero
    scaled = llm(folder(rope_parameters: { rope_type: "linear", factor: 4, rope_theta: 500 }))
    assert_close scaled.logits(IDS), llm(gguf("llama.rope.scale_linear" => 4)).logits(IDS), 1e-3
    assert_follows_transformers "llama", llm(gguf("llama.rope.scaling.factor" => 0))
  end

  def test_a_config_as_python_or_an_editor_writes_it
    config = File.read("#{LLAMA}/config.json").sub("{", %({"time_step_limit": [0.0, Infinity],))
    files = { "config.json" => "\uFEFF#{config.gsub("\n", "\r\n")}" }
    assert_follows_transformers "llama", llm(folder(files:))
  end

  def test_another_architecture_is_refused_with_those_that_there_are
    assert_refused(Tannin::FormatError, "mamba", "qwen3_moe") { llm(folder(model_type: "mamba")) }
    assert_refused(Tannin::FormatError, "bert", "llama") { llm("#{TINY}/bert") }
    other = gguf("general.architecture" => "rwkv7")
    assert_refused(Tannin::FormatError, "rwkv7", "qwen3moe") { llm(other) }
  end

  def test_a_setting_that_would_change_the_result_is_refused_by_name
    cases = { "dynamic" => { rope_parameters: { rope_type: "dynamic", factor: 2 } },
              "hidden_act" => { hidden_act: "mish" },
              "attn_logit_softcapping" => { attn_logit_softcapping: 50 },
              "quantization_config" => { quantization_config: { load_in_8bit: true } },
              "architectures" => { architectures: ["LlamaForSequenceClassification"] },
              "lm_head" => { tie_word_embeddings: false },
              "k_proj" => { num_key_value_heads: 4 },
              "num_beams" => { files: { "generation_config.json" => { num_beams: 4 } } } }
    cases.each do |name, settings|
      assert_refused(Tannin::FormatError, name) { llm(folder(**settings)) }
    end
  end

  def test_a_gguf_with_another_rope_or_with_experts_in_a_llama_is_refused
    { "llama.rope.scaling.type" => "dynamic", "llama.expert_count" => 8 }.each do |key, value|
      assert_refused(Tannin::FormatError, value.to_s) { llm(gguf(key => value)) }
    end
  end

  def test_a_tensor_that_would_change_the_result_is_refused_by_name
    name = "model.layers.0.mlp.up_proj.weight_scale"
    scaled = reweigh(folder) { _1.merge(name => Tannin.ones(1)) }
    assert_refused(Tannin::FormatError, name) { llm(scaled) }
  end

  def test_damaged_weights_give_an_error_and_no_text
    damaged = reweigh(folder) { |all| all.transform_values { _1 * Float::NAN } }
    assert_refused(Tannin::FormatError, "not finite") { llm(damaged).generate("a") }
  end

  def test_wrong_options_of_loading_are_refused
    { "2048" => { context: 4096 }, "q8_0" => { cache: :q4_0 }, "float16" => { cache: :q8_0 },
      "cache_bytes" => { context: 2048, cache_bytes: 20_000 },
      "quantize" => { quantize: :q2_k } }.each do |phrase, options|
      assert_refused(Tannin::InvalidArgumentError, phrase) { llm(**options) }
    end
  end
end
