# frozen_string_literal: true

require_relative "test_helper"
require "fiddle"

# Tensors of the quantized types.
class QuantizedTest < TanninTest
  HALF = 0x3800 # 0.5 in float16
  LEVELS = [*-127..-96, *96..127].each_slice(32).to_a.freeze
  BLOCKS = LEVELS.map { [HALF, *_1].pack("v c*") }.join.freeze
  VALUES = LEVELS.map { |row| row.map { _1 / 2.0 } }.freeze

  def quantized = Tannin.frombuffer(BLOCKS, shape: [2, 32], dtype: :q8_0)

  def test_blocks_show_their_values
    assert_equal [:q8_0, 68, BLOCKS], [quantized.dtype, quantized.nbytes, quantized.tobytes]
    assert_equal VALUES, quantized.to_a
    assert_equal VALUES, quantized.to(:float32).to_a
    assert_equal VALUES, Tannin.tensor(quantized, dtype: :float16).to_a
    assert_equal [64], Tannin.frombuffer(BLOCKS, dtype: :q8_0).shape
    assert_match(/q8_0 \[2, 32\].*\[\[-63.5, -63.0,.*63.0, +63.5\]\]/m, quantized.inspect)
  end

  def test_floats_become_blocks
    assert_equal BLOCKS, Tannin.tensor(VALUES).to(:q8_0).tobytes
    assert_equal [[0] * 256], Tannin.zeros(1, 256, dtype: :q6_k).to_a
  end

  def test_marshal_keeps_the_blocks
    [quantized, Tannin.randn(8, 64, seed: 1).to(:q4_0)].each do |tensor|
      loaded = Marshal.load(Marshal.dump(tensor))
      assert_equal [tensor.dtype, tensor.tobytes], [loaded.dtype, loaded.tobytes]
    end
  end

  def test_a_compiled_function_multiplies_by_blocks
    weight = quantized
    layer = Tannin.compile { |x| x.linear(weight) + 1 }
    assert_close [VALUES.map { _1.sum + 1 }], layer.call(Tannin.ones(1, 32)), 1e-3
    assert_equal VALUES, weight.to_a
    assert_equal [:q8_0, VALUES[1]], [weight[1].dtype, weight[1].to_a]
  end

  def test_what_blocks_cannot_do_is_refused
    assert_refused(Tannin::DTypeError, "NaN") { Tannin.full(32, Float::NAN).to(:q4_0) }
    assert_refused(Tannin::ShapeError, "multiple of 32") { Tannin.ones(33).to(:q8_0) }
    assert_refused(Tannin::DTypeError, "convert that") { Tannin.tensor(VALUES, dtype: :q8_0) }
    assert_refused(Tannin::DTypeError, "blocks") { quantized.strides }
    assert_refused(Tannin::DTypeError, "linear") { quantized.transpose(0, 1) }
    assert_raises(ArgumentError) { Fiddle::MemoryView.new(quantized) }
  end
end
