# frozen_string_literal: true

require_relative "test_helper"
require_relative "../../../examples/ruby/support/text"

# How the examples read text files.
class TextTest < TanninTest
  TABLE = "Who?\tthe cat\nWhere?\tin the café\n"

  def read(how, text)
    Dir.mktmpdir do |folder|
      File.binwrite("#{folder}/file", text)
      Text.public_send(how, "#{folder}/file")
    end
  end

  def refusal(...) = assert_raises(Text::Unreadable) { read(...) }.message

  def test_a_byte_order_mark_and_any_line_end_give_the_same_text
    marked = %w[UTF-8 UTF-16LE UTF-16BE UTF-32LE].map { "\uFEFF#{TABLE}".encode(_1) }
    ends = ["\r", "\r\n", "\r\r\n"].map { TABLE.gsub("\n", _1) }
    (marked + ends).each { assert_equal TABLE, read(:read, _1) }
  end

  def test_text_that_does_not_say_what_it_is_is_refused_with_its_line
    { TABLE.encode("Windows-1252") => 2, TABLE.encode("UTF-16LE") => 1 }.each do |text, line|
      assert_includes refusal(:lines, text), "/file, line #{line}, is not UTF-8"
    end
    cut = "\uFEFF#{TABLE}".encode("UTF-16LE").b.chop
    assert_match(%r{/file is damaged: incomplete .* UTF-16LE}, refusal(:lines, cut))
  end

  def test_blank_lines_and_empty_last_columns_are_left_out
    assert_equal ["a b", "c"], read(:lines, " a b\u00A0\n\n\t\n\uFEFFc")
    assert_equal [%w[a b], %w[c d]], read(:pairs, "\na\t b\t\t\n\t\t\nc\td")
    %i[lines pairs].each { assert_includes refusal(_1, " \n"), "has no text" }
  end

  def test_the_quotes_of_a_spreadsheet_go_and_others_stay
    { %("Say ""hi""") => %(Say "hi"), %("one\n\ntwo") => "one\n\ntwo" }.each do |cell, text|
      assert_equal [[text, text]] * 2, read(:pairs, "#{cell}\t#{cell}\n" * 2)
    end
    typed = [[%(12"), %("a" or "b")], [%("Hi," I said), %(say "no)]]
    assert_equal typed, read(:pairs, typed.map { _1.join("\t") }.join("\n"))
  end

  def test_a_stray_quote_is_refused_with_its_line_and_joins_no_rows
    assert_includes refusal(:pairs, %(a\tb\nc\t"d\ne\tf\n)), "/file, line 2, opens a quote"
    assert_includes refusal(:pairs, %(a\tb\nc\t"d\ne\t12"\n)), "/file, line 2, needs two"
  end

  def test_a_row_that_is_not_a_pair_is_refused_with_its_line
    ["a", "a,b", "a\t", "\tb", "a\tb\tc", "a\t\tb", %(a\t"")].each do |row|
      assert_includes refusal(:pairs, %(q\t"one\ntwo"\n\n#{row}\n)), "/file, line 4, needs two"
    end
  end
end
