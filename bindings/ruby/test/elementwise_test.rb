# frozen_string_literal: true

require_relative "graph_helper"

# Operators, scalars and the functions of one value.
class ElementwiseTest < GraphTest
  def test_operators_broadcast
    a = given([[2], [4]])
    b = given([1, 2])
    assert_exact [[3, 4], [5, 6]], a + b
    assert_exact [[1, 0], [3, 2]], a - b
    assert_exact [[2, 4], [4, 8]], a * b
    assert_exact [[2, 1], [4, 2]], a / b
    assert_near [[2, 4], [4, 16]], a**b
    assert_exact [[2, 3], [4, 4]], a.maximum(b + 1)
    assert_exact [[2, 2], [2, 3]], a.minimum(b + 1)
    assert_exact [-1, -2], -b
  end

  def test_a_number_goes_on_either_side
    x = given([1, 4])
    assert_exact [-1, 2], x - 2
    assert_exact [1, -2], 2 - x
    assert_exact [0.5, 0.125], 0.5 / x
    assert_exact [0.25, 1], 1/4r * x
    assert_near [2, 16], 2**x
    assert_exact [2.0**70, 2.0**72], (2**70) * x
    assert_exact [0, 1], 2.5.public_send(:<, x), :bool
  end

  def test_an_integer_takes_the_type_of_its_neighbour
    big = integers([(2**24) + 1])
    assert_exact [(2**24) + 3], big + 2, :int32
    assert_exact [1 - (2**24)], 2 - big, :int32
    assert_exact [1.5], integers([3]) * 0.5
    assert_exact [1.5], integers([3]) / 2
    scalars = [big, given([1]), given([1], dtype: :float16)].map { _1.coerce(2).first }
    assert_equal %i[int32 float32 float32], scalars.map(&:dtype)
    assert_exact 7, @session.scalar(3, dtype: :int32) + 4, :int32
  end

  def test_comparisons_give_bools_and_double_equals_is_identity
    x = given([1, 2, 3])
    { "<": [1, 0, 0], "<=": [1, 1, 0], ">": [0, 0, 1], ">=": [0, 1, 1],
      eq: [0, 1, 0], ne: [1, 0, 1] }.each do |name, expected|
      assert_exact expected, x.public_send(name, 2), :bool
    end
    assert_equal([true, false], [x, given([1, 2, 3])].map { x == _1 })
  end

  def test_where_takes_nodes_and_numbers
    x = given([-1, 2])
    n = integers([0, 7])
    assert_exact [1, 2], Tannin.where(x.gt(0), x, -x)
    assert_exact [-INF, 2], x.where(n, -INF)
    assert_exact [5, 7], Tannin.where(x.lt(0), 5, n), :int32
    assert_exact [4, 3], Tannin.where(x.gt(0), 3, 4), :int32
    assert_exact [0.5, 3], Tannin.where(n, 3, 0.5)
    assert_exact [-1, 2.0**40], Tannin.where(n, 2**40, x)
  end

  def test_functions_of_one_value
    { abs: [1, 2], exp: [0.367879, 7.389056], tanh: [-0.761594, 0.964028], relu: [0, 2],
      sigmoid: [0.268941, 0.880797], softplus: [0.313262, 2.126928], silu: [-0.268941, 1.761594],
      gelu: [-0.158808, 1.954598], gelu_erf: [-0.158655, 1.954500] }.each do |name, expected|
      assert_near expected, given([-1, 2]).public_send(name)
    end
    assert_near [0, 1.386294], given([1, 4]).log
    assert_near [1, 2], given([1, 4]).sqrt
    assert_near [1, 0.5], given([1, 4]).rsqrt
  end

  def test_an_integer_overflow_fails_the_compute
    assert_refused(Tannin::DTypeError, "int32") { computed(integers([(2**31) - 1]) + 1) }
  end

  def test_bad_operands_are_refused
    x = given([1, 2], name: "x")
    n = integers([1])
    assert_refused(Tannin::DTypeError, "int32 cannot hold 2147483648") { n + (2**31) }
    assert_refused(Tannin::DTypeError, "int32 cannot hold") { (2**64) * n }
    assert_refused(Tannin::DTypeError, "float32 cannot hold 1e300") { 1e300 * x }
    assert_refused(Tannin::DTypeError, "real", "Complex") { x * 1i }
    assert_refused(Tannin::DTypeError, "String") { x.coerce("1") }
    assert_refused(Tannin::DTypeError, "0.5") { @session.scalar(0.5, dtype: :int32) }
    assert_refused(Tannin::DTypeError, "use float32") { @session.scalar(1, dtype: :float16) }
    assert_refused(Tannin::DTypeError, "cast it") { n.exp }
    assert_refused(Tannin::HandleError, "other must be a node", "Array") { x - [1, 2] }
    assert_refused(Tannin::InvalidArgumentError, "condition", "NilClass") do
      Tannin.where(nil, x, x)
    end
    assert_refused(Tannin::HandleError, "b must be a node, not nil") { Tannin.where(x, 1, nil) }
    assert_refused(Tannin::ShapeError, "'x' [2]", "[3]") { x * given([1, 2, 3]) }
  end
end
