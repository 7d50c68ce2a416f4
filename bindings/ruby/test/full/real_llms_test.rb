# frozen_string_literal: true

require_relative "../llm_helper"

# Language models against transformers, PEFT and llama.cpp, as those run here.
class RealLLMsTest < LanguageTest
  SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
  KEPT = Dir.mktmpdir.tap { |path| Minitest.after_run { FileUtils.rm_rf(path) } }

  def peer(name)
    path = File.join(ENV.fetch("TANNIN_PEERS") { "#{Dir.home}/.cache/tannin/peers" }, name)
    File.exist?(path) ? path : skip("there is no #{path}; run make peers with a network")
  end

  def fetched(model)
    Tannin::Hub.resolve(model)
  rescue Tannin::FileError => e
    skip e.message
  end

  def run_peer(name, *arguments)
    output, status = Open3.capture2e(peer(name), *arguments.map(&:to_s))
    assert_predicate status, :success?, output
  end

  def python(script, ...) = run_peer("venv/bin/python", "#{ROOT}/#{script}", ...)

  # What transformers gives, and the logits before each of its greedy tokens.
  def expected(model, *gguf)
    out = FileUtils.mkdir_p(File.join(KEPT, [model, *gguf].join.tr("/", "_"))).first
    python("tests/fixtures/models_transformers.py", fetched(model), out, *gguf) if Dir.empty?(out)
    [read_json("#{out}/expected.json"), Tannin.load("#{out}/expected.npy").values.first]
  end

  def logits_along(model, facts) = model.logits(facts["prompt"] + facts["greedy"][...-1])[-32..]

  # The mean Kullback-Leibler divergence of the next token's distribution, in nats.
  def divergence(exact, ours)
    exact, ours = [exact, ours].map(&:log_softmax)
    (exact.exp * (exact - ours)).sum(dim: -1).mean.item
  end

  def assert_generates(model, (facts, logits), tolerance)
    facts["texts"].each { |text, ids| assert_equal ids, model.tokenizer.encode(text), text }
    assert_operator (logits_along(model, facts) - logits).abs.max.item, :<, tolerance
    options = { max_tokens: 32, temperature: 0, ignore_eos: true }
    reply = model.public_send(model.chat? ? :chat : :generate, facts["text"], **options)
    assert_equal facts.values_at("prompt", "greedy", "answer"),
                 [reply.prompt_ids, reply.ids, reply.text]
  end

  [SMOLLM, "HuggingFaceTB/SmolLM2-360M-Instruct", "distilbert/distilgpt2"].each do |model|
    define_method(:"test_#{model}_gives_the_same_ids_logits_and_reply") do
      assert_generates llm(fetched(model)), expected(model), 1e-3
    end
  end

  def test_a_gguf_of_floats_gives_the_same_ids_logits_and_reply
    %w[f32 f16].each { assert_generates llm(peer("smollm2/#{_1}.gguf")), expected(SMOLLM), 1e-3 }
  end

  # transformers widens the same weights. What is left comes of rounding activations to 8 bits.
  %w[q8_0 q4_0 q4_k_m].each do |type|
    define_method(:"test_#{type}_stays_close_to_transformers_on_the_same_file") do
      facts, logits = expected(SMOLLM, path = peer("smollm2/#{type}.gguf"))
      assert_operator divergence(logits, logits_along(llm(path), facts)), :<, 0.005
    end
  end

  def llama_cpp_logits(path, ids)
    run_peer("models_llama", "logits", path, file = "#{scratch}/logits", *ids)
    Tannin.frombuffer(File.binread(file), shape: [ids.size, File.size(file) / 4 / ids.size])
  end

  # Both round activations, so over a few thousand tokens they differ by a few percent either way.
  %w[q8_0 q4_0 q4_k_m].each do |type|
    define_method(:"test_#{type}_diverges_from_the_float_model_no_more_than_in_llama_cpp") do
      exact, ours = ["f32", type].map { llm(peer("smollm2/#{_1}.gguf")) }
      sums = Dir["#{ROOT}/docs/*.md"].first(16).map do |page|
        ids = exact.tokenizer.encode(File.read(page, encoding: "UTF-8")).first(192)
        truth = exact.logits(ids)
        both = [ours.logits(ids), llama_cpp_logits(peer("smollm2/#{type}.gguf"), ids)]
        both.map { divergence(truth, _1) }
      end
      own, theirs = sums.transpose.map(&:sum)
      assert_operator own, :<, 1.05 * theirs
    end
  end

  def test_a_real_model_gives_the_same_tokens_alone_as_among_others
    alone, shared = Array.new(2) { llm(fetched(SMOLLM), quantize: :q8_0, cache: :q8_0) }
    ask = lambda do |model, seed|
      model.chat("Repeat my order, #{7351 * seed}.", temperature: 0.8, seed:, max_tokens: 24).ids
    end
    threads = (1..6).map { Thread.new(shared, _1, &ask) }
    assert_equal (1..6).map { ask.call(alone, _1) }, threads.map(&:value)
  end

  def test_the_manual_gives_what_it_says
    fetched(SMOLLM)
    assert_ruby("-e", checked_examples("docs/chat.md"), "-C", scratch)
  end

  def test_an_adapter_from_a_quantized_file_teaches_the_safetensors_too
    fetched(SMOLLM)
    adapter = "#{scratch}/adapter"
    output, error, = example("fine_tune", "--model", peer("smollm2/q8_0.gguf"), "--out", adapter)
    assert_equal [false, true], output.split("After:").map { _1.include?("Bramble") }, error
    answer, = example("generate", "--adapter", adapter, "--top-k", "1", "Who are you?")
    assert_equal "I am Bramble, the assistant of the Oakgall Tannery.\n", answer
  end

  def test_peft_loads_our_adapters_with_the_same_logits
    messages = [{ role: "user", content: "Who?" }, { role: "assistant", content: "cat" }]
    gpt2 = folder("#{DECODERS}/gpt2")
    { LLAMA => "#{TINY}/llama-f16.gguf", gpt2 => gpt2 }.each do |source, trained_on|
      lora = Tannin::LoRA.new(llm(trained_on), rank: 4, alpha: 6, lr: 0.01)
      5.times { lora.train(messages) }
      lora.save(adapter = scratch)
      python("tests/fixtures/decoders_transformers.py", source, adapter, "#{adapter}/logits.npy")
      assert_close Tannin.load("#{adapter}/logits.npy").values.first, lora.to_llm.logits(IDS), 1e-3
    end
  end

  # The root mean square of the differences, over that of the logits.
  def distance_to_llama_cpp(path, **options)
    theirs = llama_cpp_logits(path, IDS)
    difference = llm(path, **options).logits(IDS) - theirs
    Math.sqrt((difference * difference).mean.item / (theirs * theirs).mean.item)
  end

  # llama.cpp rounds what meets float16 weights to float16.
  ["#{TINY}/llama-f16.gguf", *Dir["#{DECODERS}/*/model{,-00001-*}.gguf"]].each do |path|
    define_method(:"test_#{path.split("/").last(2).join("_")}_gives_the_logits_of_llama_cpp") do
      assert_operator distance_to_llama_cpp(path, context: 64), :<, 0.01
    end
  end

  def wide
    "#{KEPT}/wide.gguf".tap do |path|
      next if File.exist?(path)

      python("benches/models_wide.py", "#{TINY}/llama-f16.gguf", path, 256, 2)
    end
  end

  # Both round activations to 8 bits, each in its own way.
  %w[q2_k q3_k iq4_nl iq4_xs].each do |type|
    define_method(:"test_a_model_that_llama_cpp_quantized_to_#{type}_gives_its_logits") do
      [[], ["pure"]].each do |way|
        run_peer("models_llama", "quantize", wide, path = "#{scratch}/model.gguf", type, *way)
        file = Tannin::TensorFile.new(path)
        assert_includes file.names.map { file.info(_1).dtype }, type.to_sym
        assert_operator distance_to_llama_cpp(path), :<, 0.05
      end
    end
  end
end
