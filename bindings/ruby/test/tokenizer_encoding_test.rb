# frozen_string_literal: true

require_relative "tokenizers_helper"

# Pairs, offsets, truncation, batches and windows, beyond what `transformers` recorded.
class TokenizerEncodingTest < TanninTest
  include TokenizerAssertions

  def bert = @bert ||= pretrained("uncased")

  def test_offsets_are_refused_in_an_encoding_that_they_cannot_index
    %w[UTF-16 UTF8-MAC].map { "Zoë à São Paulo".encode(_1) }.each do |text|
      assert_refused(Tannin::InvalidArgumentError, "encode it") { bert.tokenize("Who?", text) }
      assert_equal bert.encode("Zoë à São Paulo"), bert.encode(text)
    end
  end

  def test_one_text_or_pair_gives_a_row_of_the_batch
    call, rows = CASES["uncased"]["answers"].find { _1[0]["max_length"] == 12 }
    texts = [call["texts"].first, call["pairs"].first]
    assert_equal rows.values.map(&:first), bert.tokenize(*texts, max_length: 12).to_a
    assert_equal rows["ids"].first, bert.encode(*texts, max_length: 12)
  end

  def test_offsets_index_the_string_that_was_given_in_any_encoding
    text = "#{"é " * 100}Crème cat"
    [text, text.b, text.encode("ISO-8859-1"), text.encode("UTF-16LE")].each do |own|
      words = bert.tokenize(own, own).offsets[-4..-2].map { |start, stop| own[start...stop] }
      assert_equal(%w[m e cat], words.map { _1.encode("UTF-8") })
    end
  end

  def test_truncation_gives_the_first_tokens_of_the_whole_text_wherever_it_stops_reading
    random = Random.new(1)
    parts = ["the", "cat", " ", " ", "  ", "\n", "\r\n", "\u0301", "\a", "東", "<mask>", "tannin",
             "a" * 120, "2", "\u00A0", "'s"]
    CASES.except("left", "generic", "accents_stripped").each_key do |name|
      tokenizer = pretrained(name)
      text = Array.new(300) { parts.sample(random:) }.join
      whole = tokenizer.tokenize(text, add_special_tokens: false).to_a
      41.times do |count|
        cut = tokenizer.tokenize(text, add_special_tokens: false, max_length: count)
        assert_equal whole.map { _1.first(count) }, cut.to_a, name
      end
    end
  end

  # One letter that is not ASCII sends all of a text through the library's own stages.
  def test_plain_ascii_is_tokenized_as_any_other_text
    random = Random.new(2)
    parts = [*" ".."~"] + ([" ", "  ", "\t", "\n", "\r", "'"] * 6) + %w[The 's 're 'll 'S TANNIN]
    %w[uncased cased old_added_tokens roberta gpt2].each do |name|
      tokenizer = pretrained(name)
      200.times do
        text = "#{Array.new(12) { parts.sample(random:) }.join}a"
        plain, other = [text, "#{text} é"].map { tokenizer.tokenize(_1, add_special_tokens: false) }
        count = other.offsets.count { |start, _| start < text.size }
        assert_equal other.to_a.map { _1.first(count) }, plain.to_a, text
      end
    end
  end

  # The whole text is refused for its whitespace.
  def test_truncation_does_not_read_what_it_drops
    roberta = pretrained("roberta")
    text = "#{"the cat " * 99}#{" " * 999_001}a"
    assert_refused(Tannin::InvalidArgumentError, "whitespace") { roberta.encode(text) }
    assert_equal roberta.encode("the cat " * 9).first(7), roberta.encode(text, max_length: 8)[..-2]
  end

  def test_a_batch_pads_to_a_fixed_length_or_not_at_all
    fixed = bert.tokenize_batch(["a", "b c d e"], max_length: 5, padding: :max_length)
    assert_equal [[2, 5, 3, 0, 0], [2, 6, 7, 8, 3]], fixed.ids
    assert_equal [[1, 1, 1, 0, 0], [1] * 5], fixed.attention_mask
    assert_equal [3, 4], bert.tokenize_batch(["a", "b c"]).ids.map(&:size)
    assert_equal [[]] * 6, bert.tokenize_batch([], padding: true).to_a
  end

  def test_an_empty_text_has_one_window
    assert_equal [[2, 5, 3, 3]], bert.windows("", first: "a", max_length: 4, stride: 9).ids
  end

  def test_an_id_gives_its_token
    assert_equal(["[CLS]", "a", nil, nil], [2, 5, 999, 2**40].map { bert.id_to_token(_1) })
  end

  def test_a_stream_after_a_prompt_keeps_the_space_at_the_join
    llama = pretrained("llama")
    prompt, whole = ["the cat 👋", "the cat 👋 the cat"].map { llama.encode(_1) }
    rest = whole.drop(prompt.size)
    assert_equal "the cat", llama.decode_stream(rest).to_a.join
    assert_equal " the cat", llama.decode_stream(rest, after: prompt).to_a.join
  end

  def test_bad_arguments_are_refused
    { "2 special tokens" => -> { bert.encode("a", max_length: 1) },
      "max_length" => -> { bert.tokenize("a", max_length: -1) },
      "String" => -> { bert.tokenize_batch(["a"], [nil]) },
      "texts must be an Array" => -> { bert.tokenize_batch("a") },
      "Array of 2" => -> { bert.tokenize_batch(%w[a b], ["a"]) },
      "with a max_length" => -> { bert.tokenize_batch(["a"], padding: :max_length) },
      "no padding token" => -> { pretrained("gpt2").tokenize_batch(["a"], padding: true) },
      "cannot advance" => -> { bert.windows("a b c d", first: "a", max_length: 6, stride: 2) } }
      .each { |phrase, call| assert_refused(Tannin::InvalidArgumentError, phrase, &call) }
  end
end
