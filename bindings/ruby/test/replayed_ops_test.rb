# frozen_string_literal: true

require_relative "test_helper"

# An eager op is recorded once and then replayed, which must never show.
class ReplayedOpsTest < TanninTest
  def test_calls_that_differ_in_one_detail_do_not_share_an_op
    x, y = [[1, 2, 3, 4], [5, 6, 7, 8]].map { Tannin.tensor(_1, dtype: :int32) }
    2.times do
      assert_equal [[0] * 4, [-4] * 4, [4] * 4], [x - x, x - y, y - x].map(&:to_a) # rubocop:disable Lint/BinaryOperatorWithIdenticalOperands
      assert_equal %i[int32 float32], [x * 2, x * 2.0].map(&:dtype)
      ranges = [1..2, 1...2, (1..).step(2), (1..2).step(2)]
      assert_equal [[2, 3], [2], [2, 4], [2]], ranges.map { x[_1].to_a }
      assert_equal [[4, 1], [1, 4]], [[3, 0], [0, 3]].map { x[_1].to_a }
      assert_equal [[], [1]], [false, true].map { x.sum(keepdim: _1).shape }
      assert_equal [Float::INFINITY, -Float::INFINITY], [0.0, -0.0].map { (x / _1).to_a.first }
    end
  end

  def test_a_mask_selects_by_its_own_values_each_time
    x = Tannin.tensor([1, 2, 3])
    assert_equal [[2, 3], [1, 2], [3]], [x > 1, x < 3, x > 2].map { x[_1].to_a }
  end

  def test_a_replay_fails_as_the_first_call_would
    table = Tannin.tensor([[1], [2]])
    good, bad = [1, 2].map { Tannin.tensor([_1], dtype: :int32) }
    assert_equal [[2]], table.index_select(0, good).to_a
    assert_refused(Tannin::InvalidArgumentError, "index 2") { table.index_select(0, bad) }
    table.free
    assert_refused(Tannin::HandleError, "freed") { table.index_select(0, good) }
  end

  def test_a_replay_knows_the_parameter_that_its_result_came_from
    w = Tannin.parameter([1, 2])
    outside = [Tannin.tensor([1, 2]), w].map { _1 * 3 }.last
    gradient = Tannin.compile { Tannin.grad((outside * w).sum, [w]) }
    assert_raises(Tannin::TraceError) { gradient.call }
  end

  def test_threads_share_ops_and_more_signatures_than_are_kept
    x = Tannin.ones(300, 300)
    sums = Array.new(3) { Thread.new { Array.new(700) { (x * _1).max.item } } }.map(&:value)
    assert_equal [(0...700).to_a] * 3, sums
  end

  def test_two_parameters_are_read_at_one_moment
    a, b = Array.new(2) { Tannin.parameter(Tannin.zeros(1 << 18)) }
    step = Tannin.compile { [a, b].each { _1.copy!(_1 + 1) }.then { nil } }
    trainer = Thread.new { 300.times { step.call } }
    gaps = []
    gaps << (a - b).abs.max.item while gaps.empty? || trainer.alive?
    assert_equal [[0], 300], [gaps.uniq, a[0].item]
  end

  def test_a_chain_of_elementwise_ops_is_one_step
    chain = Tannin.compile { |x| (((x * 2) + 1).relu * x).exp }
    x = Tannin.tensor([-1, 0.5])
    assert_close [1, Math::E], chain.call(x)
    assert_equal ["mul+add+relu+mul+exp"], chain.summary(x).steps.map(&:ops)
    assert_close [1, Math::E], chain.call(x.to(:float16))
    assert_equal 1, chain.summary(x.to(:float16)).steps.size
    assert_equal 1, Tannin.compile { ((_1 + 1) % 2) * 2 }.summary(x).steps.size
  end
end
