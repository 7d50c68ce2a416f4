# frozen_string_literal: true

require "ostruct"
require_relative "test_helper"

# A compiled block follows the variables that it reads, and no others.
class CapturesTest < TanninTest
  # RuboCop cannot tell that a block reads a variable later.
  # rubocop:disable Lint/UselessAssignment, Lint/ShadowingOuterLocalVariable
  OPTIONS = { gain: 2 } # rubocop:disable Style/MutableConstant
  Config = Struct.new(:gain, :step)

  # Settings of a whole program.
  module Defaults
    class << self
      attr_accessor :gain
    end
  end

  # It reads its settings from another object.
  class Scaled < Tannin::NN::Module
    attr_accessor :gain

    def initialize(config = nil)
      super()
      @config = config
      @weight = Tannin.parameter([1])
    end

    def by_item(x) = x * @weight * gain.item

    def forward(x) = x * @config.gain
  end

  # Its loop and its counter have names that its block calls on other objects.
  class Trainer
    attr_accessor :beta, :step
    attr_reader :update, :weight

    def initialize
      @weight = Tannin.parameter([0])
      @optimizer = Tannin::Optim::SGD.new([@weight], lr: 1)
      @model = Tannin::NN::Identity.new
      @beta = 1
      @step = 0
      @update = Tannin.compile { @optimizer.step([Tannin.grad(loss, @weight)]) }
    end

    def call(count) = count.times { update.call.then { @step += 1 } }

    private

    def loss = @model.call(@weight).sum * @beta
  end

  # It changes a variable in each run, for the next.
  class Stateful < Tannin::NN::Module
    def warm_up(x)
      @step = (@step || 0) + 1
      x * [@step, 3].min
    end

    def recur(x) = @state = @state ? x + @state : x

    def memoize(x) = x + (@offset ||= Tannin.ones(1) * 2) + @offset
  end

  def one = Tannin.ones(1)

  # The block gives 2 at first, and 3 after +change+. Each costs one trace.
  def assert_follows(change, &)
    f = Tannin.compile(&)
    before = Array.new(2) { f.call(one).item }
    change.call
    assert_equal [2, 2, 3, 3, 2], [*before, f.call(one).item, f.call(one).item, f.stats[:misses]]
  end

  def test_a_local_of_any_plain_kind
    [[2.0, 3.0], [2, 3], [2r, 3r], %i[a b], %w[a b], [false, true], [nil, 1], [1..2, 1..3],
     [Float::NAN, 1.0], [[1].freeze, [2].freeze]].each do |first, second|
      value = first
      assert_follows(-> { value = second }) { |x| x * (value.equal?(first) ? 2 : 3) }
    end
  end

  def test_a_local_in_an_inner_block_a_rescue_clause_or_with_any_name
    β = 2 # rubocop:disable Naming/AsciiIdentifiers
    assert_follows(-> { β = 3 }) { |x| [x].map { |y| y.then { _1 * β } }.first } # rubocop:disable Naming/AsciiIdentifiers
    gain = 2
    assert_follows(-> { gain = 3 }) do |x|
      x * Integer("none")
    rescue ArgumentError
      x * gain
    end
  end

  def test_the_contents_of_collections
    text = +"ab"
    assert_follows(-> { text << "c" }) { _1 * text.size }
    list = [1, 1]
    assert_follows(-> { list << 1 }) { _1 * list.sum }
    assert_follows(-> { list[0] = 2 }) { _1 * (list.is_a?(Hash) ? list[:a] : list[0..1].sum) }
    set = Set[:a, :b]
    assert_follows(-> { set << :c }) { _1 * set.size }
    hash = { loss: { gain: 2 }, masks: [one] }
    assert_follows(-> { hash[:loss][:gain] = 3 }) { _1 * hash.dig(:loss, :gain) }
    nested = [[one * 2]]
    assert_follows(-> { nested[0][0] = one * 3 }) { _1 * nested.first.first }
    assert_follows(-> { OPTIONS[:gain] = 3 }) { _1 * OPTIONS[:gain] }
  end

  def test_the_length_of_a_data_set_or_of_a_hash_of_tensors
    rows = [1] * 5002
    assert_follows(-> { rows << 1 }) { _1 * (rows.size - 5000) }
    terms = { a: one }
    assert_follows(-> { terms[:b] = one }) { terms.values.sum(_1) }
  end

  def test_a_cache_that_the_block_fills_costs_no_trace
    masks = {}
    f = Tannin.compile { _1 * (masks[_1.size(1)] ||= Tannin.ones(_1.size(1))) }
    2.times { [1, 2].product([1, 2]).each { f.call(Tannin.ones(_1)) } }
    [[1, 3], [2, 1]].each { f.call(Tannin.ones(_1)) }
    assert_equal 5, f.stats[:misses]
  end

  def test_the_attributes_of_other_objects
    [Config.new, OpenStruct.new, Scaled.new, Defaults].each do |config| # rubocop:disable Style/OpenStructUse
      config.gain = 2
      assert_follows(-> { config.gain = 3 }) { _1 * config.gain }
      config.gain = 2
      assert_follows(-> { config.gain = 3 }, &Tannin::NN::Sequential.new(Scaled.new(config)))
    end
    Defaults.gain = 2
    assert_follows(-> { Defaults.gain = 3 }) { _1 * CapturesTest::Defaults.gain }
  end

  def scaled(x) = x * @gain

  def test_the_variables_of_the_methods_and_procs_that_it_calls
    @gain = 2
    assert_follows(-> { @gain = 3 }) { scaled(_1) }
    @gain = 2
    assert_follows(-> { @gain = 3 }, &method(:scaled))
    gain = nil
    scale = ->(x) { x * gain }
    [scale, Tannin.compile(&scale), Tannin::NN::Sequential.new(scale).dup].each do |inner|
      gain = 2
      assert_follows(-> { gain = 3 }) { inner.call(_1) }
    end
    gain = 2
    assert_follows(-> { scale = ->(x) { x * 3 } }) { scale.call(_1) }
  end

  # It is made anew in each run.
  class Loss
    def initialize(x) = @x = x
    def value = send(%w[by default].join("_"))
    def by_default = @x * Defaults.gain
  end

  def compile_around = Tannin.compile { |x| [x].map { yield _1 }.first }

  def test_code_that_has_no_name_and_objects_that_the_block_makes
    gain = nil
    scale = ->(x) { x * gain }
    [scale >> :itself.to_proc, :itself.to_proc >> scale, ->(_, x) { x * gain }.curry[0],
     compile_around { _1 * gain }].each do |inner|
      gain = 2
      assert_follows(-> { gain = 3 }) { inner.call(_1) }
    end
    Defaults.gain = 2
    assert_follows(-> { Defaults.gain = 3 }) { Loss.new(_1).value }
  end

  def test_the_epoch_of_a_scheduler_or_a_loader
    sgd = Tannin::Optim::SGD.new(Tannin.parameter(1))
    scheduler = Tannin::Optim::LRScheduler::StepLR.new(sgd, 1)
    assert_follows(-> { scheduler.step }) { _1 * (scheduler.last_epoch + 2) }
    loader = Tannin::DataLoader.new(one)
    assert_follows(-> { loader.to_a }) { _1 * (loader.epoch + 2) }
  end

  def test_rubys_random_numbers_are_drawn_on_every_call
    random = nil
    [->(x) { x * rand(100) }, ->(x) { x * [*1..100].sample }, ->(x) { x * Random.rand(100) },
     ->(x) { x * random.rand(100) }].each do |draw|
      eager, compiled = [draw, Tannin.compile(&draw)].map do |f|
        random = Random.new(srand(1) && 1)
        Array.new(4) { f.call(one).item }
      end
      assert_equal [eager, 4], [compiled, compiled.uniq.size]
    end
  end

  # rubocop:disable Style/GlobalVars
  def test_a_global
    $captured_gain = 2
    assert_follows(-> { $captured_gain = 3 }) { _1 * $captured_gain }
  end

  def test_a_global_that_is_set_later
    assert_silent do
      assert_follows(-> { $late_gain = 3 }) { _1 * (defined?($late_gain) ? $late_gain : 2) }
    end
  end
  # rubocop:enable Style/GlobalVars

  def test_a_tensor_that_is_only_read_and_a_new_optimizer
    gain = Tannin.tensor(2)
    assert_follows(-> { gain = Tannin.tensor(3) }) { _1 * gain.item }
    model = Scaled.new.tap { _1.gain = Tannin.tensor(2) }
    assert_follows(-> { model.gain = Tannin.tensor(3) }) { model.by_item(_1) }
    w = Tannin.parameter([0])
    sgd = nil
    step = Tannin.compile { sgd.minimize(w.sum) }
    [1, 10].each { |lr| (sgd = Tannin::Optim::SGD.new([w], lr:)) && step.call }
    assert_equal [-11, 1], [w.item, step.stats[:plans]]
  end

  def test_a_counter_that_the_block_does_not_read_costs_no_trace
    x = step = 0
    state = { gain: 2, step: 0 }
    config = Config.new(2, 0)
    f = Tannin.compile { |x| [0].sum(x) { x * state[:gain] } }
    g = Tannin.compile { _1 * config.gain }
    3.times do
      x = state[:step] = config.step = (step += 1)
      assert_equal [6, step], [g.call(f.call(one)).item, x]
    end
    trainer = Trainer.new
    [1, 10].each { |beta| trainer.tap { _1.beta = beta }.call(3) }
    assert_equal [-33], trainer.weight.to_a
    assert_equal([1, 1, 2], [f, g, trainer.update].map { _1.stats[:misses] })
  end

  def test_a_value_that_comes_back_finds_its_trace
    gain = nil
    f = Tannin.compile { _1 * gain }
    results = [2.0, 3.0, 2.0, 3.0].map { (gain = _1) && f.call(one).item }
    assert_equal [[2, 3, 2, 3], 2], [results, f.stats[:misses]]
  end

  def test_a_value_that_always_changes_is_right_keeps_few_traces_and_is_named_once
    gain = nil
    f = Tannin.compile { _1 * gain }
    _, warnings = capture_io { 100.times { assert_equal (gain = _1), f.call(one).item } }
    assert_equal [32, 1], [f.stats[:plans], warnings.scan("gain keeps changing").size]
  end

  def test_a_number_that_the_block_changes_and_uses_is_that_of_an_eager_run
    model = Stateful.new
    f = Tannin.compile { model.warm_up(_1) }
    assert_equal [1, 2, 3, 3], Array.new(4) { f.call(one).item }
    count = 0
    state = { step: 0 }
    config = Config.new(0, 0)
    [proc { _1 * (count += 1) }, proc { (state[:step] += 1) && (_1 * state[:step]) },
     proc { (config.step += 1) && (_1 * config.step) }].each do |block|
      f = Tannin.compile(&block)
      assert_equal [1, 2, 3], Array.new(3) { f.call(one).item }
    end
  end

  def test_a_tensor_that_the_block_leaves_for_its_next_run_is_refused
    model = Stateful.new
    total = one
    state = { h: one }
    [Tannin.compile { model.recur(_1) }, Tannin.compile { total += _1 },
     Tannin.compile { state[:h] = state[:h].tanh + _1 }].each do |f|
      f.call(one)
      assert_refused(Tannin::TraceError, "outside", "return it") { f.call(one) }
    end
  end

  def test_a_memoized_tensor_and_an_outer_variable_used_as_a_temporary_cost_no_trace
    model = Stateful.new
    loss = one
    f = Tannin.compile do |x|
      loss = model.memoize(x)
      loss * 2
    end
    3.times { assert_equal 10, (loss = f.call(one)).item }
    assert_equal 1, f.stats[:misses]
  end
  # rubocop:enable Lint/UselessAssignment, Lint/ShadowingOuterLocalVariable
end
