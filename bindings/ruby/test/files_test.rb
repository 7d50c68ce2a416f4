# frozen_string_literal: true

require "pathname"
require_relative "test_helper"

# Loading and saving, as Ruby sees them. The fixtures were written by Python's libraries.
class FilesTest < TanninTest
  FIXTURES = Pathname("#{ROOT}/tests/fixtures/files")
  GRID = [[-3, -2, -1], [0, 1, 100]].freeze

  def setup = @folder = Pathname(Dir.mktmpdir).join("mes modèles").tap(&:mkdir)

  def teardown = @folder.parent.rmtree

  def test_loaded_tensors_work_in_ops_in_blocks_and_as_parameters
    tensors = Tannin.load(FIXTURES / "types.safetensors")
    w, ids = tensors.values_at("float64", "int64")
    assert_equal [:float32, :int32, [2, 3]], [w.dtype, ids.dtype, w.shape]
    Tannin.parameter(w).assign(Tannin.zeros(2, 3))
    assert_equal [[-6, 101]], Tannin.compile { _1.linear(w) }.call(Tannin.ones(1, 3)).to_a
    assert_equal [GRID, GRID], [ids.to_a, Marshal.load(Marshal.dump(tensors["float16"])).to_a]
    assert_predicate tensors["int8"].tap(&:free), :freed?
    assert_refused(Tannin::HandleError) { tensors["int8"].to_a }
  end

  def test_a_tensor_that_cannot_be_read_says_why_when_it_is_used
    tensors = Tannin.load(FIXTURES / "types.safetensors")
    { "float8" => "F8_E4M3", "wide integer" => "2147483648" }.each do |name, phrase|
      tensor = tensors.fetch(name)
      assert_includes tensor.inspect, phrase
      assert_refused(Tannin::DTypeError, name, phrase) { tensor.to_a }
      assert_refused(Tannin::DTypeError, phrase) { Tannin.compile { _1 + tensor }.call(1.0) }
      assert_refused(Tannin::DTypeError, phrase) { Tannin.save(@folder / "w.npy", tensor) }
    end
    assert_equal [2, 3], tensors["float8"].shape
    assert_refused(Tannin::DTypeError, "F8_E4M3") { tensors["float8"].dtype }
  end

  def test_a_file_describes_its_tensors_and_its_metadata
    file = Tannin::TensorFile.new(FIXTURES / "types.gguf")
    assert_equal [:gguf, %w[float32 float16], nil], [file.format, file.names[0, 2], file.info("x")]
    assert_equal ["int64", [2, 3], :int32, "int64"], file.info(:int64).to_h.values
    assert_equal ["Q8_K", [16, 256], nil, "Q8_K"], file.info("Q8_K").to_h.values
    assert_equal [(2**64) - 1, -128, 0.1, true, ["é", "", "🙂"], [[1, 2], [3]], "\xff\xfe".b],
                 file.metadata.values_at(*%w[uint64 int8 float64 bool words nested], "not utf-8")
  end

  def saved_metadata(**options)
    Tannin.save(@folder / "m.gguf", {}, **options)
    Tannin::TensorFile.new(@folder / "m.gguf").then { [_1.metadata, _1.metadata_types] }
  end

  def test_gguf_metadata_gets_the_usual_types_or_those_asked_for
    metadata = { "a" => 1, "b" => -1, "c" => 2**40, "d" => 2**63, "e" => [1, 2], "f" => [1, 0.5],
                 "g" => false, "h" => [] }
    types = metadata.keys.zip(%i[uint32 int32 int64 uint64 int32 float32 bool string]).to_h
    assert_equal [metadata, types], saved_metadata(metadata:)
    file = Tannin::TensorFile.new(FIXTURES / "types.gguf")
    assert_equal [file.metadata, file.metadata_types],
                 saved_metadata(metadata: file.metadata, metadata_types: file.metadata_types)
    assert_equal :int16, file.metadata_types["int16"]
  end

  def test_empty_and_nested_arrays_keep_their_types
    metadata = { "none" => [], "same" => [[], [1]], "each" => [[1], [[0.5], []], []] }
    types = { "none" => :uint8, "same" => :int16, "each" => [:int8, %i[float64 bool], :array] }
    assert_equal [metadata, types], saved_metadata(metadata:, metadata_types: types)
    assert_refused(Tannin::InvalidArgumentError, "same", "ggml") { saved_metadata(metadata:) }
    assert_refused(Tannin::InvalidArgumentError, "one for each") do
      saved_metadata(metadata:, metadata_types: types.merge("same" => [:int8]))
    end
  end

  def test_a_file_that_is_written_in_place_spares_the_tensors_that_ops_have_used
    Tannin.save(path = @folder / "m.gguf", %w[used unused].to_h { [_1, Tannin.ones(1 << 18)] })
    used, unused = Tannin.load(path).values
    assert_equal 1 << 18, used.sum.item
    path.write("short")
    assert_equal [1 << 18, 1], [used.sum.item, used.to_a.last]
    assert_refused(Tannin::FileError, "m.gguf", "modified") { unused.sum }
  end

  def test_a_file_may_be_saved_over_before_its_tensors_are_used
    Tannin.save(path = @folder / "w.npy", Tannin.ones(1 << 18))
    old = Tannin.load(path)["w"]
    Tannin.save(path, Tannin.zeros(1 << 18))
    assert_equal [1 << 18, 0], [old, Tannin.load(path)["w"]].map { _1.sum.item }
  end

  def test_save_takes_symbols_other_encodings_a_bare_hash_and_a_lone_tensor
    w = Tannin.parameter(GRID)
    latin = "é".encode("ISO-8859-1")
    Tannin.save(@folder / "m", { w:, latin => w }, format: :safetensors, metadata: { by: latin })
    assert_equal({ "w" => w, "é" => w }, Tannin.load(@folder / "m"))
    assert_equal({ "by" => "é" }, Tannin::TensorFile.new(@folder / "m").metadata)
    Tannin.save(@folder / "m.gguf", "w" => w)
    Tannin.save(@folder / "w.npy", w)
    assert_refused(Tannin::InvalidArgumentError, "braces") { Tannin.save(@folder / "m.gguf", w:) }
    assert_equal([{ "w" => w }] * 2, %w[m.gguf w.npy].map { Tannin.load("#{@folder}/#{_1}") })
  end

  def test_bad_files_and_arguments_raise_errors_that_say_what_is_wrong
    path = @folder / "m.gguf"
    assert_refused(Tannin::FileError, path.to_s, "no such file") { Tannin.load(path) }
    path.write("<html>Sign in</html>")
    assert_refused(Tannin::FormatError, path.to_s, "HTML page") { Tannin.load(path) }
    w = Tannin.parameter([1])
    assert_refused(Tannin::TraceError) { Tannin.compile { Tannin.save(path, w) }.call }
    { -> { Tannin.load(nil) } => "a path", -> { Tannin.load("a\0") } => "a path",
      -> { Tannin.save(path) } => "tensors", -> { Tannin.save(path, [w]) } => "a Hash",
      -> { Tannin.save(path, { w: [1] }) } => "not a tensor",
      -> { Tannin.save(path, { 1 => w }) } => "a name",
      -> { Tannin.save(path, w, meta: {}) } => ":meta",
      -> { Tannin.save(path, w, format: :pickle) } => "pickle",
      -> { saved_metadata(metadata: { k: nil }) } => "cannot hold nil",
      -> { saved_metadata(metadata: { k: 256 }, metadata_types: { k: :uint8 }) } => "256" }
      .each { |call, phrase| assert_refused(Tannin::InvalidArgumentError, phrase, &call) }
    assert_equal "<html>Sign in</html>", path.read
  end
end
