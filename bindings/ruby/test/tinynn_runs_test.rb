# frozen_string_literal: true

require "etc"
require "time"
require "tmpdir"
require_relative "test_helper"
require "tannin/tinynn"

# What toy's commands use around a model: its file's layout, a corpus, a run's folder and events.
class TinyNNRunsTest < TanninTest
  def setup = @folder = File.realpath(Dir.mktmpdir)

  def teardown
    TinyNN.tnn_events_close
    FileUtils.remove_entry(@folder)
  end

  def with_model(gate, metadata)
    tensors = { (gate ? "blk.0.ffn_gate.weight" : "other") => Tannin.zeros(gate || 1) }
    Tannin.save(path = "#{@folder}/model.gguf", tensors, metadata:)
    yield file = TinyNN.tnn_gguf_load(path)
  ensure
    TinyNN.tnn_gguf_free(file)
  end

  def test_the_flag_decides_the_layout_and_then_the_gate
    { [[6, 4], "qwen3", nil] => ["qwen3", 1], [[4, 6], "llama", nil] => ["llama", 0],
      [[4, 4], "llama", nil] => ["llama", 0], [[4, 4], "llama", true] => ["llama", 1],
      [[6, 4], "llama", false] => ["llama", 0], [nil, "olmoe", nil] => ["olmoe", 1],
      [nil, "gpt2", nil] => ["", 0] }.each do |(gate, name, flag), expected|
      metadata = { "#{name}.embedding_length" => 4, "toy.ggml_native" => flag }.compact
      with_model(gate, metadata) do |file|
        found = [TinyNN.tnn_gguf_arch_prefix(file), TinyNN.tnn_gguf_is_native_layout(file)]
        assert_equal expected, found
      end
    end
  end

  def test_integers_are_read_from_an_array
    with_model(nil, { "types" => [3, 0], "words" => ["a"] }) do |file|
      asked = [["types", 0], ["types", 1], ["types", 2], ["types", -1], ["words", 0], ["absent", 0]]
      assert_equal [3, 0, -1, -1, -1, -1], asked.map { TinyNN.tnn_gguf_arr_i32(file, *_1) }
    end
  end

  def test_a_corpus_is_read_as_far_as_it_goes
    File.binwrite(path = "#{@folder}/corpus", [1.5, 7, -8, 0].pack("fl2c"))
    assert_equal 2, TinyNN.tnn_read_i32_file(path, 4, 3, tokens = [0, 0, 9])
    assert_equal 1, TinyNN.tnn_read_f32_file(path, 0, 1, floats = [0.0, 2.0])
    assert_equal [[7, -8, 9], [1.5, 2], 13], [tokens, floats, TinyNN.tnn_file_size(path)]
    assert_predicate TinyNN.tnn_read_i32_file("#{path}.absent", 0, 1, tokens), :negative?
    assert_includes TinyNN.tnn_last_error, "corpus.absent"
    assert_raises(ArgumentError) { TinyNN.tnn_read_i32_file(path, 0, 4, tokens) }
  end

  def test_a_link_replaces_a_link_but_no_file
    run, link = %w[run latest.gguf].map { "#{@folder}/#{_1}" }
    assert_equal [0, 0, -1], [run, run, "#{run}/a/b"].map { TinyNN.tnn_filesystem_mkdir(_1) }
    File.write(model = "#{run}/step.gguf", "kept")
    assert_equal [0, 0], [run, model].map { TinyNN.tnn_filesystem_symlink(_1, link) }
    assert_equal [-1, "kept"], [TinyNN.tnn_filesystem_symlink(run, model), File.read(link)]
    File.symlink(@folder, "#{run}/loop")
    lists = [@folder, "#{run}/a"].map { TinyNN.tnn_list_ggufs(_1) }
    assert_equal ["#{link}\n#{model}\n", ""], lists
  end

  def test_events_are_lines_that_can_be_read_at_once
    path = "#{@folder}/events.jsonl"
    texts = %i[tnn_events_open tnn_events_open tnn_events_open_trunc].map do |open|
      TinyNN.tnn_events_emit("dropped")
      assert_equal [0, -1, 1], [*Array.new(2) { TinyNN.send(open, path) }, TinyNN.tnn_events_active]
      TinyNN.tnn_events_emit("{}")
      assert_predicate TinyNN.tnn_events_now_seconds, :positive?
      File.read(path).tap { TinyNN.tnn_events_close }
    end
    assert_equal ["{}\n", "{}\n{}\n", "{}\n"], texts
    assert_equal [0, 0], [TinyNN.tnn_events_active, TinyNN.tnn_events_now_seconds]
  end

  def test_provenance_is_what_ruby_sees
    name, system, machine = Etc.uname.values_at(:nodename, :sysname, :machine)
    found = %w[name os arch].map { TinyNN.send(:"tnn_provenance_host_#{_1}") }
    assert_equal [name, system.downcase, machine], found
    before = Time.now.floor - 1
    assert_operator before..Time.now.ceil + 60, :cover?, Time.iso8601(TinyNN.tnn_events_iso8601_now)
  end
end
