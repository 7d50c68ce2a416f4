# frozen_string_literal: true

require_relative "../models_helper"

# The examples on models from the hub, against `transformers` as it runs here.
class RealModelsTest < TanninTest
  include ModelAssertions

  SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
  FOLDERS = Hash.new do |folders, model|
    folders[model] = Dir.mktmpdir.tap { |path| Minitest.after_run { FileUtils.rm_rf(path) } }
  end

  def peer(name)
    path = File.join(ENV.fetch("TANNIN_PEERS") { "#{Dir.home}/.cache/tannin/peers" }, name)
    File.exist?(path) ? path : skip("there is no #{path}; run make peers with a network")
  end

  def fetched(model)
    Tannin::Hub.resolve(model)
  rescue Tannin::FileError => e
    skip e.message
  end

  # The folder of what `transformers` gives, which is worked out once for each model.
  def expected(model, *gguf)
    FOLDERS[[model, gguf]].tap do |folder|
      next if File.exist?("#{folder}/expected.npy")

      source = fetched(model)
      script = "#{ROOT}/tests/fixtures/models_transformers.py"
      output, status = Open3.capture2e(peer("venv/bin/python"), script, source, folder, *gguf)
      assert_predicate status, :success?, output
    end
  end

  def gguf(type) = Checkpoint.open(peer("smollm2/#{type}.gguf"))

  [SMOLLM, "distilbert/distilgpt2"].each do |model|
    define_method("test_#{model}_gives_the_same_ids_logits_and_greedy_tokens") do
      folder = expected(model)
      checkpoint = Checkpoint.open(model)
      assert_tokenizes checkpoint.tokenizer, folder
      assert_generates checkpoint, folder, 1e-3
    end
  end

  def test_a_gguf_of_floats_gives_the_same_ids_logits_and_greedy_tokens
    assert_tokenizes gguf("f32").tokenizer, expected(SMOLLM)
    assert_generates gguf("f32"), expected(SMOLLM), 1e-3
    assert_generates gguf("f16"), expected(SMOLLM), 0.05
  end

  # `transformers` widens the same weights. What is left comes of rounding activations to 8 bits.
  %w[q8_0 q4_0 q4_k_m].each do |type|
    define_method("test_#{type}_stays_close_to_transformers_on_the_same_file") do
      folder = expected(SMOLLM, peer("smollm2/#{type}.gguf"))
      assert_operator divergence(gguf(type), folder), :<, 0.005
    end
  end

  def test_an_adapter_from_a_quantized_file_teaches_the_safetensors_too
    fetched(SMOLLM)
    Dir.mktmpdir do |folder|
      model = peer("smollm2/q8_0.gguf")
      adapter = "#{folder}/adapter"
      output, error, = example("fine_tune", "--model", model, "--out", adapter)
      assert_equal [false, true], output.split("After:").map { _1.include?("Bramble") }, error
      answer, = example("generate", "--adapter", adapter, "--top-k", "1", "Who are you?")
      assert_equal "I am Bramble, the assistant of the Oakgall Tannery.\n", answer
    end
  end
end
