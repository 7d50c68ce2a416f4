# frozen_string_literal: true

require_relative "encoders_helper"

# search.rb and classify.rb, as a user runs them.
class EncoderExamplesTest < TanninTest
  include EncoderAssertions

  LINE = "The café on the corner serves a very good crème brûlée."
  ROWS = Array.new(20) { _1.even? ? ["cat, cat #{_1}", "né"] : ["zzz \"z\" #{_1}", "oui"] }.freeze

  def file_with(bytes) = "#{scratch}/data".tap { File.binwrite(_1, bytes) }

  def search(*arguments)
    run_example("search", "--model", folder_of("bert embedding"), *arguments,
                env: { "LC_ALL" => "C" })
  end

  def classify(bytes, *arguments)
    run_example("classify", "--model", folder_of("bert embedding"), "--data", file_with(bytes),
                "--out", scratch, *arguments)
  end

  def table
    [%w[text label], *ROWS].map { |text, label| %("#{text.gsub('"', '""')}",#{label}\n) }.join
  end

  def assert_one_line(phrase, result)
    assert_equal ["", false], result.values_at(0, 2)
    assert_match(/\A\w+\.rb: .*#{phrase}.*\n\z/, result[1])
  end

  def test_search_finds_a_line_from_itself_however_its_file_was_saved
    text = "\uFEFF#{LINE} \r\n\r\nthe cat\ra dog"
    [[], *[text, text.encode("UTF-16LE")].map { ["--file", file_with(_1)] }].each do |file|
      assert_equal ["#{LINE}\n   1.00  #{LINE}\n", "", true], search(*file, "--top", "1", LINE)
    end
  end

  def test_a_mistake_in_a_search_is_one_line
    { [] => "give a query", %w[--top x a] => "--top", ["caf\xE9"] => "UTF-8",
      %w[--file absent a] => "absent", ["--file", file_with("caf\xE9"), "a"] => "UTF-8",
      ["--file", file_with(" \n"), "a"] => "no text" }.each do |arguments, phrase|
      assert_one_line phrase, search(*arguments)
    end
  end

  def test_classify_learns_and_saves_a_folder_for_the_pipeline
    output, bar, = classify(table, "--epochs", "20", "--lr", "0.01", "--out", folder = scratch)
    assert_includes output, "accuracy: 100% of 4 rows"
    assert_includes bar, "[#{"#" * 30}]"
    assert_equal "né", Tannin.pipeline("text-classification", folder).call("cat, cat")[:label]
  end

  def test_a_table_that_cannot_be_learnt_from_is_refused_in_one_line
    { table.encode("Windows-1252") => "line 2, is not UTF-8", table.gsub("oui", "né") => "2 labels",
      table.lines.first(5).join => "more rows" }
      .each { |bytes, phrase| assert_one_line phrase, classify(bytes) }
  end
end
