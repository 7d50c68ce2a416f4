# frozen_string_literal: true

require "json"
require_relative "test_helper"

# Reading users' text files, and splitting rows.
class DatasetTest < TanninTest
  TABLE = %(text,label\n"a, ""b""",né\nc d,oui\n)
  LABELED = [['a, "b"', "né"], ["c d", "oui"]].freeze
  ANSWERS = "Who?\tthe cat\nWhere?\tin the café\n"
  CHATS = [["Who?", "the cat"], ["Where?", "in the café"]].map do |question, answer|
    [{ role: "user", content: question }, { role: "assistant", content: answer }]
  end.freeze

  def read(kind, bytes, name: "café.txt", **options)
    Dir.mktmpdir do |folder|
      File.binwrite(path = "#{folder}/#{name}", bytes)
      Tannin::Dataset.public_send("read_#{kind}", path.b, **options).to_a
    end
  end

  def assert_malformed(kind, cases, **options)
    cases.each do |bytes, phrase|
      assert_refused(Tannin::FormatError, "café", phrase) { read(kind, bytes, **options) }
    end
  end

  def test_any_encoding_with_a_mark_and_any_line_ends_give_the_same_rows
    samples = { labeled: [TABLE, LABELED], chats: [ANSWERS, CHATS],
                lines: ["\n é\u00A0\n \nb c", ["é", "b c"]] }
    samples.each do |kind, (text, rows)|
      assert_equal rows, read(kind, text)
      %w[UTF-8 UTF-16LE UTF-16BE UTF-32LE].product(["\r\n", "\r", "\r\r\n"]) do |encoding, ending|
        assert_equal rows, read(kind, "\uFEFF#{text.gsub("\n", ending)}".encode(encoding))
      end
    end
  end

  def test_a_file_that_is_no_text_is_refused
    assert_malformed :lines, { ANSWERS.encode("Windows-1252") => "line 2, is not UTF-8",
                               "a".encode("UTF-16LE") => "NUL", " \n" => "has no text",
                               "\uFEFFab".encode("UTF-16LE").b.chop => "damaged" }
    ["#{__dir__}/absent", __dir__].each do |path|
      assert_refused(Tannin::FileError, path) { Tannin::Dataset.read_lines(path) }
    end
  end

  def test_a_labeled_table_is_read_as_spreadsheets_save_it
    titled = %(Text, with its label\n\nLabel;No.;"Text "\nné;1;"a, ""b"""\n;;\noui;2;"c\nd";\n)
    [titled, titled.tr(";", "\t"), "sep=|\n#{titled.tr(";", "|")}",
     TABLE + TABLE.unicode_normalize(:nfd)].each { assert_equal LABELED, read(:labeled, _1) }
    assert_equal LABELED, read(:labeled, TABLE.sub("text,label", "Body,Queue"), text: :body,
                                                                                label: "QUEUE")
  end

  def test_a_labeled_row_that_is_unclear_is_refused_with_its_line
    assert_malformed :labeled, { TABLE.sub("label", "class") => "no header",
                                 "text,label\n" => "no text", "text,label,text" => "one column",
                                 "Title\n#{TABLE}\"open" => "line 5, opens a quote",
                                 "#{TABLE}alone\n" => "line 4, needs one text",
                                 "#{TABLE}\none, two,oui\n" => "line 5, needs one text",
                                 "#{TABLE}e,Oui." => 'line 4, has the label "Oui."' }
  end

  def test_chats_come_from_a_table_or_from_json_lines
    assert_equal CHATS, read(:chats, %(\n"Who?"\t the cat\u00A0\t\t\n\t\nWhere?\t"in the café"))
    lines = CHATS.map { "#{JSON.generate(messages: _1, id: 1)}\r\n\r\n" }.join
    assert_equal CHATS, read(:chats, "\uFEFF#{lines}", name: "a.JSONL")
  end

  def test_a_chat_that_is_unclear_is_refused_with_its_line
    assert_malformed :chats, { "Question\tAnswer\n#{ANSWERS}" => "line 1, is a header",
                               %(a\tb\nc\t"d\ne\tf\n) => "line 2, opens a quote",
                               %(a\tb\nc\t"d\ne\t12"\n) => "line 2, needs two",
                               %(q\t"one\ntwo"\n\na,b\n) => "line 4, needs two",
                               "\tb" => "line 1, needs two" }
    assert_malformed :chats, { "\n{\n}" => "line 2, is not valid JSON", "[]" => "needs an object",
                               '{"prompt": "a"}' => "needs an object",
                               '{"messages": [{"role": "Assistant"}]}' => "whose role",
                               '{"messages": [{}], "tools": [{}]}' => "has tools" },
                     name: "café.jsonl"
  end

  def test_a_split_has_each_row_once_and_follows_its_seed
    data = Tannin::Dataset.new(1..100)
    training, held_out = data.split(test_size: 0.29)
    assert_equal [71, 29, data.to_a], [training.size, held_out.size, [*training, *held_out].sort]
    assert_equal held_out.to_a, data.split(test_size: 0.29).last.to_a
    refute_equal held_out.sort, data.split(test_size: 0.29, seed: 1).last.sort
    [0, 1, 0.001].each do |test_size|
      assert_refused(Tannin::InvalidArgumentError, "empty") { data.split(test_size:) }
    end
  end

  def test_a_rare_label_is_never_only_held_out
    data = Tannin::Dataset.new([["x", :rare], *Array.new(9) { [_1.to_s, "common"] }])
    20.times do |seed|
      training, held_out = data.split(test_size: 0.5, seed:)
      assert_equal [%w[common rare], 5], [training.labels, held_out.size]
    end
  end
end
