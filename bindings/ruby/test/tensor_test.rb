# frozen_string_literal: true

require_relative "test_helper"

# Making tensors and reading them.
class TensorTest < TanninTest
  def test_nested_arrays_round_trip
    data = [[[1.0, 2.5]], [[-3.0, 4.0]], [[0.5, Float::INFINITY]]]
    t = Tannin.tensor(data)
    assert_equal [data, [3, 1, 2], :float32], [t.to_a, t.shape, t.dtype]
    assert_equal [3, 6, 24], [t.ndim, t.numel, t.nbytes]
    assert_equal [[], []], Tannin.tensor([[], []]).to_a
    assert_equal [0.25, 2.0**70], Tannin.tensor([1/4r, 2**70]).to_a
  end

  def test_scalars_integers_and_flat_data
    assert_equal [[], 1.5, [1.5]], Tannin.tensor(1.5).then { [_1.shape, _1.item, _1.to_a] }
    integers = Tannin.tensor([-(2**31), (2**31) - 1], dtype: :int32)
    assert_operator [-(2**31), (2**31) - 1], :eql?, integers.to_a
    assert_equal :float32, Tannin.tensor(integers, dtype: :float32).dtype
    assert_equal [[1, 2], [3, 4]], Tannin.tensor([1, 2, 3, 4], shape: [2, 2]).to_a
  end

  def test_a_conversion_keeps_the_shape
    [[0, 3], [2, 0, 3], [], [2, 1]].product([:int32, "float32"]) do |shape, dtype|
      assert_equal Tannin.ones(shape, dtype:), Tannin.tensor(Tannin.ones(shape), dtype:)
    end
  end

  def test_16_bit_floats_round_to_the_nearest
    half = Tannin.tensor([1, 0.1, -65_504, 2049, Float::INFINITY], dtype: :float16)
    assert_equal [0x3c00, 0x2e66, 0xfbff, 0x6800, 0x7c00], half.tobytes.unpack("S*")
    assert_equal [1, 1638 / 16_384.0, -65_504, 2048, Float::INFINITY], half.to_a
    brain = Tannin.tensor([[1, 0.1], [257, 259]], dtype: :bfloat16)
    assert_equal [0x3f80, 0x3dcd, 0x4380, 0x4382], brain.tobytes.unpack("S*")
    assert_equal [[[1, 205 / 2048.0], [256, 260]], 8], [brain.to_a, brain.nbytes]
    assert_predicate Tannin.full([], Float::NAN, dtype: :bfloat16).item, :nan?
    assert_equal [0, 1, 2], Tannin.arange(3, dtype: :float16).to_a
  end

  def test_a_conversion_refuses_what_the_new_type_cannot_hold
    wide = Tannin.tensor([[1, 0.5], [70_000, 3]])
    assert_equal [[1, 0.5], [70_144, 3]], Tannin.tensor(wide, dtype: :bfloat16).to_a
    assert_refused(Tannin::DTypeError, "index 2", "70000") { Tannin.tensor(wide, dtype: :float16) }
    assert_refused(Tannin::DTypeError, "index 1", "0.5") { Tannin.tensor(wide, dtype: :int32) }
    assert_refused(Tannin::DTypeError, "data[0]") { Tannin.tensor([65_520], dtype: :float16) }
    assert_refused(Tannin::DTypeError, "bfloat16") { Tannin.full(1, 3.4e38, dtype: :bfloat16) }
  end

  def test_copies_are_equal
    t = Tannin.arange(3).freeze
    assert_equal [t, t], [t.dup, t.clone]
    assert_equal [false, true], [t.dup, t.clone].map(&:frozen?)
  end

  def test_an_error_while_converting_a_number_is_not_swallowed
    number = Class.new(Numeric) { def to_f = raise(Interrupt) }.new
    assert_raises(Interrupt) { Tannin.tensor([number]) }
  end

  def test_a_finite_number_never_becomes_infinity
    [10**40, 1e300, Rational(10**400)].each do |number|
      assert_refused(Tannin::DTypeError) { Tannin.tensor([number]) }
      assert_refused(Tannin::DTypeError) { Tannin.full(1, number) }
    end
  end

  def test_packed_strings_are_copied
    bytes = [1, 2].pack("f*")
    t = Tannin.frombuffer(bytes, shape: [2, 1])
    bytes.setbyte(0, 99)
    assert_equal [[[1], [2]], [1, 2].pack("f*")], [t.to_a, t.tobytes]
  end

  def test_fills_and_ranges
    assert_equal [[0, 0]], Tannin.zeros(1, 2).to_a
    assert_equal [[1], [1]], Tannin.ones([2, 1], dtype: :int32).to_a
    assert_equal [-Float::INFINITY] * 2, Tannin.full([2], -Float::INFINITY).to_a
    assert_equal [0, 1, 2], Tannin.arange(3).to_a
    assert_equal [5, 3, 1], Tannin.arange(5, 0, -2, dtype: :int32).to_a
    assert_equal [1, 1.25], Tannin.arange(1, 1.5, 0.25).to_a
    assert_empty Tannin.arange(3, 1).to_a
  end

  def test_random_values_follow_their_seed
    assert_equal Tannin.randn(2, 3, seed: 1), Tannin.randn([2, 3], seed: 1)
    refute_equal Tannin.randn(2, 3, seed: 1), Tannin.randn(2, 3, seed: 2)
    refute_equal Tannin.rand(6), Tannin.rand(6)
    assert(Tannin.rand(1000, seed: 0).to_a.all? { (0...1).cover?(_1) })
    assert_operator Tannin.randn(1000, seed: 0).to_a.min, :<, -1
  end

  def test_equality_and_inspect
    refute_equal Tannin.zeros(2), Tannin.zeros(2, 1)
    refute_equal Tannin.zeros(2), Tannin.zeros(2, dtype: :int32)
    assert_equal "#<Tannin::Tensor float32 [2] cpu [1.0, 1.0]>", Tannin.ones(2).inspect
  end

  def test_bad_data_is_refused_with_its_position
    assert_refused(Tannin::ShapeError, "data[1]", "of 1", "[2, 2]") { Tannin.tensor([[1, 2], [3]]) }
    assert_refused(Tannin::ShapeError, "data[1]") { Tannin.tensor([1, [2]]) }
    assert_refused(Tannin::DTypeError, "data[0][1] is nil") { Tannin.tensor([[1, nil]]) }
    assert_refused(Tannin::DTypeError, "data[0]", "String") { Tannin.tensor(["1"]) }
    assert_refused(Tannin::DTypeError, "Complex") { Tannin.tensor([1i]) }
    assert_refused(Tannin::DTypeError, "2147483648") { Tannin.tensor([2**31], dtype: :int32) }
    assert_refused(Tannin::DTypeError, "0.5") { Tannin.arange(0, 2, 0.5, dtype: :int32) }
    assert_refused(Tannin::ShapeError, "at most 8") { Tannin.tensor([].tap { _1 << _1 }) }
  end

  def test_bad_shapes_and_options_are_refused
    assert_refused(Tannin::ShapeError, "negative") { Tannin.zeros(2, -1) }
    assert_refused(Tannin::ShapeError, "2.5") { Tannin.randn(2.5) }
    assert_refused(Tannin::ShapeError, (2**64).to_s) { Tannin.zeros(2**64) }
    assert_refused(Tannin::OutOfMemoryError) { Tannin.zeros(2**24, 2**24) }
    assert_refused(Tannin::DTypeError, "float8", "float32") { Tannin.zeros(1, dtype: :float8) }
    assert_refused(Tannin::ShapeError, "8 bytes", "has 3") { Tannin.frombuffer("abc", shape: [2]) }
    assert_refused(Tannin::ShapeError, "4 values") { Tannin.tensor([1, 2, 3], shape: [2, 2]) }
    assert_refused(Tannin::InvalidArgumentError, "Tannin.tensor") { Tannin::Tensor.new([1]) }
    assert_refused(Tannin::ShapeError, "[2]") { Tannin.zeros(2).item }
    assert_refused(Tannin::InvalidArgumentError, "seed") { Tannin.rand(1, seed: -1) }
    assert_refused(Tannin::InvalidArgumentError, "never") { Tannin.arange(0, 1, 0) }
  end
end
