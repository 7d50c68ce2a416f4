# frozen_string_literal: true

require_relative "test_helper"

# The Ruby in the documentation runs, and no block in another language is without its test.
class DocsTest < TanninTest
  # The GPU page runs on the stand-in, in cuda_test.rb, and those that download models in full/.
  def test_the_examples_give_what_they_say
    pages = pages_with("ruby") - %w[chat gpu hub models server web].map { "docs/#{_1}.md" }
    pages.each { assert_ruby("-e", checked_examples(_1, except: /Tannin\.pipeline/)) }
  end

  def test_the_picture_of_a_plan_has_the_labels_and_edges_that_its_example_gives
    dot = assert_ruby("-e", "#{code_blocks("docs/ruby-sessions.md", "ruby").join}print dot")
    svg = read_page("docs/plan.svg").gsub("&#39;", "'").gsub("&#45;&gt;", " -> ")
    labels = dot.scan(/"([^"]*)"|label=(fused)/).flatten.compact - ["\\n"]
    assert_equal labels.sort, svg.scan(%r{>([^<]+)</text>}).flatten.sort
    assert_equal(*[dot, svg].map { _1.scan(/n\d+ -> n\d+/).uniq.sort })
  end

  # tests/c/docs.sh has C, CMake and the messages, and rustdoc has Rust.
  def test_every_block_is_in_a_language_that_is_tested
    languages = PAGES.flat_map { read_page(_1).scan(/^( *```.*?)\n.*?^ *```$/m) }.flatten.uniq
    assert_equal %w[c cmake ruby rust sh text].map { "```#{_1}" }, languages.sort
    assert_equal pages_with("rust").sort, read_page("src/lib.rs").scan(%r{docs/\S+?\.md}).sort
  end

  # tests/c/docs.sh has the C page's commands, and full/commands_test.rb the examples'.
  def test_every_command_is_run_by_a_test_or_is_one_of_the_build
    others = pages_with("sh") - %w[docs/c.md docs/server.md docs/toy.md]
    commands = others.flat_map { code_blocks(_1, "sh") }.join.lines
    assert_empty commands.grep_v(%r{\A(make |cargo test |ruby examples/)})
  end

  def test_every_make_target_that_is_named_exists
    named = PAGES.flat_map { read_page(_1).scan(/(?:`|^)make ([a-z-]+)(?=`|$| +[#A-Z])/) }.flatten
    assert_includes named, "demo"
    assert_empty named - read_page("Makefile").scan(/^([a-z-]+):/).flatten
  end

  def test_the_commands_for_toy_bind_its_calls_and_link_the_library
    Dir.mktmpdir do |folder|
      toy = FileUtils.mkdir_p("#{folder}/path/to/toy/tinynn").first
      File.write("#{toy}/ab_smoke.rb", "print TinyNN.tnn_backend_name(TinyNN.tnn_session_new(0))")
      assert_match(/cpu\z/, assert_shell(code_blocks("docs/toy.md", "sh").join, folder))
      assert File.identical?(Tannin.library_path, "#{toy}/libtinynn_ggml_shared.so")
    end
  end
end
