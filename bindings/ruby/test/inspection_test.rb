# frozen_string_literal: true

require "json"
require_relative "test_helper"

# Seeing inside a plan.
class InspectionTest < TanninTest
  def setup
    @session = Tannin::Session.new
    @x = @session.input([1, 3], name: "x")
    @w = @session.weight([3, 2], name: "w")
    @session.upload(@x, [1, 2, 3]).upload(@w, [1, -1, 0, 0, 1, -1])
    @hidden = (@x.matmul(@w) * 2).relu
    @out = @hidden.sum.tap { _1.name = "out" }
    @session.realize(@out)
  end

  def test_a_summary_shows_that_an_integer_scalar_is_fused
    summary = @session.summary
    assert_equal %w[matmul+mul+relu sum], summary.steps.map(&:ops) - ["scalar"]
    assert_equal({ fused: 2, fallbacks: 0, copies: 0, pins: ["'out'"] },
                 summary.to_h.slice(:fused, :fallbacks, :copies, :pins))
    assert_operator summary.arena_bytes, :<, summary.unplanned_bytes
    assert_match(/cpu +matmul\+mul\+relu .*'x' \[1, 3\], 'w' \[3, 2\]/, summary.to_s)
    assert @session.supports?(@out)
  end

  def test_a_plan_reports_on_its_own_roots
    plan = @session.plan(@x.exp)
    assert_equal [["exp"]] * 2, ([plan.summary, plan.profile].map { _1.steps.map(&:ops) })
    assert_equal ["exp"], plan.comparisons.map(&:op)
    assert_match(/digraph.*'w'.*fused/m, @session.to_dot)
    assert_match(/digraph.*exp/m, plan.to_dot)
    refute_includes plan.to_dot, "'w'"
  end

  def test_a_profile_computes_and_its_trace_has_the_same_steps
    profile = @session.profile
    assert_equal 8, @session.download(@out).item
    events = JSON.parse(profile.to_chrome_trace).fetch("traceEvents")
    assert_equal(profile.steps.map(&:ops), events.map { _1["name"] })
    assert_in_delta events.last["ts"], profile.steps.last.start * 1e6, 0.01
    assert_in_delta events.sum { _1["dur"] }, profile.total * 1e6, 0.01
    assert_in_delta profile.total, profile.steps.sum(&:duration), 1e-9
    assert_includes profile.to_s, "in all"
  end

  def training(seed)
    w = Tannin.parameter([1, 2, 3, 4])
    optimizer = Tannin::Optim::AdamW.new([w], lr: 0.1)
    dropout = Tannin::NN::Dropout.new(generator: Tannin::Generator.new(seed:))
    [w, optimizer, Tannin.compile { |x| optimizer.minimize(dropout.call(w * w * x).sum) }]
  end

  def test_profiling_a_step_changes_nothing_even_while_another_thread_trains
    (w, optimizer, step), (twin, _, twin_step) = Array.new(2) { training(1) }
    trainer = Thread.new { 300.times { step.call(2.0).then { Thread.pass } } }
    assert_includes step.profile(5.0).steps.map(&:ops), "adamw" while trainer.alive?
    trainer.join
    step.profile(5.0)
    300.times { twin_step.call(2.0) }
    assert_equal [twin.tobytes, 300], [w.tobytes, optimizer.steps]
  end

  def test_the_debug_run_names_the_first_node_that_is_not_finite
    assert_nil @session.find_non_finite
    inverse = (1 / @hidden).tap { _1.name = "inverse" }
    found = @session.plan(inverse * 0).find_non_finite
    assert_equal [inverse, "div", [0, 1]], [found.node, found.op, found.position]
    assert_equal [Float::INFINITY, nil], [found.value, found.operand]
    assert_equal :found, { inverse => :found }[found.node]
    assert_match(/'inverse' = div.* is inf at \[0, 1\]/, found.to_s)
    assert_equal "'x'", @session.upload(@x, [Float::NAN, 0, 0]).find_non_finite.operand
  end

  def tower
    Tannin::NN::Sequential.new(Tannin::NN::Sequential.new(Tannin::NN::Linear.new(2, 3)), :relu)
  end

  def test_a_compiled_step_is_searched_on_its_arguments_and_changes_nothing
    model = tower.tap { _1[0][0].bias = [0, 0, 0] }
    optimizer = Tannin::Optim::Adam.new(model.parameters)
    step = Tannin.compile do |x, least:|
      (model.call(x) + least).log.sum.tap { optimizer.minimize(_1) }
    end
    line = __LINE__ - 2
    assert_nil step.find_non_finite(Tannin.zeros(1, 2), least: 1.0)
    found = step.find_non_finite(Tannin.zeros(1, 2), least: 0.0)
    assert_equal ["log", -Float::INFINITY, nil], [found.op, found.value, found.node]
    assert_includes found.to_s, "'inspection_test.rb:#{line}' = log"
    model[0][0].weight[1, 1] = Float::NAN
    assert_equal "'0.0.weight'", step.find_non_finite(Tannin.ones(1, 2), least: 1.0).operand
    assert_equal [0, [0, 0, 0]], [optimizer.steps, model[0][0].bias.to_a]
  end

  def test_errors_and_profiles_call_a_weight_by_its_name_in_the_whole_model
    model = tower
    part = Tannin.compile { model[0].call(_1) }
    [part, model].each do |callable|
      assert_refused(Tannin::ShapeError, "'0.0.weight'") { callable.call(Tannin.ones(1, 5)) }
    end
    assert_match(/'0.0.weight'.*'0.0.bias'/, part.profile(Tannin.ones(1, 2)).to_s)
    model[0][0].instance_variable_set(:@whole, model)
    assert_refused(Tannin::ShapeError, "weight'") { model.call(Tannin.ones(1, 5)) }
  end

  def test_compare_finds_the_first_node_that_differs
    assert_nil @session.compare
    # Float32 loses the 1 beside 2**25, and the reference, which sums in float64, does not.
    @session.upload(@x, [2**25, 1, -(2**25)]).upload(@w, [0, 1, 2, 1, 0, 1])
    first = @session.compare(device: :ref)
    assert_equal ["matmul", [0, 1], 0.2], [first.op, first.position, first.error]
    assert_equal [[[2, 0]], [[2, 1]], [1, 2]], [first.own.to_a, first.other.to_a, first.node.shape]
    assert_includes first.to_s, "0.0 here and 1.0 there"
    assert_nil @session.compare(tolerance: 0.25)
    assert_nil @session.compare(device: :cpu, tolerance: 0)
    assert_equal [4, 6], @session.comparisons.last.then { [_1.own.item, _1.other.item] }
  end

  def test_bad_inspections_are_refused
    assert_refused(Tannin::BackendError, "CPU, REF") { @session.compare(device: :tpu) }
    assert_refused(Tannin::InvalidArgumentError, "tolerance") { @session.compare(tolerance: -1) }
    assert_refused(Tannin::DTypeError, "tolerance") { @session.compare(tolerance: "low") }
    assert_refused(Tannin::HandleError, "Symbol") { @session.supports?(:gelu) }
    assert_refused(Tannin::HandleError, "freed") { @session.plan(@out).tap(&:free).summary }
    assert_refused(Tannin::StateError, "realize") { @session.reset.to_dot }
  end
end
