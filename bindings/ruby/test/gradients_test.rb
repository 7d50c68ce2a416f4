# frozen_string_literal: true

require_relative "test_helper"

# Gradients, losses and dropout. The expected values are worked out by hand.
class GradientsTest < TanninTest
  def tensor(...) = Tannin.tensor(...)

  def classes(*list) = tensor(list, dtype: :int32)

  def test_gradients_come_in_the_form_that_was_asked_for
    w = Tannin.parameter([3, 4])
    f = Tannin.compile do |x|
      loss = (x * w * w).sum
      [Tannin.grad(loss, [w, x]), Tannin.grad(loss, { w: }), Tannin.grad(loss, x)]
    end
    list, hash, one = f.call(tensor([1, 2]))
    assert_equal [[6, 16], [9, 16]], list.map(&:to_a)
    assert_equal({ w: tensor([6, 16]) }, hash)
    assert_equal [9, 16], one.to_a
  end

  def test_grad_output_is_the_gradient_of_a_result_of_any_shape
    f = Tannin.compile { |x, grad_output| Tannin.grad(x.softmax, x, grad_output:) }
    assert_close [0.25, -0.25], f.call(Tannin.zeros(2), tensor([1, 0]))
  end

  def test_no_gradient_passes_a_detach_and_none_at_all_is_an_error
    x = tensor([5, 7])
    assert_equal x, Tannin.compile { Tannin.grad((_1 * _1.detach).sum, _1) }.call(x)
    assert_refused(Tannin::InvalidArgumentError, "does not depend") do
      Tannin.compile { Tannin.grad(_1.detach.sum, _1) }.call(x)
    end
  end

  def test_a_plain_tensor_has_no_gradient_and_the_error_names_the_cure
    w = Tannin.parameter([1])
    assert_refused(Tannin::TraceError, "Tannin.grad", "Tannin.compile") { Tannin.grad(w.sum, [w]) }
    assert_refused(Tannin::InvalidArgumentError, "loss", "0.5") { Tannin.grad(0.5, [w]) }
    { [[], {}] => "empty", [[w, nil], {}] => "nil", [w, { stored: true }] => "Session" }
      .each do |(wanted, options), phrase|
        f = Tannin.compile { Tannin.grad(w.sum, wanted, **options) }
        assert_refused(Tannin::InvalidArgumentError, phrase) { f.call }
      end
  end

  def test_stored_gradients_of_a_session_are_a_second_plan_that_notices_stale_inputs
    session = Tannin::Session.new
    x = session.input([2])
    loss = x.exp.sum
    gradient = Tannin.grad(loss, x, stored: true)
    forward, backward = [loss, gradient].map { session.plan(_1) }
    session.upload(x, [0, 1])
    [forward, backward].each(&:run)
    assert_close [1, Math::E], session.download(gradient)
    refute(backward.summary.steps.any? { _1.ops.include?("exp") })

    square = (x * x).sum
    stale = session.plan(Tannin.grad(square, x, stored: true))
    session.plan(square).run
    session.upload(x, [2, 3])
    assert_refused(Tannin::StateError, "written since") { stale.run }
  end

  def test_cross_entropy_takes_classes_or_probabilities
    logits = tensor([[0, Math.log(3)], [0, 0], [9, 0]])
    each = [Math.log(4), Math.log(2), 0]
    assert_close each, logits.cross_entropy(classes(0, 1, -100), reduction: :none)
    assert_close each.sum / 2, logits.cross_entropy(classes(0, 1, 7), ignore_index: 7)
    assert_close each.sum, logits[0..1].cross_entropy(tensor([[1, 0], [0.5, 0.5]]), reduction: :sum)
    assert_refused(Tannin::Error, "2") { logits.cross_entropy(classes(0, 1, 2)) }
    assert_refused(Tannin::InvalidArgumentError, ":mean") do
      logits.cross_entropy(classes(0, 1, 1), reduction: :all)
    end
  end

  def test_classes_that_were_left_as_floats_are_refused
    assert_refused(Tannin::Error, "int32") { Tannin.zeros(2, 2).cross_entropy(tensor([0, 1])) }
  end

  def test_the_losses_of_pairs_never_broadcast
    x = tensor([0, 200])
    assert_close 2.5, x.mse_loss(tensor([1, 198]))
    assert_close [Math.log(2), 200],
                 x.binary_cross_entropy_with_logits(tensor([1, 0]), reduction: :none)
    assert_refused(Tannin::ShapeError, "[2, 1]") { x.mse_loss(Tannin.zeros(2, 1)) }
  end

  def test_clipping_scales_all_gradients_alike_and_only_down
    gradients = { a: tensor([3]), b: tensor([[0, 4]]) }
    assert_close 5, Tannin.global_norm(gradients)
    assert_close [[0, 0.8]], Tannin.clip_grad_norm(gradients, 1)[:b]
    assert_equal gradients, Tannin.compile { Tannin.clip_grad_norm(_1, 6) }.call(gradients)
  end

  def test_dropout_differs_on_each_replay_and_its_gradient_has_the_same_mask
    generator = Tannin::Generator.new(seed: 1)
    f = Tannin.compile do |x|
      y = x.dropout(p: 0.75, generator:)
      [y, Tannin.grad(y.sum, x)]
    end
    (first, gradient), (second,) = Array.new(2) { f.call(Tannin.ones(4000)) }
    assert_equal [0, 4], first.to_a.uniq.sort
    assert_in_delta 3000, first.to_a.count(0), 120
    assert_equal first, gradient
    refute_equal first, second
    generator.manual_seed(1)
    assert_equal first, Tannin.ones(4000).dropout(p: 0.75, generator:)
  end

  def test_manual_seed_repeats_dropout_and_random_tensors
    runs = [1, 1, 2].map do |seed|
      Tannin.manual_seed(seed)
      [Tannin.ones(64).dropout, Tannin.rand(4), Tannin.randn(4)]
    end
    assert_equal runs[0], runs[1]
    runs[0].zip(runs[2]) { |one, other| refute_equal one, other }
  end

  def test_random_tensors_advance_a_generator
    generator = Tannin::Generator.new(seed: 5)
    drawn = Array.new(2) { Tannin.randn(4, generator:) }
    refute_equal(*drawn)
    assert_equal drawn.first, Tannin.randn(4, generator: generator.manual_seed(5))
    assert_refused(Tannin::InvalidArgumentError, "both") { Tannin.rand(1, seed: 1, generator:) }
    assert_refused(Tannin::InvalidArgumentError, "Generator") { Tannin.rand(1, generator: 1) }
    assert_refused(Tannin::TraceError, "outside") { Tannin.compile { Tannin.manual_seed(1) }.call }
  end
end
