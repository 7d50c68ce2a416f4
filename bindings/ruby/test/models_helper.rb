# frozen_string_literal: true

require_relative "test_helper"
%w[chat generator].each { require_relative "../../../examples/ruby/support/#{_1}" }

# Holds the examples' models to what tests/fixtures/models_transformers.py wrote into a folder.
module ModelAssertions
  TINY = File.join(__dir__, "fixtures/models")
  EXAMPLES = File.join(TanninTest::ROOT, "examples/ruby")

  def facts(folder) = JSON.parse(File.read("#{folder}/expected.json", encoding: "UTF-8"))

  def expected_values(folder) = Tannin.load("#{folder}/expected.npy").values.first

  def generator_for(checkpoint, capacity)
    Generator.new(Model.load(checkpoint, Generator::MODELS), capacity:)
  end

  def assert_tokenizes(tokenizer, folder)
    facts(folder)["texts"].each do |text, ids, decoded|
      assert_equal ids, tokenizer.encode(text), text
      assert_equal decoded, tokenizer.decode(ids)
      assert_equal decoded, tokenizer.decode_stream(ids).to_a.join
    end
  end

  # The logits before each of the expected tokens: from the prompt, and then through the cache.
  def logits_along(checkpoint, folder)
    text, prompt, greedy = facts(folder).values_at("text", "prompt", "greedy")
    assert_equal prompt, checkpoint.tokenizer.encode(Chat.for(checkpoint)&.prompt(text) || text)
    generator = generator_for(checkpoint, prompt.size + greedy.size)
    rows = [generator.feed(prompt, 0)]
    rows += greedy[...-1].map.with_index(prompt.size) { |id, at| generator.feed([id], at) }
    assert_equal 2, generator.stats[:plans]
    Tannin.cat(rows).reshape(greedy.size, -1)
  end

  def assert_generates(checkpoint, folder, tolerance)
    error = (logits_along(checkpoint, folder) - expected_values(folder)).abs.max.item
    assert_operator error, :<, tolerance
    prompt, greedy = facts(folder).values_at("prompt", "greedy")
    assert_equal greedy, generator_for(checkpoint, prompt.size + 32).generate(prompt).to_a
  end

  # The mean Kullback-Leibler divergence of the next token's distribution, in nats.
  def divergence(checkpoint, folder)
    ours, exact = [logits_along(checkpoint, folder), expected_values(folder)].map(&:log_softmax)
    (exact.exp * (exact - ours)).sum(dim: -1).mean.item
  end

  # Gives an example's standard output, its standard error, and whether it succeeded.
  def example(name, *arguments, env: {})
    command = [RbConfig.ruby, "-w", "-I#{__dir__}/../lib", "#{EXAMPLES}/#{name}.rb"]
    *texts, status = Open3.capture3(env, *command, *arguments)
    [*texts.map { _1.force_encoding("UTF-8") }, status.success?]
  end
end
