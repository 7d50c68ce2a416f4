# frozen_string_literal: true

require "json"
require_relative "test_helper"

# Tiny language models, and what tests/fixtures/decoders_transformers.py recorded of them.
class LanguageTest < TanninTest
  TINY = File.join(__dir__, "fixtures/models")
  DECODERS = File.join(__dir__, "fixtures/decoders")
  EXPECTED = Tannin.load("#{DECODERS}/expected.safetensors").transform_values(&:to_a).freeze
  IDS = EXPECTED.fetch("ids").freeze
  LLAMA = "#{TINY}/llama".freeze
  # The tiny vocabulary has 320 tokens, which begin with these.
  END_OF_TEXT = 0
  END_OF_TURN = 2

  def teardown = @scratch && FileUtils.rm_rf(@scratch)

  def scratch = Dir.mktmpdir(nil, @scratch ||= Dir.mktmpdir)

  def llm(source = LLAMA, **options) = Tannin::LLM.from_pretrained(source, **options)

  def read_json(path) = JSON.parse(File.read(path, encoding: "UTF-8"))

  # A copy of a model's folder, with other settings and further files. It has the tiny vocabulary.
  def folder(source = LLAMA, files: {}, **settings)
    scratch.tap do |copy|
      FileUtils.cp(Dir["#{LLAMA}/{tokenizer,chat}*"], copy)
      FileUtils.cp(Dir["#{source}/*.{json,safetensors}"], copy)
      config = read_json("#{copy}/config.json").merge(settings.transform_keys(&:to_s))
      { "config.json" => config }.merge(files).each do |name, content|
        File.write("#{copy}/#{name}", content.is_a?(String) ? content : JSON.generate(content))
      end
    end
  end

  # Replaces the weights in a folder with what the block makes of them.
  def reweigh(folder)
    path = "#{folder}/model.safetensors"
    Tannin.save(path, yield(Tannin.load(path)))
    folder
  end

  # A copy of a tiny GGUF file, with other metadata.
  def gguf(source = "#{TINY}/llama-f16.gguf", **metadata)
    file = Tannin::TensorFile.new(source)
    types = metadata.transform_values { _1.is_a?(String) ? :string : :uint32 }
    metadata_types = file.metadata_types.merge(types)
    "#{scratch}/model.gguf".tap do |path|
      Tannin.save(path, file.to_h, metadata: file.metadata.merge(metadata), metadata_types:)
    end
  end

  # The folder of a model that answers anything with these tokens, and then starts again. Each is
  # an id, or the bytes of a new token.
  def scripted(*pieces, files: {}, **settings)
    tokenizer = read_json("#{LLAMA}/tokenizer.json")
    vocabulary = tokenizer["model"]["vocab"]
    ids = pieces.map { _1.is_a?(String) ? vocabulary[spelled(_1)] ||= vocabulary.size : _1 }
    files = { "tokenizer.json" => tokenizer }.merge(files)
    copy = folder(files:, vocab_size: 352, tie_word_embeddings: false, **settings)
    reweigh(copy) { |weights| weights.transform_values { _1 * 0 }.merge(chain(ids)) }
  end

  def assert_follows_transformers(name, model, ids = IDS)
    logits, greedy = EXPECTED.values_at("#{name}.logits", "#{name}.greedy")
    assert_close logits, model.logits(ids)[0.., 0...logits.first.size], 2e-4
    assert_equal greedy, model.generate(ids, max_tokens: greedy.size, ignore_eos: true).ids
  end

  # Gives an example's standard output, its standard error, and whether it succeeded.
  def example(name, *arguments, env: {})
    command = [RbConfig.ruby, "-w", "-I#{__dir__}/../lib", "#{ROOT}/examples/ruby/#{name}.rb"]
    *texts, status = Open3.capture3(env, *command, *arguments)
    [*texts.map { _1.force_encoding("UTF-8") }, status.success?]
  end

  private

  # Byte-level vocabularies spell the bytes that do not print with the characters from U+0100 on.
  def spelled(text)
    hidden = [*0..32, *127..160, 173]
    text.bytes.map { |byte| hidden.index(byte)&.+(256) || byte }.pack("U*")
  end

  # Each token's embedding says what comes next, and the head reads that.
  def chain(ids)
    row = ->(place) { Array.new(32) { _1 == place ? 1.0 : 0.0 } }
    following = Array.new(352) { row.call(((ids.index(_1) || -1) + 1) % ids.size) }
    { "model.embed_tokens.weight" => Tannin.tensor(following),
      "model.norm.weight" => Tannin.ones(32),
      "lm_head.weight" => Tannin.tensor(Array.new(352) { row.call(ids.index(_1)) }) }
  end
end
