# frozen_string_literal: true

require_relative "test_helper"

# Compiled functions: their arguments, results, parameters and cache.
class CompileTest < TanninTest
  def vector(*values) = Tannin.tensor(values)

  def counts(function) = function.stats.values_at(:hits, :misses, :plans)

  def test_the_block_runs_once_for_each_shape_and_type
    seen = []
    f = Tannin.compile { |x| (x * 2).tap { seen << [x.dtype, x.shape] } }
    arguments = [vector(1), vector(2), vector(3, 4), Tannin.tensor([5], dtype: :int32), vector(6)]
    assert_equal [[2], [4], [6, 8], [10], [12]], arguments.map(&f).map(&:to_a)
    assert_equal [[:float32, [1]], [:float32, [2]], [:int32, [1]]], seen
    assert_equal [2, 3, 3], counts(f)
  end

  def test_floats_are_data_and_other_plain_values_are_part_of_the_key
    f = Tannin.compile { |x, rate, op, by: 1| (x * rate).public_send(op, by) }
    assert_equal [2], f.call(vector(2), 0.5, :+).to_a
    assert_equal [7], f.call(vector(2), 3.0, :+).to_a
    assert_equal [1, 1, 1], counts(f)
    assert_equal [5], f.call(vector(2), 3.0, :-).to_a
    assert_equal [2], f.call(vector(2), 3.0, :-, by: 4).to_a
    name = +"*"
    assert_equal [24], f.call(vector(2), 3.0, name, by: 4).to_a
    assert_equal [1.5], f.call(vector(2), 3.0, name.replace("/"), by: 4).to_a
    assert_equal [2, 5, 5], counts(f.tap { _1.call(vector(2), 3.0, "*", by: 4) })
  end

  def test_nests_that_flatten_alike_are_told_apart
    f = Tannin.compile { |*arguments, **keywords| [arguments, keywords] }
    calls = [[[[1], 2], {}], [[[1, 2]], {}], [[{ a: 1 }], {}], [[], { a: 1 }], [[:a, 1], {}],
             [[nil], {}], [[false], {}], [[], {}]]
    calls.each { |given, named| assert_equal [given, named], f.call(*given, **named) }
  end

  def test_arguments_and_results_nest
    f = Tannin.compile do |(a, b), batch, scale:|
      { sum: a + b, "more" => [batch[:x] * scale, [a, :tag, 1.5, nil]] }
    end
    [1, 10].each do |a|
      expected = { sum: vector(a + 2), "more" => [vector(6), [vector(a), :tag, 1.5, nil]] }
      assert_equal expected, f.call([vector(a), vector(2)], { x: vector(3) }, scale: 2.0)
    end
  end

  def test_functions_share_a_parameter_and_see_it_change
    Tannin.backends.each do |device|
      w = Tannin.parameter([[1, 2], [3, 4]])
      product = Tannin.compile(device:) { |x| x.matmul(w.t * 2) }
      double = Tannin.compile { w.assign(w * 2) && nil }
      first = product.call(vector(1, 1))
      double.call
      assert_equal [12, 28], product.call(vector(1, 1)).to_a
      w.assign([[1, 0], [0, 0]])
      assert_equal [2, 0], product.call(vector(1, 1)).to_a
      assert_equal [[6, 14], device, [2, 1, 1]], [first.to_a, first.device, counts(product)]
    end
  end

  def test_a_function_runs_where_its_arguments_are
    double = Tannin.compile { _1 * 2 }
    x = Tannin.tensor([1, 2])
    results = [x, x.to(:ref), x].map(&double)

    assert_equal %i[cpu ref cpu], results.map(&:device)
    assert_equal [[2, 4]] * 3, results.map(&:to_a)
    assert_equal :cpu, Tannin.compile(device: :cpu) { _1 * 2 }.call(x.to(:ref)).device
  end

  def test_a_block_may_name_the_device_of_one_of_its_tensors
    w = Tannin.tensor([2], device: :ref)
    x = Tannin.tensor([3])
    moved = Tannin.compile { _1.to(w.device) * w }.call(x)
    beside = Tannin.compile { _1 + Tannin.ones(1, device: _1.device) }

    assert_equal [:ref, [6]], [moved.device, moved.to_a]
    assert_equal %i[ref cpu], [w, x].map { beside.call(_1).device }
    assert_refused(Tannin::TraceError, "move the result") { Tannin.compile { _1.to(:cpu) }.call(w) }
  end

  def test_a_function_runs_where_the_tensors_are_that_it_captures
    w = Tannin.parameter([1], device: :ref)
    runs = 0
    count = Tannin.compile { |x| (runs += 1) && (w.copy!(w + 1) * x) }

    assert_equal([[2], [3, 3]], [1, 2].map { count.call(Tannin.ones(_1)).to_a })
    assert_equal [:ref, :ref, 3], [count.device, count.call(Tannin.ones(1)).device, runs]
    w = Tannin.parameter([7])
    result = count.call(Tannin.ones(1))

    assert_equal [:cpu, [8]], [result.device, result.to_a]
  end

  def test_writes_happen_on_every_call_in_program_order
    w = Tannin.parameter([1, 2])
    log = Tannin.parameter(Tannin.zeros(3, 2))
    f = Tannin.compile do |row|
      before = w.dup
      w.assign(w * 10)
      w[1..].copy!(w[1] + 1)
      log.index_copy!(0, row, w.reshape(1, 2))
      log[2, 0] += 1
      [before, w]
    end
    results = [1, 0].map { f.call(Tannin.tensor([_1], dtype: :int32)) }
    assert_equal([[[1, 2], [10, 21]], [[10, 21], [100, 211]]], results.map { _1.map(&:to_a) })
    assert_equal [[100, 211], [10, 21], [2, 0]], log.to_a
  end

  def test_a_function_called_in_a_block_is_inlined
    count = Tannin.parameter(0)
    inner = Tannin.compile { |x, by| count.assign(count + 1) && (x * by.sqrt) }
    outer = Tannin.compile { |x| inner.call(inner.call(x, 4.0), 9.0) }
    assert_equal [[6], [12]], [vector(1), vector(2)].map(&outer).map(&:to_a)
    assert_equal [4, [0, 0, 0]], [count.item, counts(inner)]
    power = Tannin.compile { |x, n| n == 1 ? x : x * power.call(x, n - 1) }
    assert_equal [8], power.call(vector(2), 3).to_a
  end

  def test_the_trace_used_longest_ago_is_evicted
    traced = []
    f = Tannin.compile(plan_capacity: 2) { |x| (-x).tap { traced << x.numel } }
    [1, 2, 1, 3, 1, 2].each { assert_equal [-1] * _1, f.call(Tannin.ones(_1)).to_a }
    assert_equal [[1, 2, 3, 2], [2, 4, 2]], [traced, counts(f)]
  end

  def test_hundreds_of_lengths_stay_traced_however_large_the_weights
    table = Tannin.parameter(Tannin.ones(20 << 20))
    f = Tannin.compile { |x| x + table[0] }
    2.times { (1..300).each { assert_equal 2 * _1, f.call(Tannin.ones(_1)).sum.item } }
    assert_equal [300, 300, 300], counts(f)
  end

  def test_two_hundred_lengths_of_a_deep_model_stay_traced
    layers = Array.new(12) { Tannin::NN::TransformerEncoderLayer.new(8, 2, dim_feedforward: 8) }
    layers.each(&:eval)
    f = Tannin.compile { |x| layers.reduce(x) { |h, layer| layer.call(h) } }
    2.times { (1..200).each { f.call(Tannin.ones(_1, 1, 8)) } }
    assert_equal [200, 200, 200], counts(f)
  end

  def test_tensors_that_a_block_makes_count_against_its_traces
    masks = ->(n) { Tannin.tensor("\0".b * (1 << 20), shape: [1 << 18], dtype: :float32)[n] }
    f = Tannin.compile { |x, n| x + masks.call(n) }
    300.times { assert_equal [1], f.call(vector(1), _1).to_a }
    assert_includes 245..256, f.stats[:plans]
  end

  def test_constant_arguments_count_against_their_traces
    f = Tannin.compile { |x, text| x * text.size }
    300.times { assert_equal [1 << 20], f.call(vector(1), _1.to_s.ljust(1 << 20)).to_a }
    assert_includes 245..256, f.stats[:plans]
  end

  def test_traces_share_their_temporaries_and_free_releases_them
    f = Tannin.compile { |x| x.softmax.sum }
    result = f.call(Tannin.ones(100, 1000))
    alone = f.stats[:bytes]
    (90..99).each { f.call(Tannin.ones(_1, 1000)) }
    assert_operator alone, :>=, 400_000
    assert_operator f.stats[:bytes], :<, 2 * alone
    2.times { assert_nil f.free }
    assert_in_delta 100, result.item, 1e-2
    assert_refused(Tannin::HandleError, "after free") { f.call(Tannin.ones(100, 1000)) }
  end

  def test_reports_are_for_the_given_arguments_and_name_lines
    w = Tannin.ones(2, 4)
    line = "compile_test.rb:#{__LINE__ + 1}"
    f = Tannin.compile { |rows, by:| rows.matmul(w).gelu * by }
    summary = f.summary(Tannin.ones(3, 2), by: 2.0)
    assert_includes summary.steps.first.ops, "matmul+gelu"
    [line, "'rows'", "[3, 4]"].each { assert_includes summary.to_s, _1 }
    assert_includes f.to_dot(Tannin.ones(5, 2), by: 2.0), "[5, 4]"
    assert_equal summary.steps.map(&:ops), f.profile(Tannin.ones(3, 2), by: 2.0).steps.map(&:ops)
    assert_close [[0] * 4] * 3, f.call(Tannin.zeros(3, 2), by: 1.0)
    assert_equal [1, 2, 2], counts(f)
  end

  def test_svg_comes_from_graphviz_or_an_error_says_so
    script = 'require "tannin"; print Tannin.compile(&:gelu).to_svg(Tannin.ones(2))'
    assert_includes ruby("-e", script, env: { "PATH" => "" }).first, "install graphviz"
    skip "Graphviz is not installed" unless system("dot", "-V", err: File::NULL)
    assert_match(/<svg.*gelu/m, Tannin.compile(&:gelu).to_svg(Tannin.ones(2)))
  end

  def test_bad_arguments_are_refused
    bad = Tannin::InvalidArgumentError
    f = Tannin.compile { |x, y = 1, by: 2| (x + y) * by }
    assert_refused(bad, "block") { Tannin.compile }
    assert_refused(bad, "capacity") { Tannin.compile(plan_capacity: 0) { nil } }
    assert_refused(Tannin::BackendError, "CPU") { Tannin.compile(device: :nowhere) { nil } }
    assert_refused(bad, "given 0, expected 1..2") { f.call }
    assert_refused(bad, "given 3") { f.call(1.0, 2.0, 3.0) }
    assert_refused(bad, "[:by]", "[:bye]") { f.call(1.0, bye: 2) }
    assert_refused(Tannin::DTypeError, "scale", "not a tensor") do
      Tannin.compile { |x, scale| x.softmax(scale:) }.call(vector(1), 0.5)
    end
    assert_refused(bad, "class Range") { f.call(1..2) }
    assert_refused(bad, "contains itself") { f.call([].tap { _1 << _1 }) }
    assert_refused(bad, "class Object") { Tannin.compile { Object.new }.call }
    assert_refused(Tannin::DTypeError, "float32") { f.call(1e300) }
    assert_equal 4, f.call(1.0).item
  end
end
