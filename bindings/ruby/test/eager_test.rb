# frozen_string_literal: true

require_relative "test_helper"

# Ops on tensors, outside any block.
class EagerTest < TanninTest
  def matrix = Tannin.tensor([[1, 2, 3], [4, 5, 6]])

  def integers(data) = Tannin.tensor(data, dtype: :int32)

  def assert_exact(expected, tensor, dtype = :float32)
    assert_instance_of Tannin::Tensor, tensor
    assert_equal Tannin.tensor(expected, dtype:), tensor
  end

  def test_operators_take_numbers_on_either_side
    x = Tannin.tensor([1, 2, 4])
    assert_exact [3, 5, 9], (2 * x) + 1
    assert_exact [0, -1, -3], 1 - x
    assert_exact [1, 0.5, 0.25], 1 / x
    assert_exact [-2, -4, -16], -(2**x)
    assert_exact [0, 1, 1], 1.5 < x, :bool # rubocop:disable Style/YodaCondition
    assert_exact [4, 3], 5 - integers([1, 2]), :int32
    assert_exact [2, 4, 8], [x, x].sum
  end

  def test_ops_of_every_family_give_tensors
    m = matrix
    assert_exact [[14, 32], [32, 77]], m.matmul(m.t)
    assert_exact [6, 15], m.sum(dim: 1)
    assert_close [0.25, 0.75], Tannin.tensor([0, Math.log(3)]).softmax
    assert_close [2.0, 4.0], Tannin.tensor([5, 5]).rms_norm(weight: Tannin.tensor([2, 4]), eps: 0)
    assert_exact [[3, 5]], m[..0].conv1d(Tannin.ones(1, 1, 2))
    heads = m.reshape(1, 2, 3)
    assert_exact [[2.5, 3.5, 4.5]], Tannin.zeros(1, 1, 3).attention(heads, heads)[0]
    assert_equal [[[3], [6]], [[2], [2]]], m.topk(1).map(&:to_a)
    assert_exact [[1, 2, 3], [4, 5, 6], [1, 2, 3]], Tannin.cat([m, m[..0]])
    assert_exact [[0, 0, 3], [4, 5, 6]], Tannin.where(m > 2, m, 0)
    assert_exact [-1, 2], Tannin.tensor([-1.9, 2.9]).to(:int32), :int32
  end

  def test_brackets_select_as_they_do_in_numpy
    cube = Tannin.arange(24).reshape(2, 3, 4)
    assert_exact 23, cube[-1, -1, -1]
    assert_exact [[4, 6], [16, 18]], cube[true, 1, (0..).step(2)]
    assert_exact [[15, 12], [19, 16]], cube[1, ...2, [-1, 0]]
    assert_exact [[[8], [0]], [[20], [12]]], cube[true, integers([[2], [0]]), 0]
    assert_exact [[4, 5, 6], [4, 5, 6]], matrix[[1, 1]]
    assert_equal [2, 0, 4], cube[true, []].shape
    assert_exact [1, 2], Tannin.tensor([1, 2]).t
    assert_exact 7, Tannin.tensor(7).t
  end

  def test_a_bad_selector_says_what_is_allowed
    m = matrix
    bad = Tannin::InvalidArgumentError
    assert_refused(Tannin::ShapeError, "index -3", "axis 0", "-2...2") { m[-3] }
    assert_refused(Tannin::ShapeError, "index 3", "axis 1") { m[true, [0, 3]] }
    assert_refused(Tannin::ShapeError, "1..2 leaves axis 0", "0...2") { m[1..2] }
    assert_refused(Tannin::ShapeError, "no axis 2") { m[true, true, true] }
    assert_refused(Tannin::ShapeError, "transpose") { Tannin.zeros(1, 1, 1).t }
    assert_refused(bad, "get_rows", "2") { m[integers([2])] }
    assert_refused(bad, "FalseClass", "true") { m[false] }
    assert_refused(bad, "Float", "Integers") { m[[0.0]] }
    assert_refused(Tannin::ShapeError, "axis 1 of shape [2, 3]") { m[0, [3]] }
    assert_refused(bad, "index 3", "below 3") { m[integers([0]), integers([3])] }
  end

  def test_a_bad_operand_is_refused_at_the_callers_line
    m = matrix
    error = assert_raises(Tannin::ShapeError) { m.matmul(m) }
    assert_match(/\A#{Regexp.escape(__FILE__)}:#{__LINE__ - 1}:/, error.backtrace.first)
    assert_equal __FILE__, error.backtrace_locations.first.path
    bad = Tannin::InvalidArgumentError
    assert_refused(bad, "other must be a tensor", "Array", "Tannin.tensor") { m - [1] }
    assert_refused(bad, "nil") { m.matmul(nil) }
    assert_refused(bad, "dim", "not a tensor") { m.sum(dim: integers(0)) }
    assert_refused(Tannin::HandleError, "session") { m + Tannin::Session.new.input([1]) }
    assert_refused(Tannin::DTypeError, "float32", "cpu") { m.to(:nowhere) }
  end

  def test_ops_run_where_an_operand_has_been_moved
    there = matrix.to(:ref)
    assert_equal %i[ref ref ref ref cpu],
                 [there, 2 * there, matrix + there, Tannin.cat([matrix, there]),
                  there.to("CPU")].map(&:device)
    assert_equal [[2, 4, 6], [8, 10, 12]], (matrix + there).to_a
  end

  def test_a_write_to_a_parameter_takes_effect_at_once
    w = Tannin.parameter(Tannin.zeros(2, 3))
    assert_same w, w.copy!(1)
    row = w[0]
    w[true, 0] = Tannin.tensor([7, 8])
    w[1, 1] += 4
    assert_same w, w.index_copy!(1, integers([2]), Tannin.tensor([[2], [3]]))
    assert_equal [[7, 1, 2], [8, 5, 3]], w.to_a
    assert_exact [1, 1, 1], row
  end

  def test_a_write_that_would_be_lost_is_refused
    m = matrix
    w = Tannin.parameter(m)
    bad = Tannin::InvalidArgumentError
    assert_refused(bad, "Tannin.parameter") { m.copy!(0) }
    assert_refused(bad, "Tannin.parameter") { m[0] = 0 }
    assert_refused(bad, "a view is a value") { w[0].copy!(0) }
    assert_refused(bad, "Tannin.parameter") { m[[0]] = 0 }
    assert_equal [matrix.to_a] * 2, [m.to_a, w.to_a]
  end
end
