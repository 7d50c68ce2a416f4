# frozen_string_literal: true

require "json"
require_relative "test_helper"

# Parameter groups and schedulers, against tests/fixtures/groups_pytorch.py.
class ParamGroupsTest < TanninTest
  include Tannin::Optim
  include Tannin::Optim::LRScheduler

  FACTS = JSON.parse(File.read("#{ROOT}/tests/fixtures/groups_pytorch.json"))

  def setup = @weights = FACTS["start"].map { Tannin.parameter(_1) }

  def grouped(rule)
    groups = FACTS["groups"][rule].zip(@weights).map { |own, w| { params: [w], **own } }
    Tannin::Optim.const_get(rule).new(groups, lr: 0.02)
  end

  def warm_cosine(optimizer)
    rise = LinearLR.new(optimizer, start_factor: 0.1, total_iters: 3)
    SequentialLR.new(optimizer, [rise, CosineAnnealingLR.new(optimizer, 9, eta_min: 0.001)], [3])
  end

  def three_phase(optimizer)
    OneCycleLR.new(optimizer, max_lr: [0.05, 0.01, 0.02], epochs: 3, steps_per_epoch: 4,
                              pct_start: 0.4, anneal_strategy: "linear", div_factor: 5,
                              final_div_factor: 10, three_phase: true, cycle_momentum: false)
  end

  def test_a_cycle_refuses_a_step_past_its_end
    scheduler = three_phase(grouped("SGD"))
    12.times { scheduler.step }
    assert_refused(Tannin::StateError, "total_steps") { scheduler.step }
    assert_equal 12, scheduler.last_epoch
  end

  def test_each_optimizer_follows_pytorch_with_groups_and_a_scheduler_in_one_trace
    FACTS["weights"].to_a.product(Tannin.backends) do |(rule, expected), device|
      setup
      scheduler = warm_cosine(optimizer = grouped(rule))
      step = Tannin.compile(device:) { optimizer.minimize((Tannin.cat(@weights)**4).sum) }
      12.times { step.call.then { scheduler.step } }
      assert_close expected, Tannin.cat(@weights)
      assert_equal 1, step.stats[:misses]
    end
  end

  def test_schedulers_give_each_group_pytorchs_rates
    { "step" => -> { StepLR.new(_1, step_size: 5) },
      "multi_step" => -> { MultiStepLR.new(_1, [7, 2, 7], gamma: 0.5) },
      "exponential" => -> { ExponentialLR.new(_1, 0.8) },
      "cosine" => -> { CosineAnnealingLR.new(_1, t_max: 8, eta_min: 0.01) },
      "linear" => -> { LinearLR.new(_1, end_factor: 0.75) },
      "lambda" => ->(own) { LambdaLR.new(own) { |count| 1.0 / (1 + count) } },
      "one_cycle" => -> { OneCycleLR.new(_1, 0.05, total_steps: 12, cycle_momentum: false) },
      "three_phase" => method(:three_phase),
      "warm_cosine" => method(:warm_cosine) }.each do |name, make|
      scheduler = make.call(grouped("SGD"))
      rates = Array.new(12) { scheduler.last_lr.tap { scheduler.step } }
      assert_close FACTS["rates"][name], Tannin.tensor(rates.flatten), 1e-8
    end
  end

  def test_one_rate_is_set_for_all_groups_only_while_theirs_are_equal
    optimizer = SGD.new([{ params: @weights.first(2) }, { params: [] }, { params: @weights.last }])
    optimizer.lr = 0.5
    optimizer.param_groups.last[:lr] *= 4
    assert_refused(Tannin::StateError, "different rates") { optimizer.lr = 1 }
    assert_equal [0.5, 0.5, 2], optimizer.param_groups.map(&:lr)
    optimizer.step([Tannin.ones(2)] * 3)
    assert_equal [0.5, 0.25, -3], @weights.map { _1[0].item }
  end

  def test_groups_of_named_parameters_take_gradients_by_name
    a, b = @weights
    SGD.new([{ params: { a: } }, { params: { b: }, lr: 1 }]).step({ b: Tannin.ones(2), a: nil })
    assert_equal [[1, -0.5], [-0.25, 0.25]], [a.to_a, b.to_a]
  end

  def test_bad_groups_and_schedulers_are_refused_and_change_no_rate
    a, b = @weights
    optimizer = SGD.new([a], lr: 0.5)
    first = StepLR.new(optimizer, 2)
    { "[:params, :rate]" => -> { SGD.new([{ params: a, rate: 1 }]) },
      "group 1" => -> { SGD.new([{ params: a }, b]) }, "params:" => -> { Adam.new([{ lr: 1 }]) },
      "once" => -> { SGD.new([{ params: a }, { params: [b, a] }]) },
      "lr is -1" => -> { RMSprop.new([{ params: a, lr: -1 }]) },
      "momentum" => -> { optimizer.param_groups.first[:momentum] = 0.9 },
      "step_size" => -> { StepLR.new(optimizer) }, "optimizer" => -> { StepLR.new(a, 1) },
      "an Array of Integers" => -> { MultiStepLR.new(optimizer, 3) },
      "cycle_momentum: false" => -> { OneCycleLR.new(optimizer, 1, total_steps: 9) },
      "total_steps" => -> { OneCycleLR.new(optimizer, 1, cycle_momentum: false) },
      "max_lr" => -> { OneCycleLR.new(optimizer, [1, 2], total_steps: 9, cycle_momentum: false) },
      "lr_lambda" => -> { LambdaLR.new(optimizer) { -1 } },
      "milestones" => -> { SequentialLR.new(optimizer, [first, first], []) },
      "schedulers" => -> { SequentialLR.new(SGD.new(b), [first], []) } }.each do |phrase, call|
      assert_refused(Tannin::InvalidArgumentError, phrase, &call)
    end
    assert_refused(Tannin::TraceError, "outside") { Tannin.compile { first.step }.call }
    assert_equal 0.5, first.step || optimizer.lr
    StepLR.new(optimizer, 1)
    assert_refused(Tannin::StateError, "SequentialLR") { first.step }
  end
end
