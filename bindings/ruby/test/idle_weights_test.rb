# frozen_string_literal: true

require "json"
require_relative "test_helper"

# Parameters that only some steps use, against PyTorch.
class IdleWeightsTest < TanninTest
  FIXTURE = JSON.parse(
    File.read(File.expand_path("../../../tests/fixtures/idle_weights_pytorch.json", __dir__)),
    symbolize_names: true
  )

  # The block takes one step. It gets the optimizer, each weight with its factor, and the loss.
  def assert_follows_pytorch
    FIXTURE[:runs].each do |run|
      weights = FIXTURE[:start].map { Tannin.parameter(_1) }
      rule = Tannin::Optim.const_get(run[:rule])
      optimizer = rule.new(weights, lr: 0.1, **run.except(:rule, :weights))
      FIXTURE[:factors].each do |factors|
        used = weights.zip(factors).select(&:last)
        yield optimizer, weights.zip(factors), -> { used.sum { |w, factor| (w * w).sum * factor } }
      end
      assert_close run[:weights], Tannin.cat(weights)
    end
  end

  def test_minimize
    assert_follows_pytorch do |optimizer, _, loss|
      Tannin.compile { optimizer.minimize(loss.call) }.call
    end
  end

  def test_accumulate_and_step
    assert_follows_pytorch do |optimizer, pairs, loss|
      Tannin.compile { optimizer.accumulate(loss.call) }.call
      assert_equal pairs.map { _1.last ? 1 : 0 }, optimizer.reached.to_a
      optimizer.step
    end
  end

  def test_gradients_that_are_nil
    assert_follows_pytorch do |optimizer, pairs|
      optimizer.step(pairs.map { |w, factor| factor && (w.detach * 2 * factor) })
    end
  end

  # With a constant gradient, each of PyTorch's steps is as long as the learning rate.
  def test_a_parameter_that_is_thawed_late_starts_at_its_first_step
    early, late = Array.new(2) { Tannin.parameter([0]) }
    optimizer = Tannin::Optim::AdamW.new([early, late], lr: 0.01, weight_decay: 0)
    step = Tannin.compile { optimizer.minimize(early.sum + late.sum) }
    late.requires_grad = false
    2000.times { step.call }
    late.requires_grad = true
    20.times { step.call }
    assert_close [-0.2], late
    assert_equal 2020, optimizer.steps
  end
end
