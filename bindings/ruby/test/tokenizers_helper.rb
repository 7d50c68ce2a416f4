# frozen_string_literal: true

require "json"
require_relative "test_helper"

# Holds a tokenizer to what tests/fixtures/tokenizers_transformers.py recorded of `AutoTokenizer`.
module TokenizerAssertions
  VOCABULARIES = File.join(__dir__, "fixtures/tokenizers")
  CASES = File.readlines("#{VOCABULARIES}/expected.jsonl").to_h do |line|
    JSON.parse(line).then { [_1["name"], _1] }
  end.freeze

  # Yields a folder with the files of a tiny case. A change is a file's JSON, its bytes, or nil.
  def with_folder(name, changes = {})
    Dir.mktmpdir do |folder|
      own = CASES[name]["files"].transform_values { _1.is_a?(String) ? vocabulary(_1) : _1 }
      own.merge(changes).compact.each do |file, content|
        File.binwrite("#{folder}/#{file}", content.is_a?(String) ? content : JSON.generate(content))
      end
      yield folder
    end
  end

  def vocabulary(file) = File.read("#{VOCABULARIES}/#{file}", encoding: "UTF-8")

  def pretrained(*files) = with_folder(*files) { Tannin::Tokenizer.from_pretrained(_1) }

  def assert_answers(tokenizer, facts)
    facts["answers"].each do |call, expected|
      found = answer(tokenizer, **call.transform_keys(&:to_sym))
      expected.each do |field, rows|
        assert_equal rows, found[field], "#{field} of #{call.to_s[0, 200]}"
      end
    end
    call, expected = facts["answers"].first
    assert_equal(expected["ids"], call["texts"].map { tokenizer.encode(_1) })
  end

  def assert_like_transformers(tokenizer, facts)
    assert_answers tokenizer, facts
    assert_equal(facts["decoded"], facts.dig("answers", 0, 1, "ids").map { tokenizer.decode(_1) })
    settings = %w[vocab_size max_length pad_id type_ids?]
    assert_equal(facts.slice(*settings), settings.to_h { [_1, tokenizer.public_send(_1)] })
  end

  private

  def answer(tokenizer, texts:, pairs: nil, **options)
    return tokenizer.tokenize_batch(texts, pairs, **options) unless options.key?(:stride)

    tokenizer.windows((pairs || texts).first, first: pairs && texts.first, **options)
  end
end
