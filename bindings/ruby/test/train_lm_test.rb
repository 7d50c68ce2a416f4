# frozen_string_literal: true

require_relative "test_helper"
require_relative "../../../examples/ruby/train_lm/corpus"
require "pty"

# examples/ruby/train_lm.rb, for a few steps.
class TrainLMTest < TanninTest
  SCRIPT = "#{ROOT}/examples/ruby/train_lm.rb".freeze

  def setup
    @folder = Dir.mktmpdir
    @text = "#{@folder}/text.txt"
    File.write(@text, "Größe zählt nicht.\n" * 60)
  end

  def teardown = FileUtils.remove_entry(@folder)

  def command(out, steps = 30) = [SCRIPT, @text, "--steps=#{steps}", "--out=#{@folder}/#{out}"]

  def written(out) = Dir["#{@folder}/#{out}/*"].to_h { [File.basename(_1), File.binread(_1)] }

  # Presses Ctrl-C on a terminal as soon as there is a bar, and gives all that was shown.
  def interrupted(arguments)
    shown = +""
    PTY.spawn(RbConfig.ruby, "-I#{ROOT}/bindings/ruby/lib", *arguments) do |screen, keys, pid|
      shown << screen.gets("s left")
      keys.write("\C-c")
      loop { shown << screen.readpartial(1024) }
    rescue Errno::EIO, EOFError
      Process.wait(pid)
    end
    shown
  end

  def test_it_learns_a_text_and_a_run_that_was_stopped_ends_just_as_one_that_was_not
    whole = assert_ruby(*command("whole")).force_encoding("UTF-8")
    assert_operator whole[/validation loss (\S+)/, 1].to_f, :<, 0.5
    assert_includes whole.split("it goes on:").last, "zählt"
    assert_match(/<polyline points="([\d.]+ ){61}[\d.]+"/, written("whole")["loss.svg"])

    assert_match(%r{\] 1/30 .*Saved at step}m, interrupted(command("parts")))
    assert_includes assert_ruby(*command("parts")), "Resuming from step"
    assert written("whole") == written("parts"), "the files differ"
  end

  def test_it_trains_on_the_docs_by_default_and_resumes_on_no_other_text
    assert_ruby(*(command("docs", 1) - [@text]))
    output, status = ruby(*command("docs"))
    refute_predicate status, :success?
    assert_includes output, "another text"
  end

  def test_a_run_that_diverges_leaves_the_last_checkpoint
    assert_ruby(*command("out", 1))
    path = "#{@folder}/out/checkpoint.safetensors"
    file = Tannin::TensorFile.new(path)
    huge = file.to_h.transform_values { _1.ndim == 2 ? _1 * 1e38 : _1 }
    Tannin.save(path, huge, metadata: file.metadata)
    before = written("out")
    output, status = ruby(*command("out", 2))
    refute_predicate status, :success?
    assert_includes output, "diverged"
    assert before == written("out"), "the files changed"
  end

  def test_it_replaces_no_picture_but_its_own
    File.write("#{@folder}/loss.svg", "<svg/>")
    assert_includes ruby(*command(".")).first, "give a new --out"
    assert_equal "<svg/>", File.read("#{@folder}/loss.svg")
  end

  def test_a_text_that_is_short_unreadable_or_absent_gets_one_line
    File.write(@text, "Größe\n".encode("Windows-1252") * 200)
    assert_match(/\A#{@text}, line 1, is not UTF-8.*\n\z/, ruby(*command("out")).first)
    File.write(@text, "Too short.")
    assert_equal "The text has 10 bytes; give at least 650\n", ruby(*command("out")).first
    File.delete(@text)
    assert_match(/\ANo such file.*text.txt\n\z/, ruby(*command("out")).first)
  end

  def test_a_byte_order_mark_and_any_line_end_give_the_same_corpus
    text = "In the café.\n" * 9
    marked = %w[UTF-8 UTF-16BE UTF-32LE].map { "\uFEFF#{text}".encode(_1) }
    [*marked, *["\r", "\r\n"].map { text.gsub("\n", _1) }].each do |saved|
      File.binwrite(@text, saved)
      assert_equal Digest::SHA256.hexdigest(text), Corpus.new([@text], 4).digest
    end
  end
end
