# frozen_string_literal: true

require "matrix"
require_relative "test_helper"

# As much of Numo as Tannin calls, since the gem itself is no dependency.
module Numo
  NArray = Struct.new(:to_binary, :shape) do
    def self.from_binary(bytes, shape) = new(bytes, shape)
    def self.cast(number) = new(number, [])
  end
  %i[SFloat DFloat Int32 Int64 UInt8 DComplex].each { const_set(_1, Class.new(NArray)) }
end

# Tensors from and to packed Strings, Matrix, Vector and Numo.
class ForeignTest < TanninTest
  def test_a_binary_string_is_packed_values_and_text_is_not
    assert_equal [1.5, 2], Tannin.tensor([1.5, 2].pack("f*")).to_a
    assert_equal [[1], [2]], Tannin.tensor([1, 2].pack("l*"), shape: [2, 1], dtype: :int32).to_a
    assert_refused(Tannin::ShapeError, "has 5") { Tannin.tensor("12345".b) }
    assert_refused(Tannin::DTypeError, "text", "frombuffer") { Tannin.tensor("1234") }
  end

  def test_matrices_and_vectors_round_trip
    [Matrix[[1, 2.5, 3], [4, 5, 1/4r]], Matrix.empty(0, 3), Matrix.empty(2, 0)].each do |matrix|
      t = Tannin.tensor(matrix)
      assert_equal [[matrix.row_count, matrix.column_count], matrix], [t.shape, t.to_matrix]
    end
    assert_equal [1, 2], Tannin.tensor(Vector[1, 2], dtype: :int32).to_a
    assert_refused(Tannin::DTypeError, "data[1][0]") { Tannin.tensor(Matrix[[1], [1i]]) }
    assert_refused(Tannin::ShapeError, "[2]") { Tannin.ones(2).to_matrix }
  end

  def test_numo_arrays_are_read_in_their_own_format
    { SFloat: "f", DFloat: "d", Int32: "l", Int64: "q", UInt8: "C" }.each do |name, format|
      t = Tannin.tensor(Numo.const_get(name).new([1, 2, 200, 4].pack("#{format}*"), [2, 2]))
      assert_equal [[[1, 2], [200, 4]], name.end_with?("Float") ? :float32 : :int32],
                   [t.to_a, t.dtype]
    end
    assert_refused(Tannin::DTypeError, "index 0") do
      Tannin.tensor(Numo::Int64.new([2**40].pack("q"), [1]))
    end
    assert_refused(Tannin::DTypeError, "DComplex") { Tannin.tensor(Numo::DComplex.new("", [0])) }
    assert_refused(Tannin::ShapeError, "has 3") { Tannin.tensor(Numo::DFloat.new("abc", [1])) }
  end

  def test_a_numo_view_with_no_axes_is_copied_before_its_bytes_are_asked_for
    view = Numo::SFloat.new([3].pack("f"), [])
    view.define_singleton_method(:to_binary) { raise "Numo aborts here" }
    assert_equal [3, []], Tannin.tensor(view).then { [_1.item, _1.shape] }
  end

  def test_tensors_become_numo_arrays
    assert_equal Numo::SFloat.new([1, 2].pack("f*"), [1, 2]),
                 Tannin.tensor([[1, 2]], dtype: :float16).to_numo
    assert_equal Numo::Int32.new([1, 2].pack("l*"), [2]),
                 Tannin.tensor([1, 2], dtype: :int32).to_numo
    assert_equal Numo::SFloat.cast(2.0), Tannin.tensor(2).to_numo
  end

  def test_libraries_are_loaded_only_when_a_tensor_is_to_become_one
    assert_equal "nil\nMatrix[[1.0]]\n", assert_ruby("-rtannin", "-e", <<~RUBY)
      t = Tannin.tensor([1].pack("f"), shape: [1, 1])
      p defined?(Matrix), t.to_matrix
    RUBY
    output, = ruby("--disable-gems", "-rtannin", "-e", "Tannin.ones(1).to_numo")
    assert_match(/numo-narray gem.*Tannin::StateError/, output)
  end

  def test_anything_else_is_refused_with_what_would_do
    [nil, :a, { a: 1 }, 1..2, Object.new, BasicObject.new].each do |data|
      assert_refused(Tannin::DTypeError, "MemoryView") { Tannin.tensor(data) }
    end
  end
end
