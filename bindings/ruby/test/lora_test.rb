# frozen_string_literal: true

require "objspace"
require_relative "llm_helper"

# Adapters: those of PEFT, those of earlier releases, and training new ones.
class LoRATest < LanguageTest
  # The first release's fine_tune.rb wrote the adapter, and its Llama gave the logits.
  FIRST = File.join(__dir__, "fixtures/adapter-1")
  F16 = "#{TINY}/llama-f16.gguf".freeze

  def setup = srand(1)

  def turns(*texts)
    texts.zip(%w[user assistant].cycle).map { |content, role| { role:, content: } }
  end

  def taught(model, **options)
    Tannin::LoRA.new(model, lr: 0.01, **options).tap do |lora|
      60.times { [%w[Who? Bramble], %w[Where? café]].each { lora.train(turns(*_1)) } }
    end
  end

  def assert_has_learned(model)
    replies = %w[Who? Where?].map { model.chat(_1, max_tokens: 12) }
    assert_equal [["Bramble", :stop], ["café", :stop]], replies.map { [_1.text, _1.finish_reason] }
  end

  def test_an_adapter_of_the_first_release_gives_the_same_logits
    ids, logits = Tannin.load("#{FIRST}/logits.safetensors").values_at("ids", "logits")
    [LLAMA, F16].each do |source|
      model = llm(source, adapter: "#{FIRST}/adapter.safetensors")
      assert_close logits, model.logits(ids), 1e-4
      assert_equal "in the café", model.chat("Where?").text
    end
  end

  def test_an_adapter_of_peft_gives_its_logits_on_either_kind_of_file
    { LLAMA => "peft_llama", F16 => "peft_llama",
      "#{TINY}/gpt2" => "peft_gpt2" }.each do |base, name|
      assert_follows_transformers name, llm(base, adapter: "#{DECODERS}/#{name}", cache: :float32)
    end
  end

  def test_an_adapter_that_would_give_other_numbers_is_refused
    config = read_json("#{DECODERS}/peft_llama/adapter_config.json")
    phrases = { "alpha_pattern" => "q_proj", "r" => "a rank of 2" }
    { "use_dora" => true, "alpha_pattern" => { "q_proj" => 9 }, "r" => 8,
      "init_lora_weights" => "pissa" }.each do |key, value|
      FileUtils.cp(Dir["#{DECODERS}/peft_llama/*"], adapter = scratch)
      File.write("#{adapter}/adapter_config.json", JSON.generate(config.merge(key => value)))
      assert_refused(Tannin::FormatError, phrases.fetch(key, key)) { llm(adapter:) }
    end
    assert_refused(Tannin::FormatError, "lora_") { llm(adapter: "#{DECODERS}/peft_gpt2") }
    assert_refused(Tannin::FormatError, "not an adapter") do
      llm(adapter: "#{LLAMA}/model.safetensors")
    end
  end

  def test_the_loss_is_that_of_pytorch_on_the_answers_alone
    lora = Tannin::LoRA.new(llm)
    messages = turns("Who?", "the cat", "And where?", "in the café")
    first, second = EXPECTED.fetch("losses")
    assert_in_delta (first + second) / 2, lora.loss(messages), 1e-4
    assert_in_delta first, lora.train(messages.first(2)), 1e-4
    assert_operator lora.loss(messages.first(2)), :<, first
  end

  def test_an_answer_follows_its_real_prompt_when_the_template_moves_the_system_message
    template = lambda do |condition|
      "{% for m in messages[1:] %}{% if #{condition} %}{{ messages[0].content }}{% endif %}" \
        "{{ m.content }}<|im_end|>{% endfor %}"
    end
    messages = [{ role: "system", content: "Be brief. " }, *turns("Who?", "the cat")]
    fixed, moving = ["loop.first", "loop.last and m.role == 'user'"].map do |condition|
      model = llm(folder(files: { "chat_template.jinja" => template.call(condition) }))
      Tannin::LoRA.new(model).loss(messages)
    end
    assert_equal fixed, moving
  end

  def test_an_adapter_may_also_change_the_layers_for_images
    FileUtils.cp(Dir["#{DECODERS}/peft_llama/*"], adapter = scratch)
    path = "#{adapter}/adapter_model.safetensors"
    name = "base_model.model.model.vision_tower.layers.0.self_attn.q_proj.lora_A.weight"
    Tannin.save(path, Tannin.load(path).merge(name => Tannin.ones(2, 4)))
    assert_follows_transformers "peft_llama", llm(adapter:, cache: :float32)
  end

  def test_the_collector_knows_the_size_of_an_adapter
    total = -> { ObjectSpace.memsize_of_all(Tannin.const_get(:Native)::LoRA) }
    GC.disable
    before = total.call
    values = Tannin::LoRA.new(llm).numel
    assert_operator total.call - before, :>=, values * 12
  ensure
    GC.enable
  end

  def test_it_learns_over_float_and_quantized_weights_which_stay_as_they_are
    [llm, llm("#{TINY}/llama-q8_0.gguf"), llm(quantize: :q4_0)].each do |model|
      before = model.logits(IDS).to_a
      assert_has_learned taught(model).to_llm
      assert_equal before, model.logits(IDS).to_a
    end
  end

  def test_it_learns_over_experts_and_fused_layers
    %w[qwen3_moe phi3 gpt2].each do |name|
      lora = Tannin::LoRA.new(llm(folder("#{DECODERS}/#{name}")), lr: 0.01)
      first, *, last = Array.new(40) { lora.train(turns("Who?", "cat")) }
      assert_operator last, :<, first / 2
    end
  end

  def test_a_saved_adapter_loads_with_the_same_logits_on_the_other_kind_of_file
    lora = taught(llm(F16), rank: 4, alpha: 6)
    logits = lora.to_llm.logits(IDS)
    ["#{scratch}/folder", "#{scratch}/one.safetensors"].each do |adapter|
      2.times { lora.save(adapter) }
      assert_close logits, llm(adapter:).logits(IDS), 1e-3
    end
  end

  def test_the_model_of_an_adapter_keeps_the_values_that_it_had
    lora = Tannin::LoRA.new(llm, targets: %w[v_proj], rank: 2)
    assert_equal 2 * 2 * (32 + 16), lora.numel
    untrained = lora.to_llm
    lora.train(turns("Who?", "cat"))
    assert_follows_transformers "llama", untrained
  end

  def test_it_teaches_the_end_token_that_the_template_uses
    files = { "generation_config.json" => { eos_token_id: [END_OF_TEXT, END_OF_TURN] } }
    model = taught(llm(folder(files:))).to_llm
    length = model.tokenizer.encode("Bramble").size
    assert_equal END_OF_TURN, model.chat("Who?", ignore_eos: true, max_tokens: length + 1).ids.last
  end

  def test_what_cannot_be_learned_is_refused_and_changes_nothing
    lora = Tannin::LoRA.new(model = llm(context: 64))
    { "64" => turns("Who?", "cat", "Why?", "long " * 40),
      "nothing to learn" => turns("Who?") }.each do |phrase, messages|
      assert_refused(Tannin::InvalidArgumentError, phrase) { lora.check(messages) }
      assert_refused(Tannin::InvalidArgumentError, phrase) { lora.train(messages) }
    end
    assert_follows_transformers "llama", lora.to_llm
    { "rank" => { rank: 0 }, "wq" => { targets: "wq" }, "lr" => { lr: -1 } }.each do |phrase, own|
      assert_refused(Tannin::InvalidArgumentError, phrase) { Tannin::LoRA.new(model, **own) }
    end
  end

  def test_saving_replaces_only_an_adapter
    copy = folder
    lora = Tannin::LoRA.new(llm)
    %w[model.safetensors config.json].each do |name|
      assert_refused(Tannin::FormatError, "not an adapter") { lora.save("#{copy}/#{name}") }
    end
    assert_follows_transformers "llama", llm(copy)
    FileUtils.cp("#{FIRST}/adapter.safetensors", adapter = "#{scratch}/no_extension")
    lora.save(adapter)
    assert_follows_transformers "llama", llm(adapter:)
  end
end
