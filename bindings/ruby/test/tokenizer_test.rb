# frozen_string_literal: true

require "json"
require "pathname"
require "timeout"
require_relative "test_helper"

# Tannin::Tokenizer on tiny vocabularies, against Python's.
class TokenizerTest < TanninTest
  TINY = File.join(__dir__, "fixtures/models")

  # What tests/fixtures/models_transformers.py wrote into a folder.
  def facts(folder) = JSON.parse(File.read("#{folder}/expected.json", encoding: "UTF-8"))

  def assert_tokenizes(tokenizer, folder)
    facts(folder)["texts"].each do |text, ids, decoded|
      assert_equal ids, tokenizer.encode(text), text
      assert_equal decoded, tokenizer.decode(ids)
      assert_equal decoded, tokenizer.decode_stream(ids).to_a.join
    end
  end

  def tokenizer(name = "gpt2")
    Tannin::Tokenizer.from_file(Pathname("#{TINY}/#{name}/tokenizer.json"))
  end

  def test_ids_and_text_are_those_of_python_with_no_padding_or_truncation
    %w[llama gpt2 bert].each { assert_tokenizes tokenizer(_1), "#{TINY}/#{_1}" }
  end

  # Python's ids for a text are repeated, since no word spans the token between two copies.
  def test_a_long_text_gives_the_ids_of_its_parts
    { "llama" => "<|im_end|>", "gpt2" => "<|endoftext|>", "bert" => "\n" }.each do |name, mark|
      model = tokenizer(name)
      ends = name == "bert" ? 1..-2 : (0..)
      texts, ids = facts("#{TINY}/#{name}")["texts"].transpose
      once = ids.flat_map { _1[ends] + [*model.token_to_id(mark)] }
      assert_equal once * 100, model.encode(texts.map { _1 + mark }.join * 100)[ends]
    end
  end

  # Every word is a token, so a cut in the wrong place would show as the unknown one.
  def test_a_long_text_is_cut_only_where_its_words_end
    bytes = { type: "ByteLevel", add_prefix_space: false, trim_offsets: false }
    regex = { type: "Split", pattern: { Regex: '\d{1,2}|\s+(?!\S)| ?[a-z]+' }, invert: false }
    { [bytes] => %w[Ġab Ġ Ġcd Ċ 123],
      [bytes.merge(add_prefix_space: true)] => %w[Ġab Ġ Ġcd Ċ 123],
      [{ type: "Digits", individual_digits: true }, bytes] => %w[Ġab Ġ Ġcd Ċ 1 2 3],
      [{ type: "Metaspace", replacement: "_", prepend_scheme: "first" }] => %W[_ab _ _cd\n123],
      [{ type: "Whitespace" }] => %w[ab cd 123],
      [regex.merge(behavior: "Isolated")] => [" ab", " ", " cd", "\n", "12", "3"] }
      .each do |pretokenizers, words|
      model = { type: "WordLevel", unk_token: "?", vocab: [*words, "?"].each_with_index.to_h }
      json = JSON.generate(model:, pre_tokenizer: { type: "Sequence", pretokenizers: })
      ids = Tannin::Tokenizer.from_str(json).encode(" ab  cd\n123" * 8000)
      assert ids == [*0...words.size] * 8000, "#{pretokenizers} gave #{ids.tally}"
    end
  end

  def test_calls_that_are_stopped_end_before_a_shorter_one_that_is_not
    model = tokenizer
    text = "the cat " * 1_000_000
    shorter, killed = [text[...4_000_000], text].map { |own| Thread.new { model.encode(own) } }
    Thread.pass until killed.status == "sleep"
    assert_nil killed.kill.value
    assert_raises(Timeout::Error) { Timeout.timeout(0.01) { model.encode(text) } }
    assert_predicate shorter, :alive?
    assert_tokenizes model, "#{TINY}/gpt2"
  ensure
    shorter&.kill&.join
  end

  def test_what_is_past_a_limit_is_refused
    error = Tannin::InvalidArgumentError
    assert_refused(error, "67108864 bytes") { tokenizer.encode("a" * ((2**26) + 1)) }
    ids = Tannin.zeros((2**26) + 1, dtype: :int32)
    assert_refused(error, "67108864 ids") { tokenizer.decode(ids) }
    assert_refused(error, "whitespace") { tokenizer.encode("#{" " * 999_001}the cat") }
    json = JSON.generate(model: { type: "Unigram", unk_id: 0, vocab: [["a" * 1025, 0]] })
    assert_refused(Tannin::FormatError, "1024 bytes") { Tannin::Tokenizer.from_str(json) }
    Dir.mktmpdir do |folder|
      File.open(path = "#{folder}/sparse", "w") { _1.truncate((2**28) + 1) }
      assert_refused(Tannin::FormatError, "268435456") { Tannin::Tokenizer.from_file(path) }
    end
  end

  def test_special_tokens_can_be_left_out_or_shown
    bert = tokenizer("bert")
    assert_equal [[2, 4, 3], [4]], [bert.encode("a"), bert.encode("a", add_special_tokens: false)]
    ids = Tannin.tensor([2, 4, 3], dtype: :int32)
    assert_equal "[CLS] a [SEP]", bert.decode(ids, skip_special_tokens: false)
    assert_equal [3, nil, 65], [bert.token_to_id("[SEP]"), bert.token_to_id("é"), bert.vocab_size]
  end

  def test_a_stream_yields_each_character_as_soon_as_it_is_whole
    events = []
    ids = tokenizer.encode("a👋b").lazy.map { |id| id.tap { events << :id } }
    tokenizer.decode_stream(ids) { events << _1 }
    assert_equal [:id, "a", :id, :id, :id, :id, "👋", :id, "b"], events
    assert_equal ["a", "\uFFFD"], tokenizer.decode_stream(tokenizer.encode("a👋")[..2]).to_a
  end

  # A stream that decoded all that it holds at each id would not finish.
  def test_a_stream_may_hold_back_many_ids
    model = tokenizer
    broken, wave = ["\uFFFD", "👋"].map { model.encode(_1) }
    [broken, wave.first(1), wave.last(1), [0]].each do |run|
      ids = (run * 30_000) + wave
      assert model.decode(ids) == model.decode_stream(ids).to_a.join
    end
  end

  def test_an_id_past_the_vocabulary_is_skipped
    ids = tokenizer.encode("a👋b").insert(2, 320)
    assert_equal ["a👋b"] * 2, [tokenizer.decode(ids), tokenizer.decode_stream(ids).to_a.join]
  end

  def test_a_stream_joins_the_bytes_that_a_vocabulary_falls_back_on
    vocab = Array.new(256) { [format("<0x%02X>", _1), _1] }.to_h
    json = JSON.generate(model: { vocab:, merges: [] }, decoder: { type: "ByteFallback" })
    pieces = ["é", "👋", "#{"\uFFFD" * 9}日", "本"]
    assert_equal pieces, Tannin::Tokenizer.from_str(json).decode_stream(pieces.join.bytes).to_a
  end

  def test_text_in_any_encoding_gives_the_same_ids
    text = "crème"
    others = [text.b, text.encode("ISO-8859-1"), text.encode("UTF-16LE"),
              text.dup.force_encoding("US-ASCII")]
    assert_equal [tokenizer.encode(text)] * 4, others.map { tokenizer.encode(_1) }
  end

  def test_bad_arguments_are_refused
    error = Tannin::InvalidArgumentError
    assert_refused(error, "UTF-8") { tokenizer.encode("\xFF") }
    assert_refused(error, "String") { tokenizer.encode(nil) }
    assert_refused(error, "true or false") { tokenizer.encode("a", add_special_tokens: 0) }
    assert_refused(error, "id #{2**40}") { tokenizer.decode([1, 2**40]) }
    [[-1], [1.5], [[1]], nil].each { |ids| assert_refused(error, "ids") { tokenizer.decode(ids) } }
    assert_refused(error, "Enumerable") { tokenizer.decode_stream(3) }
    [nil, "a\0"].each { |path| assert_refused(error, "path") { Tannin::Tokenizer.from_file(path) } }
  end

  def test_a_file_that_is_missing_or_something_else_is_named_for_what_it_is
    ["#{TINY}/absent.json", TINY].each do |path|
      assert_refused(Tannin::FileError, path.inspect) { Tannin::Tokenizer.from_file(path) }
    end
    { "version https://git-lfs.github.com/spec/v1\n" => "git lfs pull",
      "\uFEFF\n<!DOCTYPE html>" => "HTML page" }.each do |text, phrase|
      Dir.mktmpdir do |folder|
        File.write(path = "#{folder}/é.json", text)
        assert_refused(Tannin::FormatError, path, phrase) { Tannin::Tokenizer.from_file(path) }
      end
    end
  end

  def test_a_damaged_file_is_refused_in_silence
    json = File.read("#{TINY}/gpt2/tokenizer.json")
    precompiled = '"normalizer": {"type": "Precompiled", "precompiled_charsmap": ""}'
    printed = capture_subprocess_io do
      ["", "{}", "<html>", json[..999], json.sub('"normalizer": null', precompiled)].each do |text|
        assert_refused(Tannin::FormatError, "tokenizer.json") { Tannin::Tokenizer.from_str(text) }
      end
    end
    assert_equal ["", ""], printed
  end

  def test_it_keeps_no_thread_and_works_after_a_fork
    skip "threads are counted through Linux's /proc" unless File.directory?("/proc/self/task")
    assert_equal "0 true", assert_ruby("-e", <<~RUBY)
      require "tannin"
      before = Dir.children("/proc/self/task").size
      tokenizer = Tannin::Tokenizer.from_file("#{TINY}/bert/tokenizer.json")
      ids = tokenizer.encode("the cat " * 5000)
      print Dir.children("/proc/self/task").size - before, " "
      print Process.wait2(fork { exit!(tokenizer.encode("the cat " * 5000) == ids) }).last.success?
    RUBY
  end
end
