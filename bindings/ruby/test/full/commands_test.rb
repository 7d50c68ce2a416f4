# frozen_string_literal: true

require_relative "../test_helper"

# The commands with which the documentation runs the examples, on the real models.
class CommandsTest < TanninTest
  MODELS = %w[HuggingFaceTB/SmolLM2-135M-Instruct distilbert/distilgpt2
              sentence-transformers/all-MiniLM-L6-v2].freeze
  FILES = { "book.txt" => "It was a dark and stormy night.\n" * 500,
            "notes.txt" => "Buy milk.\nPush to main, and the site is released.\n",
            "faq.tsv" => "When are you open?\tFrom nine to five.\n" }.freeze

  def setup = fetch_or_skip(MODELS)

  def test_the_readme_gives_what_it_says
    assert_ruby("-e", checked_examples("README.md"))
  end

  def test_each_succeeds_in_the_order_given
    lines = PAGES.flat_map { code_blocks(_1, "sh") }.join.lines.grep(%r{\Aruby examples/})
    Dir.mktmpdir do |folder|
      File.symlink("#{ROOT}/examples", "#{folder}/examples")
      FILES.each { |name, text| File.write("#{folder}/#{name}", text) }
      outputs = lines.uniq { _1.sub(/\s+#.*/, "") }.to_h { [_1, assert_shell(_1, folder)] }
      { "search.rb" => /deploy\?\n.*Push to main/, "--adapter" => /From nine to five/ }
        .each { |word, answer| assert_match answer, outputs.find { _1.first.include?(word) }.last }
    end
  end
end
