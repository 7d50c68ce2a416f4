# frozen_string_literal: true

require_relative "test_helper"

# Truth values: comparisons, masks, and Ruby's own true and false.
class BoolTest < TanninTest
  def setup
    @v = Tannin.tensor([3, -1, -2, 5])
    @above = @v > 0
  end

  def test_booleans_make_a_bool_tensor_and_come_back
    mask = Tannin.tensor([[true, false]])
    assert_equal [:bool, [[true, false]]], [mask.dtype, mask.to_a]
    assert_equal mask, Tannin.tensor([[2, 0]], dtype: :bool)
    assert_equal mask, Marshal.load(Marshal.dump(mask))
    assert_equal [[1.0, 0.0]], Tannin.tensor([[true, false]], dtype: :float32).to_a
    assert_equal [true, false], [Tannin.full([1], true), Tannin.zeros(1, dtype: :bool)].map(&:item)
    assert_refused(Tannin::DTypeError, "data[1] is 2") { Tannin.tensor([true, 2]) }
    assert_refused(Tannin::DTypeError, "data[1] is true") { Tannin.tensor([2, true]) }
  end

  def test_the_truth_tables
    a = Tannin.tensor([true, true, false, false])
    b = Tannin.tensor([true, false, true, false])
    assert_equal [[1, 0, 0, 0], [1, 1, 1, 0], [0, 1, 1, 0], [0, 0, 1, 1]],
                 [a & b, a | b, a ^ b, ~a].map { _1.to(:int32).to_a }
    assert_refused(Tannin::DTypeError, "cast it to bool") { a & b.to(:int32) }
    assert_refused(Tannin::DTypeError, "float32") { ~@v }
  end

  def test_any_and_all_along_axes_and_of_nothing
    m = Tannin.tensor([[true, false], [true, true]])
    assert_equal [[true, true], [false, true], [[true, false]]],
                 [m.any(1), m.all(dim: 1), m.all(0, keepdim: true)].map(&:to_a)
    assert_equal [true, false, true], [m.any, m.all, @v.all]
    assert_equal [false, true], [Tannin.zeros(0).any, Tannin.zeros(0).all]
  end

  def test_in_arithmetic_it_counts_as_zero_or_one
    assert_equal Tannin.tensor(2, dtype: :int32), @above.sum
    assert_equal Tannin.tensor([2, 1, 1, 2], dtype: :int32), @above + 1
    assert_equal [[3, 0, 0, 5], [0, -1, -2, 0]], [@v * @above, @v * (1 - @above)].map(&:to_a)
    assert_equal 0.5, @above.mean.item
  end

  def test_bytes_that_are_neither_zero_nor_one_count_as_one
    mask = Tannin.frombuffer([7, 0, -1].pack("l*"), dtype: :bool)
    assert_equal [2, [true, false, true]], [mask.sum.item, (mask & true).to_a]
  end

  def test_a_mask_selects_however_it_was_made
    [@above, @above.detach, @above.dup, @above.to(:ref), Tannin.compile { _1 > 0 }.call(@v),
     @above * (@v < 9), @above.maximum(@above), Tannin.cat([@above, @above])[4..],
     Marshal.load(Marshal.dump(@above)), Tannin.where(@above, true, false),
     @above[Tannin.arange(4, dtype: :int32)], [true, false, false, true]].each do |mask|
      assert_equal [3, 5], @v[mask].to_a
    end
    assert_equal [[-1, -2], []], [@v[~@above], @v[@v > 9]].map(&:to_a)
  end

  def test_a_mask_selects_along_any_axes
    m = Tannin.tensor([[1, 2, 3], [4, 5, 6]])
    assert_equal [[3, 4, 5, 6], [[4, 5, 6]], [[1], [4]], [5, 6]],
                 [m[m > 2], m[m.sum(1) > 9], m[true, m[0] < 2], m[1, m[0] > 1]].map(&:to_a)
    assert_refused(Tannin::ShapeError, "[3]", "[2, 3]") { m[m[0] > 1] }
  end

  def test_a_mask_is_never_read_as_indices
    assert_refused(Tannin::DTypeError, "~") { @v[1 - @above] }
    assert_refused(Tannin::DTypeError, "~") { Tannin.compile { _1[1 - (_1 > 0)] }.call(@v) }
    assert_refused(Tannin::DTypeError, "mask") { @v.index_select(0, @above) }
    assert_refused(Tannin::DTypeError, "mask") { @v.gather(0, @above) }
    [->(x) { x[x > 0] }, ->(x) { x[@above] }].each do |select|
      assert_refused(Tannin::InvalidArgumentError, "where") { Tannin.compile(&select).call(@v) }
    end
    assert_equal [3, 5], Tannin.compile { _1[[true, false, false, true]] }.call(@v).to_a
    assert_equal [-1, 3, 3, -1], @v[@above.to(:int32)].to_a
  end

  def test_ruby_can_branch_on_a_result_with_no_axes
    loss = Tannin.tensor(5.0)
    assert_equal [false, true, true], [loss < 0.1, 0.1.public_send(:<, loss), loss.eq(loss)]
    assert_equal [false, false], [@above[1], Tannin.compile { _1 < 0.1 }.call(loss)]
    assert_equal [loss, false], [[loss * 2, loss].min, (0..1).cover?(loss)]
  end

  def test_true_and_false_are_operands
    small = Tannin.tensor(5.0) < 0.1
    assert_equal [[-3, 1, 2, -5], [0] * 4], [Tannin.where(small, @v, -@v), @v * small].map(&:to_a)
    assert_equal [@above, @above, ~@above], [!small & @above, small | @above, !small ^ @above]
    assert_equal [true, false, true], [true & 1, false | nil, false ^ BasicObject.new]
  end
end
