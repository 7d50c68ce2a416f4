# frozen_string_literal: true

require "socket"
require_relative "models_helper"

# The model examples as a user runs them.
class ModelExamplesTest < TanninTest
  include ModelAssertions

  C_LOCALE = { "LC_ALL" => "C" }.freeze

  def test_generate_streams_the_answer_to_a_question_or_the_rest_of_a_text
    { "llama" => false, "gpt2" => true }.each do |name, echoes|
      text, answer = facts("#{TINY}/#{name}").values_at("text", "answer")
      output, report, = example("generate", "--model", "#{TINY}/#{name}", "--temperature", "0",
                                "--tokens", "32", text, env: C_LOCALE)
      assert_equal "#{text if echoes}#{answer}\n", output
      assert_match(/\A\d+ tokens read.* 32 written.*\n\z/, report)
    end
  end

  def test_a_seed_repeats_a_run
    outputs = %w[1 1 2].map do |seed|
      example("generate", "--model", "#{TINY}/llama-q8_0.gguf", "--seed", seed, "é").first
    end
    assert_equal [0, 0, 2], outputs.map { outputs.index(_1) }
  end

  def test_an_adapter_learns_on_either_kind_of_weights_and_generate_uses_it
    Dir.mktmpdir do |folder|
      File.write("#{folder}/faq.tsv", "Who?\tthe cat\nWhere?\tin the café\n")
      %w[llama llama-q8_0.gguf].each do |name|
        model = ["--model", "#{TINY}/#{name}"]
        output, error, = example("fine_tune", *model, "--data", "#{folder}/faq.tsv", "--lr", "0.02",
                                 "--epochs", "60", "--out", "#{folder}/adapter")
        before, after = output.split("After:")
        refute_includes before, "the cat"
        assert_match(/Who\?\s+the cat\n\s+Where\?\s+in the café\n/, after, error)
        answer, = example("generate", *model, "--adapter", "#{folder}/adapter", "--top-k", "1",
                          "Where?")
        assert_equal "in the café\n", answer
      end
    end
  end

  def test_fine_tuning_that_cannot_succeed_changes_no_file
    Dir.mktmpdir do |folder|
      FileUtils.cp(Dir["#{TINY}/llama/*"], folder)
      File.write("#{folder}/faq.tsv", "Who?\tthe cat\n")
      tune = lambda do |out, *more|
        example("fine_tune", "--model", folder, "--data", "#{folder}/faq.tsv", "--epochs", "1",
                "--out", "#{folder}/#{out}", *more)
      end
      2.times { assert tune.call("good").last }
      files = -> { Dir["#{folder}/*"].to_h { [_1, File.binread(_1)] } }
      before = files.call
      { ["model.safetensors"] => "not an adapter", ["faq.tsv"] => "not an adapter",
        ["absent/new"] => "cannot write", %w[good --lr 1e30] => "diverged",
        %w[new --lr 1e30] => "diverged" }.each do |arguments, phrase|
        output, error, succeeded = tune.call(*arguments)
        refute succeeded
        assert_equal phrase != "diverged", output.empty?
        assert_match(/\Afine_tune.rb: .*#{phrase}.*\n\z/, error)
        assert before == files.call, "#{arguments} changed a file"
      end
    end
  end

  def test_a_mistake_is_one_line
    closed_port = TCPServer.open("127.0.0.1", 0) { _1.addr[1] }
    Dir.mktmpdir do |folder|
      File.write("#{folder}/cut.gguf", File.binread("#{TINY}/llama-f16.gguf", 20_000))
      Tannin.save("#{folder}/none", {}, format: :safetensors)
      Tannin.save("#{folder}/half", { "x.lora_A" => Tannin.zeros(1, 1) }, format: :safetensors)
      env = { "HF_HUB_CACHE" => folder, "HF_ENDPOINT" => "http://127.0.0.1:#{closed_port}" }
      { ["owner/model", "hi"] => "could not fetch", ["models/absent.gguf", "hi"] => "no folder",
        [folder, "hi"] => "has no", ["#{folder}/cut.gguf", "hi"] => "cut.gguf",
        ["#{TINY}/bert", "hi"] => "give a llama or gpt2 model",
        ["#{TINY}/gpt2/model.safetensors", "hi"] => "give the folder",
        ["#{TINY}/gpt2", "long " * 99] => "from 1 to 95", ["#{TINY}/gpt2", ""] => "0 tokens",
        ["#{TINY}/gpt2"] => "give a prompt", ["#{TINY}/gpt2", "--top-k", "0", "hi"] => "top-k",
        ["#{TINY}/llama", "--adapter", "#{TINY}/llama/expected.npy", "hi"] => "not an adapter",
        ["#{TINY}/llama", "--adapter", "#{folder}/none", "hi"] => "not an adapter",
        ["#{TINY}/llama", "--adapter", "#{folder}/half", "hi"] => "does not fit",
        ["#{TINY}/llama", "caf\xE9"] => "not UTF-8",
        ["#{TINY}/gpt2", "--tokens", "x", "hi"] => "--tokens" }.each do |arguments, phrase|
        output, error, succeeded = example("generate", "--model", *arguments, env:)
        refute succeeded
        assert_empty output
        assert_match(/\Agenerate.rb: .*#{phrase}.*\n\z/, error)
      end
    end
  end
end
