# frozen_string_literal: true

require_relative "test_helper"

# A weight whose gradient would stop at a tensor that was computed outside the block.
class LostGradientTest < TanninTest
  def setup
    @w = Tannin.parameter([[1]])
    @b = Tannin.parameter([[1]])
    @sgd = Tannin::Optim::SGD.new([@w, @b], lr: 1)
  end

  def descend = Tannin.compile { |*arguments| @sgd.minimize(yield(*arguments).sum) }

  def derived
    [@w * 2, @w.t, (@w.exp + 1).dup, @w.to(:float16), Tannin.tensor(@w), (@w * 2).to(:ref),
     Tannin.compile { @w * 2 }.call, Tannin.compile { _1 * 2 }.call(@w), Tannin.cat([@b, @w])]
  end

  def test_a_captured_tensor_that_came_from_a_weight_is_refused
    derived.product([-> { 1 }, -> { @b }, -> { @w }]) do |w2, other|
      assert_refused(Tannin::TraceError, "detach") { descend { w2 * other.call }.call }
    end
    assert_equal [[[1]]] * 2, [@w, @b].map(&:to_a)
  end

  def test_so_is_one_from_another_thread_and_one_under_grad_or_accumulate
    w2 = @w * 2
    [descend { Thread.new { @w * 2 }.value * @b }, Tannin.compile { @sgd.accumulate(w2.sum + @b) },
     Tannin.compile { Tannin.grad((w2 * @w).sum, @w) }].each do |step|
      assert_refused(Tannin::TraceError, "outside the block") { step.call }
    end
  end

  def test_an_argument_that_came_from_a_weight_is_refused_on_any_call
    step = descend { _1 * @b }
    assert_refused(Tannin::TraceError, "argument") { descend { _1 }.call(@w * 2) }
    step.call(Tannin.zeros(1, 1))
    [@w * 2, Tannin.compile { @w * 2 }.call].each do |w2|
      assert_refused(Tannin::TraceError, "argument") { step.call(w2) }
    end
    assert_equal 1, @sgd.steps
  end

  def test_of_many_arguments_a_result_comes_from_those_that_it_uses
    arguments = Array.new(200) { _1 == 130 ? @w : Tannin.ones(1, 1) }
    sums = Tannin.compile { |*all| [all[0] + all[130], all[130] + all[199], all[129] + all[131]] }
    *from_the_weight, constant = sums.call(*arguments)
    from_the_weight.each do |sum|
      assert_refused(Tannin::TraceError, "detach") { descend { sum * @b }.call }
    end
    descend { constant * @b }.call
    assert_equal [[-1]], @b.to_a
  end

  def test_a_constant_that_was_asked_for_is_taken
    w2 = @w * 2
    constants = [w2.detach, @w.dup * 2, (@w > 0) * 2.0, w2.to(:int32), Tannin.parameter(w2)]
    constants.each { |constant| descend { constant * @b }.call }
    descend { w2.detach * @b }.call
    @w.requires_grad = false
    descend { w2 * @b }.call
    assert_equal [[[1]], [[-13]]], [@w, @b].map(&:to_a)
  end

  def test_what_the_loss_does_not_use_or_an_earlier_step_gave_is_taken
    w2 = @w * 2
    step = Tannin.compile do |state|
      @sgd.minimize((state * @b).sum)
      [state * @w, w2 + 1]
    end
    2.times.reduce(Tannin.ones(1, 1)) { |state, _| step.call(state).first }
    assert_equal [[-1]], @b.to_a
  end
end
