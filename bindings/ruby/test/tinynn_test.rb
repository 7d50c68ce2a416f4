# frozen_string_literal: true

require_relative "test_helper"
require "json"
require "tannin/tinynn"

# The calls of the toy gem, through the C library that comes with this one.
class TinyNNTest < TanninTest
  # A feed-forward block in the manner of toy's classes.
  class Block
    attr_reader :session, :inputs, :results

    def initialize
      @session = TinyNN.tnn_null_ptr
    end

    def realize_for(length, d_model, d_ff)
      @session = s = TinyNN.tnn_session_new(0)
      shapes = [[length, d_model], [d_ff, d_model], [d_model, d_ff]]
      h, w1, w2 = @inputs = shapes.map { TinyNN.tnn_input_2d_f32(s, *_1) }
      hidden = TinyNN.tnn_gelu(s, pre = TinyNN.tnn_matmul(s, w1, h))
      @results = [pre, hidden, TinyNN.tnn_matmul(s, w2, hidden)]
      @results.each { TinyNN.tnn_set_output(_1) }
      TinyNN.tnn_realize(s, @results.last)
    end
  end

  def setup = @s = TinyNN.tnn_session_new(0)
  def teardown = TinyNN.tnn_session_free(@s)

  def read(tensor, session = @s)
    assert_equal 0, TinyNN.tnn_download(session, tensor)
    Array.new(TinyNN.tnn_tensor_nelements(tensor)) { TinyNN.tnn_scratch_get(session, _1).round(4) }
  end

  def test_a_class_that_is_written_for_toy_runs
    block = Block.new
    assert_nil block.session
    assert_equal 0, block.realize_for(1, 2, 3)
    s = block.session
    h, w1, w2 = block.inputs
    TinyNN.tnn_upload_from_float_array(s, h, [1.0, 2], 2)
    TinyNN.tnn_upload_transposed_f64(s, w1, [1, 0, 8, 0, 0, 1], 2, 3)
    TinyNN.tnn_upload_transposed_f64(s, w2, [1, 0, 5, 5, 1, 2], 3, 2)
    assert_equal 0, TinyNN.tnn_compute(s)
    assert_equal [[1, 0, 10], [0.8412, 0, 10], [10.8412, 20]], block.results.map { read(_1, s) }
  end

  def test_every_call_of_the_header_is_defined
    header = File.read(File.join(Tannin.include_path, "tannin_toy.h"))
    names = header.gsub(%r{//.*}, "").scan(/(tnn_\w+)\(/).flatten.map(&:to_sym)
    assert_operator names.size, :>, 130
    assert_empty names - TinyNN.singleton_methods
  end

  def test_declarations_for_the_spinel_compiler_load_and_keep_the_calls
    TinyNN.module_eval do
      ffi_lib "absent"
      ffi_cflags "-Lnowhere"
      ffi_func :tnn_link_check, [], :int
      ffi_func :tnn_not_in_tannin, [:ptr], :ptr
    end
    assert_equal 73, TinyNN.tnn_link_check
    error = assert_raises(NotImplementedError) { TinyNN.tnn_not_in_tannin(@s) }
    assert_includes error.message, "tnn_not_in_tannin"
  end

  def test_the_module_that_toys_tokenizer_declares_has_the_calls_too
    TOPLEVEL_BINDING.eval(<<~RUBY, __FILE__, __LINE__ + 1)
      module GgufKV
        ffi_lib "absent"
        ffi_func :tnn_gguf_arr_n, [:ptr, :str], :int
      end
    RUBY
    file = TinyNN.tnn_gguf_load_empty
    assert_equal(-1, GgufKV.tnn_gguf_arr_n(file, "tokenizer.ggml.tokens"))
    TinyNN.tnn_gguf_free(file)
  end

  def test_a_failure_is_nil_or_negative_and_has_a_reason
    assert_nil TinyNN.tnn_input_2d_f32(@s, 0, 1)
    assert_equal(-1, TinyNN.tnn_realize(@s, TinyNN.tnn_gelu(@s, nil)))
    assert_includes TinyNN.tnn_last_error, "0 rows"
    assert_raises(ArgumentError) { TinyNN.tnn_compute }
  end

  def test_arrays_are_filled_in_place_and_never_overrun
    t = TinyNN.tnn_input_1d_i32(@s, 3)
    assert_equal 0, TinyNN.tnn_upload_from_int_array(@s, t, [4, -5, 6, 7], 3)
    assert_equal 0, TinyNN.tnn_download_to_f64_array(@s, t, values = [0.0, nil, 9.0], 2)
    assert_equal [4, -5, 9], values
    assert_raises(ArgumentError) { TinyNN.tnn_download_to_f64_array(@s, t, [0.0], 3) }
    assert_raises(ArgumentError) { TinyNN.tnn_upload_transposed_f64(@s, t, [0.0] * 5, 2, 3) }
    assert_raises(RangeError) { TinyNN.tnn_upload_from_int_array(@s, t, [2**64], 1) }
    assert_predicate TinyNN.tnn_download_to_f64_array(@s, t, nil, 1), :negative?
  end

  def test_a_failed_read_leaves_nan
    t = TinyNN.tnn_input_1d_f32_persistent(@s, 1)
    assert_equal [0], read(t)
    assert_predicate TinyNN.tnn_download(@s, TinyNN.tnn_gelu(@s, t)), :negative?
    assert_predicate TinyNN.tnn_download_to_f64_array(@s, t, values = [7.0, 7.0], 2), :negative?
    assert_equal [true] * 3, [TinyNN.tnn_scratch_get(@s, 0), *values].map(&:nan?)
  end

  def test_rope_takes_eleven_arguments
    x = TinyNN.tnn_input_2d_f32(@s, 1, 2)
    at = TinyNN.tnn_input_1d_i32(@s, 1)
    TinyNN.tnn_upload_from_float_array(@s, x, [1, 0], 2)
    TinyNN.tnn_upload_from_int_array(@s, at, [1], 1)
    y = TinyNN.tnn_rope_ext(@s, x, at, 2, 10_000, 1, 0, 1, 32, 1, TinyNN.tnn_null_ptr)
    TinyNN.tnn_realize(@s, y)
    TinyNN.tnn_compute(@s)
    assert_equal [0.5403, 0.8415], read(y)
    assert_raises(ArgumentError) { TinyNN.tnn_rope_ext(@s, x, at, 2, 10_000) }
  end

  def test_a_mapped_file_and_its_strings_come_through
    Dir.mktmpdir do |folder|
      Tannin.save(path = "#{folder}/m.gguf", { "é" => Tannin.tensor([1.0, 2.0]) })
      file = TinyNN.tnn_gguf_load(path)
      assert_equal ["é", nil], [0, 1].map { TinyNN.tnn_gguf_tensor_name(file, _1) }
      region = [TinyNN.tnn_gguf_mmap_base(file), TinyNN.tnn_gguf_mmap_size(file)]
      assert_equal 0, TinyNN.tnn_session_attach_weight_mmap(@s, *region)
      offset = TinyNN.tnn_gguf_tensor_file_offset(file, 0)
      assert_equal [1, 2], read(TinyNN.tnn_input_1d_persistent_mmap(@s, 2, 0, offset))
      TinyNN.tnn_gguf_free(file)
    end
  end

  def test_a_trace_is_json
    Dir.mktmpdir do |folder|
      assert_equal 0, TinyNN.tnn_trace_open("#{folder}/trace.json")
      start = TinyNN.tnn_trace_begin("step")
      sleep 0.002
      TinyNN.tnn_trace_end("step", start)
      TinyNN.tnn_trace_mark("a\nb")
      TinyNN.tnn_trace_close
      events = JSON.parse(File.read("#{folder}/trace.json"))
      assert_equal [%w[step X], %W[a\nb i]], events.map { _1.values_at("name", "ph") }
    end
  end
end
