# frozen_string_literal: true

require_relative "tokenizers_helper"

# Tokenizers from tiny folders and GGUF files, against `AutoTokenizer`.
class TokenizerPretrainedTest < TanninTest
  include TokenizerAssertions

  CASES.each do |name, facts|
    define_method("test_#{name}_is_as_in_transformers_and_stays_so_when_saved") do
      tokenizer = pretrained(name)
      assert_like_transformers tokenizer, facts
      # The folder has another tokenizer's files, which must not count any more.
      with_folder("old_added_tokens") do |folder|
        assert_nil tokenizer.save_pretrained(folder)
        saved = Tannin::Tokenizer.from_pretrained(folder)
        assert_like_transformers saved, facts
      end
    end
  end

  %w[uncased cased roberta qwen2 unigram].each do |name|
    define_method("test_#{name}_in_a_gguf_gives_what_its_folder_gives") do
      tokenizer = Tannin::Tokenizer.from_pretrained("#{VOCABULARIES}/#{name}.gguf")
      facts = CASES[name]
      facts = facts.merge("answers" => facts["answers"].reject { _1[0]["padding"] })
      assert_answers tokenizer, facts
      assert_equal facts.values_at("pad_id", "type_ids?"), [tokenizer.pad_id, tokenizer.type_ids?]
      assert_equal(facts["decoded"], facts.dig("answers", 0, 1, "ids").map { tokenizer.decode(_1) })
    end
  end

  # SentencePiece puts a space before one that is there, and after a special token. `transformers`
  # does neither, so it is given those spaces.
  def test_sentence_pieces_in_a_gguf_get_a_space_before_every_text
    tokenizer = Tannin::Tokenizer.from_pretrained("#{VOCABULARIES}/llama.gguf")
    call, expected = CASES["llama"]["answers"].first
    plain = call["texts"].zip(expected["ids"]).reject { |text, _| text.match?(/\A[ ▁]|</) }
    assert_operator plain.size, :>, 3
    plain.each { |text, ids| assert_equal ids, tokenizer.encode(text) }
    assert_equal pretrained("llama").encode("  the</s> cat"), tokenizer.encode(" the</s>cat")
  end

  def test_files_as_windows_saves_them_give_the_same_tokens
    windows = ->(text) { "\uFEFF#{text.gsub("\n", "\r\n")}\r\n" }
    %w[uncased roberta unigram].each do |name|
      files = CASES[name]["files"].transform_values do |content|
        windows.call(content.is_a?(String) ? vocabulary(content) : JSON.pretty_generate(content))
      end
      assert_like_transformers pretrained(name, files), CASES[name]
    end
  end

  def test_lines_may_end_in_spaces_or_in_a_lone_carriage_return
    { "uncased" => %w[vocab.txt uncased.txt], "roberta" => %w[merges.txt merges.txt] }
      .to_a.product([" \n", "\r"]) do |(name, (file, source)), ending|
      text = "#{vocabulary(source)}  \n".gsub("\n", ending)
      assert_like_transformers pretrained(name, { file => text }), CASES[name]
    end
  end

  def test_json_as_python_writes_it_is_read
    config = '{"a": [NaN, -Infinity], "b": "\\"", "unk_token": "NaN", "model_max_length": Infinity}'
    vocab = vocabulary("uncased.txt").sub("[UNK]", "NaN")
    tokenizer = pretrained("uncased", { "tokenizer_config.json" => config, "vocab.txt" => vocab })
    assert_equal [nil, [2, 1, 3]], [tokenizer.max_length, tokenizer.encode("7")]
  end

  def test_a_setting_that_is_not_supported_is_refused_by_name
    { { tokenizer_class: "T5Tokenizer" } => "T5Tokenizer",
      { tokenizer_class: "GPT2Tokenizer" } => "WordPiece model",
      { do_lower_case: "false" } => "do_lower_case", { truncation_side: "up" } => "truncation_side",
      { fix_mistral_regex: true } => "fix_mistral_regex", { cls_token: nil } => "cls_token",
      { sep_token: 3 } => "sep_token", { unk_token: "<?>" } => "<?>" }.each do |config, phrase|
      files = { "tokenizer_config.json" => config }
      assert_refused(Tannin::FormatError, phrase) { pretrained("accents_stripped", files) }
    end
  end

  def test_a_folder_that_lacks_a_file_or_has_a_damaged_one_is_refused
    [["uncased", { "vocab.txt" => nil }, "no vocab.txt"],
     ["uncased", { "config.json" => nil }, "name a tokenizer_class"],
     ["uncased", { "config.json" => { model_type: "t5" } }, '"t5"'],
     ["uncased", { "config.json" => "[]" }, "config.json is not a JSON object"],
     ["uncased", { "config.json" => "<html>" }, "config.json is not valid JSON: it is an HTML"],
     ["uncased", { "vocab.txt" => "version https://git-lfs.github.com" }, "git lfs pull"],
     ["uncased", { "vocab.txt" => "[UNK]\n".encode("UTF-16") }, "UTF-16"],
     ["uncased", { "vocab.txt" => "[UNK]\n\xE8\n" }, "line 2 is not UTF-8"],
     ["uncased", { "vocab.txt" => "\n[UNK]\n" }, "first line is blank"],
     ["roberta", { "merges.txt" => nil }, "no merges.txt"],
     ["roberta", { "merges.txt" => "t h\nth\n" }, "merges.txt: line 2"],
     ["unigram", { "tokenizer.json" => nil, "tokenizer.model" => "x" }, "SentencePiece"]]
      .each { |*files, phrase| assert_refused(Tannin::FormatError, phrase) { pretrained(*files) } }
  end

  # The tiny RoBERTa's vocabulary, with another value for one key.
  def changed_gguf(key, value)
    metadata = Tannin::TensorFile.new("#{VOCABULARIES}/roberta.gguf").metadata
    Dir.mktmpdir do |folder|
      path = "#{folder}/m.gguf"
      Tannin.save(path, {}, metadata: metadata.merge("tokenizer.ggml.#{key}" => value))
      Tannin::Tokenizer.from_pretrained(path)
    end
  end

  def test_tekken_and_gpt_4o_split_words_by_case
    { "tekken" => "get|HTTPName|'s| |2|0|4|8|;\n/|x", "gpt-4o" => "get|HTTPName's| |204|8|;\n/|x" }
      .each do |pre, words|
      tokenizer = changed_gguf("pre", pre)
      found = tokenizer.tokenize(words.delete("|"), add_special_tokens: false)
      groups = found.ids.group_by.with_index { |_, at| found.word_ids[at] }.values
      assert_equal words, groups.map { tokenizer.decode(_1) }.join("|")
    end
  end

  def test_a_gguf_with_another_vocabulary_is_refused_by_name
    { "model" => %w[rwkv rwkv], "pre" => %w[falcon falcon], "token_type" => [[1], "1 items"],
      "padding_token_id" => [320, "past its last"], "merges" => [["a ?"], "a?"] }
      .each do |key, (value, phrase)|
      assert_refused(Tannin::FormatError, phrase) { changed_gguf(key, value) }
    end
  end
end
