# frozen_string_literal: true

require "socket"
require_relative "llm_helper"

# generate.rb and fine_tune.rb, as a user runs them.
class LLMExamplesTest < LanguageTest
  C_LOCALE = { "LC_ALL" => "C" }.freeze
  TABLE = "Who?\tthe cat\nWhere?\tin the café\n"

  def tune(table, *more, model: LLAMA, out: "#{scratch}/adapter.safetensors")
    File.binwrite(data = "#{scratch}/café.tsv", table)
    example("fine_tune", "--model", model, "--data", data, "--out", out, "--epochs", "1", *more,
            env: C_LOCALE)
  end

  def assert_fails(name, phrase, (output, error, succeeded))
    assert_equal ["", false], [output, succeeded]
    assert_match(/\A#{name}.rb: .*#{phrase}.*\n\z/, error.scrub)
  end

  def test_generate_streams_the_answer_to_a_question_or_the_rest_of_a_text
    { "llama" => false, "gpt2" => true }.each do |name, echoes|
      text, answer = read_json("#{TINY}/#{name}/expected.json").values_at("text", "answer")
      assert_equal ["#{text if echoes}#{answer}\n", "", true],
                   example("generate", "--model", "#{TINY}/#{name}", "--temperature", "0",
                           "--tokens", "32", text, env: C_LOCALE)
    end
  end

  def test_generate_passes_on_its_options
    model = llm
    settings = { seed: 4, top_k: 9, temperature: 2, max_tokens: 20 }
    command = %W[generate --model #{LLAMA} --seed 4 --top-k 9 --temperature 2 --tokens 20 é]
    messages = [{ role: "system", content: "Be kind." }, { role: "user", content: "é" }]
    assert_equal "#{model.chat(messages, **settings)}\n",
                 example(*command, "--system", "Be kind.").first
    assert_equal "é#{model.generate("é", **settings)}\n", example(*command, "--raw").first
  end

  def test_a_mistake_is_one_line
    closed_port = TCPServer.open("127.0.0.1", 0) { _1.addr[1] }
    File.write(cut = "#{scratch}/cut.gguf", File.binread("#{TINY}/llama-f16.gguf", 20_000))
    env = { "HF_HUB_CACHE" => scratch, "HF_ENDPOINT" => "http://127.0.0.1:#{closed_port}" }
    { "could not fetch" => ["owner/model", "hi"], "has no" => [scratch, "hi"],
      "cut.gguf" => [cut, "hi"], "holds 96" => ["#{TINY}/gpt2", "long " * 99],
      "not an adapter" => [LLAMA, "--adapter", "#{LLAMA}/expected.npy", "hi"],
      "give a prompt" => [LLAMA], "as UTF-8" => [LLAMA, "caf\xE9"],
      "--tokens" => [LLAMA, "--tokens", "x", "hi"] }.each do |phrase, arguments|
      assert_fails "generate", phrase, example("generate", "--model", *arguments, env:)
    end
  end

  def test_an_adapter_learns_on_either_kind_of_weights_and_generate_uses_it
    { LLAMA => "folder", "#{TINY}/llama-q8_0.gguf" => "one.safetensors" }.each do |model, name|
      out = "#{scratch}/#{name}"
      output, error, = tune(TABLE, "--lr", "0.01", "--epochs", "60", model:, out:)
      before, after = output.split("After:")
      refute_includes before, "the cat"
      assert_match(/Who\?\s+the cat\n\s+Where\?\s+in the café\n/, after, error)
      answer, = example("generate", "--model", model, "--adapter", out, "--top-k", "1", "Where?")
      assert_equal "in the café\n", answer
    end
  end

  def test_fine_tuning_that_cannot_succeed_changes_no_file
    copy = folder
    2.times { assert tune(TABLE, out: "#{copy}/good").last }
    files = -> { Dir["#{copy}/**/*"].to_h { [_1, File.file?(_1) && File.binread(_1)] } }
    before = files.call
    %w[model.safetensors config.json .].each do |name|
      assert_fails "fine_tune", "not an adapter", tune(TABLE, out: "#{copy}/#{name}")
    end
    assert_fails "fine_tune", "cannot write", tune(TABLE, out: "#{copy}/absent/new")
    %w[good new].each do |name|
      assert_match(/epoch 1 diverged/, tune(TABLE, "--lr", "1e30", out: "#{copy}/#{name}")[1])
    end
    assert before == files.call, "a file has changed"
  end

  def test_what_cannot_be_learned_is_refused_in_one_line
    assert_fails "fine_tune", "café.tsv, line 1, is a header", tune("Question\tAnswer\n#{TABLE}")
    assert_fails "fine_tune", "café.tsv, line 3: .*2048", tune("#{TABLE}Why?\t#{"long " * 2000}")
    assert_fails "fine_tune", "epochs must be", tune(TABLE, "--epochs", "0")
    assert_fails "fine_tune", "chat template", tune(TABLE, model: "#{TINY}/gpt2")
    assert_fails "fine_tune", "no folder.*caf.u00E9", tune(TABLE, model: "#{scratch}/café")
  end
end
