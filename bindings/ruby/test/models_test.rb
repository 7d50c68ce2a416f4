# frozen_string_literal: true

require_relative "models_helper"

# The examples' model code on tiny seeded models, against `transformers`.
class ModelsTest < TanninTest
  include ModelAssertions

  def tiny(name) = Checkpoint.open("#{TINY}/#{name}")

  def assert_unusable(phrase, &)
    assert_includes assert_raises(Checkpoint::Unusable, &).message, phrase
  end

  def test_llama_gives_the_same_logits_and_greedy_tokens
    assert_generates tiny("llama"), "#{TINY}/llama", 1e-4
  end

  def test_gpt2_gives_the_same_logits_and_greedy_tokens
    assert_generates tiny("gpt2"), "#{TINY}/gpt2", 1e-4
  end

  def test_a_converted_gguf_runs_with_its_own_vocabulary_and_template
    assert_tokenizes tiny("llama-f16.gguf").tokenizer, "#{TINY}/llama"
    assert_generates tiny("llama-f16.gguf"), "#{TINY}/llama", 0.05
  end

  def test_a_gguf_with_another_kind_of_vocabulary_needs_a_tokenizer_beside_it
    Dir.mktmpdir do |folder|
      File.binwrite("#{folder}/m", File.binread("#{TINY}/llama-f16.gguf").sub("smollm", "falcon"))
      error = assert_raises(Checkpoint::Unusable) { Checkpoint.open("#{folder}/m").tokenizer }
      assert_includes error.message, "put its tokenizer.json beside it"
      FileUtils.cp("#{TINY}/llama/tokenizer.json", folder)
      assert_tokenizes Checkpoint.open("#{folder}/m").tokenizer, "#{TINY}/llama"
    end
  end

  def test_a_quantized_gguf_stays_close
    assert_operator divergence(tiny("llama-q8_0.gguf"), "#{TINY}/llama"), :<, 0.01
  end

  def test_a_whole_sequence_runs_with_no_cache
    %w[llama gpt2].each do |name|
      prompt, greedy = facts("#{TINY}/#{name}").values_at("prompt", "greedy")
      ids = Tannin.tensor([prompt + greedy[...-1]], dtype: :int32)
      model = Model.load(tiny(name), Generator::MODELS)
      logits = model.logits(ids, Tannin.arange(ids.numel, dtype: :int32))
      assert logits[0, -32..].allclose?(expected_values("#{TINY}/#{name}"), atol: 1e-4)
    end
  end

  def test_a_long_prompt_goes_in_pieces_with_the_same_result
    ids = Array.new(Generator::BATCH + 40) { (_1 * 7) % 320 }
    model = Model.load(tiny("llama"), Generator::MODELS)
    whole = model.logits(*[ids, [*0...ids.size]].map { Tannin.tensor(_1, dtype: :int32) })
    assert Generator.new(model, capacity: 400).feed(ids, 0).allclose?(whole[-1], atol: 1e-4)
  end

  def test_a_text_ends_at_a_stop_token_or_at_the_last_position
    prompt, greedy = facts("#{TINY}/gpt2").values_at("prompt", "greedy")
    checkpoint = tiny("gpt2")
    checkpoint.config["eos_token_id"] = []
    assert_equal 96 - prompt.size, generator_for(checkpoint, 1000).generate(prompt).count
    checkpoint.config["eos_token_id"] = stop = greedy.uniq.last
    ids = generator_for(checkpoint, 96).generate(prompt).to_a
    assert_equal greedy.take_while { _1 != stop }, ids
  end

  def test_sampling_follows_the_temperature_among_the_top_k
    logits = Tannin.tensor([1, 0.5, 3, 2].map { Math.log(_1) })
    sampler = Sampler.new(temperature: 0.5, top_k: 3, seed: 1)
    counts = Array.new(7000) { sampler.call(logits) }.tally
    assert_equal [0, 2, 3], counts.keys.sort
    { 0 => 500, 2 => 4500, 3 => 2000 }.each { |id, count| assert_in_delta count, counts[id], 150 }
  end

  def test_sharded_weights_load_through_their_index
    Dir.mktmpdir do |folder|
      FileUtils.cp(Dir["#{TINY}/gpt2/*.json"], folder)
      shards = tiny("gpt2").weights.group_by { |name, _| "part-#{name.size % 2}.safetensors" }
      shards.each { |file, tensors| Tannin.save("#{folder}/#{file}", tensors.to_h) }
      weight_map = shards.flat_map { |file, tensors| tensors.map { [_1.first, file] } }.to_h
      File.write("#{folder}/model.safetensors.index.json", JSON.generate(weight_map:))
      assert_generates Checkpoint.open(folder), "#{TINY}/gpt2", 1e-4
    end
  end

  def test_a_setting_that_would_change_the_numbers_is_refused
    ropes = [{ "rope_type" => "yarn" }, { "type" => "linear", "factor" => 4 }, { "factor" => 4 },
             { "partial_rotary_factor" => 0.5 }].map { ["rope_parameters", _1] }
    [["rope_scaling", { "factor" => 8 }], %w[hidden_act relu], ["partial_rotary_factor", 0.5],
     *ropes].each do |key, value|
      checkpoint = tiny("llama").tap { _1.config[key] = value }
      assert_unusable("cover") { Llama.new(checkpoint) }
    end
  end

  def test_a_gguf_with_another_rope_is_refused
    file = Tannin::TensorFile.new("#{TINY}/llama-f16.gguf")
    { "dimension_count" => 4, "scale_linear" => 4.0, "scaling.factor" => 4.0 }.each do |key, value|
      Dir.mktmpdir do |folder|
        metadata = file.metadata.merge("llama.rope.#{key}" => value)
        Tannin.save("#{folder}/m.gguf", file.to_h, metadata:)
        assert_unusable("cover") { Llama.new(Checkpoint.open("#{folder}/m.gguf")) }
      end
    end
  end

  def test_the_base_of_the_rope_may_stand_outside_its_other_settings
    checkpoint = tiny("llama")
    checkpoint.config["rope_theta"] = checkpoint.config["rope_parameters"].delete("rope_theta")
    assert_generates checkpoint, "#{TINY}/llama", 1e-4
  end

  def test_a_head_that_is_neither_stored_nor_tied_is_refused
    untied = %w[llama gpt2].map { tiny(_1) }.each { _1.config["tie_word_embeddings"] = false }
    [*untied, tiny("llama").tap { _1.config.delete("tie_word_embeddings") }].each do |checkpoint|
      assert_unusable("lm_head.weight") { generator_for(checkpoint, 4).feed([1], 0) }
    end
  end

  def test_logits_that_are_not_numbers_are_refused
    [Float::NAN, Float::INFINITY].product([0, 1]).each do |value, temperature|
      assert_refused(Tannin::InvalidArgumentError, "logits hold #{value}") do
        Sampler.new(temperature:).call(Tannin.tensor([1.0, value, 2.0]))
      end
    end
  end
end
