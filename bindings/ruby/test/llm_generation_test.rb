# frozen_string_literal: true

require_relative "llm_helper"

# One request: where it ends, how it samples, and the text that its reader gets.
class LLMGenerationTest < LanguageTest
  def streamed(model, **options)
    pieces = []
    reply = model.generate("x", **options) { pieces << _1 }
    assert_equal reply.text, pieces.join
    [pieces, reply]
  end

  def drawn(model, **options) = model.generate(IDS, max_tokens: 16, ignore_eos: true, **options).ids

  def test_a_reply_ends_at_an_end_token_or_at_its_limit
    model = llm(scripted("One,", " two,", " three.", END_OF_TURN))
    whole, cut = [nil, 2].map { model.generate("x", max_tokens: _1) }
    assert_equal ["One, two, three.", 3, :stop], [whole.text, whole.ids.size, whole.finish_reason]
    assert_equal ["One, two,", whole.ids.first(2), :length], [cut.text, cut.ids, cut.finish_reason]
    assert_equal model.tokenizer.encode("x"), whole.prompt_ids
    assert_equal "One, two, three.One,", model.generate("x", max_tokens: 5, ignore_eos: true).text
  end

  def test_a_reply_ends_when_the_context_is_full_and_a_longer_prompt_is_refused
    model = llm(context: 43)
    reply = model.generate(IDS, max_tokens: 10**9, ignore_eos: true)
    assert_equal [3, :length], [reply.ids.size, reply.finish_reason]
    assert_refused(Tannin::InvalidArgumentError, "80 tokens", "43") { model.generate(IDS * 2) }
    assert_refused(Tannin::InvalidArgumentError, "43 tokens") { model.generate([5] * 43) }
  end

  def test_a_stop_string_may_span_tokens_and_no_part_of_it_is_streamed
    model = llm(scripted("One, t", "wo, th", "ree.", END_OF_TURN))
    pieces, reply = streamed(model, stop: ["never", ", three"])
    assert_equal [["One", ", two"], :stop], [pieces, reply.finish_reason]
    assert_equal "One, two, three.", streamed(model, stop: ", three.!").last.text
    assert_equal "One, two, th", streamed(model, stop: "three", max_tokens: 2).last.text
    assert_equal "", streamed(model, stop: "One").last.text
  end

  def test_only_whole_characters_are_streamed
    model = llm(scripted("caf\xC3", "\xA9", " \xF0\x9F", "\x8C", "\xA7", "!", END_OF_TURN))
    assert_equal ["café", " 🌧", "!"], streamed(model).first
    assert_equal "café ", streamed(model, stop: "🌧").last.text
  end

  def test_an_id_past_the_tokenizers_last_has_no_text
    reply = llm(scripted("Hello", 351, " there", END_OF_TURN)).generate("x")
    assert_equal ["Hello there", 351], [reply.text, reply.ids[1]]
  end

  def test_a_sentencepiece_continuation_keeps_its_first_space
    vocab = %w[<unk> <s> </s> ▁Once ▁upon ▁a ▁time].each_with_index.to_h
    spaces = { type: "Metaspace", replacement: "▁", prepend_scheme: "first" }
    tokenizer = { model: { type: "WordLevel", vocab:, unk_token: "<unk>" }, pre_tokenizer: spaces,
                  decoder: spaces }
    files = { "tokenizer.json" => tokenizer, "tokenizer_config.json" => {} }
    assert_equal " time", llm(scripted(6, END_OF_TURN, files:)).generate("Once upon a").text
  end

  def test_end_tokens_that_only_the_generation_config_lists
    files = { "generation_config.json" => { eos_token_id: [END_OF_TURN, END_OF_TEXT] } }
    [END_OF_TURN, END_OF_TEXT].each do |last|
      model = llm(scripted("Done.", last, files:, eos_token_id: 1))
      assert_equal "Done.", model.generate("x", max_tokens: 9).text
    end
  end

  def test_the_end_of_turn_token_of_a_gguf
    first, second = EXPECTED.fetch("llama.greedy").uniq
    path = gguf("tokenizer.ggml.eos_token_id" => 0, "tokenizer.ggml.eot_token_id" => second)
    reply = llm(path).generate(IDS, max_tokens: 16)
    assert_equal [[first], :stop], [reply.ids.uniq, reply.finish_reason]
  end

  def test_a_seed_repeats_a_reply
    model = llm
    replies = [1, 1, 2, nil, nil].map { drawn(model, temperature: 2, seed: _1) }
    assert_equal [0, 0, 2, 3, 4], replies.map { replies.index(_1) }
  end

  def test_each_filter_at_its_tightest_leaves_the_likeliest_token
    model = llm
    [{ top_k: 1 }, { top_p: 0 }, { min_p: 1 }].each do |filter|
      assert_equal EXPECTED.fetch("llama.greedy"), drawn(model, temperature: 5, **filter)
    end
  end

  def test_tokens_are_drawn_as_often_as_their_probabilities_say
    model = llm
    shares, ids = (model.logits([7, 8])[-1] / 2).softmax.topk(3).map(&:to_a)
    draws = Array.new(1500) do |seed|
      model.generate([7, 8], max_tokens: 1, temperature: 2, top_k: 3, seed:, ignore_eos: true).ids
    end.flatten.tally
    assert_equal ids.sort, draws.keys.sort
    ids.zip(shares) { |id, share| assert_in_delta share / shares.sum, draws[id] / 1500.0, 0.05 }
  end

  def test_the_repetition_penalty_is_that_of_transformers
    refute_equal(*EXPECTED.values_at("penalized", "llama.greedy"))
    assert_equal EXPECTED.fetch("penalized"), drawn(llm, repetition_penalty: 1.8)
  end

  def test_defaults_come_from_the_generation_config
    sampling = { temperature: 1.5, top_k: 20, top_p: 0.9, min_p: 0.01, repetition_penalty: 1.2 }
    config = { do_sample: true, max_new_tokens: 5, **sampling }
    model = llm(folder(files: { "generation_config.json" => config }))
    assert_equal drawn(llm, seed: 3, **sampling), drawn(model, seed: 3)
    assert_equal EXPECTED.fetch("llama.greedy"), drawn(model, temperature: 0, repetition_penalty: 1)
    assert_equal 5, model.generate(IDS, ignore_eos: true).ids.size
    greedy = llm(folder(files: { "generation_config.json" => { temperature: 9 } }))
    assert_equal EXPECTED.fetch("llama.greedy"), drawn(greedy)
  end

  def test_without_a_generation_config_defaults_come_from_the_other
    older = folder(do_sample: true, temperature: 1.5, suppress_tokens: [])
    FileUtils.rm_f("#{older}/generation_config.json")
    assert_equal drawn(llm, seed: 3, temperature: 1.5), drawn(llm(older), seed: 3)
  end

  def test_a_wrong_option_or_prompt_is_refused_before_any_work
    model = llm
    steps = model.stats[:steps]
    { temperature: -1, top_k: 1.5, top_p: 2, min_p: "0", repetition_penalty: 0, max_tokens: 0,
      stop: [""], seed: 2**70, temprature: 1, tools: [] }.each do |name, value|
      assert_refused(Tannin::InvalidArgumentError, name.to_s) { model.generate("a", name => value) }
    end
    { "" => "empty", [320] => "320", nil => "ids", "\xFF" => "UTF-8" }.each do |prompt, phrase|
      assert_refused(Tannin::InvalidArgumentError, phrase) { model.generate(prompt) }
    end
    assert_equal steps, model.stats[:steps]
  end
end
