# frozen_string_literal: true

require_relative "test_helper"

# What the gem adds to the ops whose shapes depend on values. op_table_test.rb has their results.
class CountingTest < TanninTest
  def ints(*values) = Tannin.tensor(values, dtype: :int32)

  def test_results_stay_on_the_device_and_take_views_and_narrow_floats
    x = Tannin.tensor([[2, 0], [1, 2]], dtype: :float16, device: :ref).t
    results = [x.masked_select(true), x.nonzero, x.unique, x.histc(bins: 2), x[0].int.bincount]
    assert_equal [:ref], results.map(&:device).uniq
    assert_equal [[2, 1, 0, 2], [[0, 0], [0, 1], [1, 1]], [0, 1, 2], [1, 3], [0, 1, 1]],
                 results.map(&:to_a)
  end

  def test_a_gradient_that_would_stop_at_a_result_is_refused
    w = Tannin.parameter([1, 2])
    [w.masked_select(w > 0), w.unique, ints(1, 0).bincount(weights: w)].each do |outside|
      assert_raises(Tannin::TraceError) do
        Tannin.compile { Tannin.grad((outside * w).sum, [w]) }.call
      end
    end
  end

  def test_bad_calls_are_refused
    x = Tannin.ones(2)
    bad = Tannin::InvalidArgumentError
    assert_refused(bad, "mask", "Tannin.tensor") { x.masked_select([true, false]) }
    assert_refused(Tannin::DTypeError, "bool") { x.masked_select(x) }
    assert_refused(bad, "int32 vector") { x.bincount }
    assert_refused(bad, "minlength") { ints(1).bincount(minlength: -1) }
    assert_refused(Tannin::OutOfMemoryError) { ints(1).bincount(minlength: 1 << 60) }
    assert_refused(bad, "bins") { x.histc(bins: 1.5) }
    assert_refused(bad, "return_counts") { x.unique(return_counts: 1) }
    x.free
    assert_refused(Tannin::HandleError, "freed") { x.nonzero }
  end
end
