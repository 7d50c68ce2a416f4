# frozen_string_literal: true

require "timeout"
require_relative "test_helper"

# What a block may not do while it is traced, and who else may run meanwhile.
class TraceTest < TanninTest
  def one = Tannin.ones(1)

  def trace(&) = Tannin.compile(&).call(one)

  def test_a_traced_value_cannot_be_read
    reads = [*%i[to_a item to_f to_i each tobytes].map(&:to_proc), ->(x) { x == 1 },
             ->(x) { one == x }, ->(x) { Tannin.parameter(x) }, ->(x) { Marshal.dump(x) }]
    reads.each do |read|
      assert_refused(Tannin::TraceError, "has none", "Return it") { trace { read.call(_1) } }
    end
    assert_equal("#<Tannin::Traced float32 [1]>", trace(&:inspect))
    assert_output(/Traced float32/) { trace { pp _1 } }
  end

  def test_a_parameter_cannot_be_read_but_a_plain_tensor_can
    w = Tannin.parameter([3])
    [-> { w.item }, -> { w.to_a }, -> { w.tobytes }, -> { one == w }, -> { w == one },
     -> { Tannin.tensor(w, dtype: :int32) },
     -> { Tannin::FFN.new([[1]], [[1]]).forward(w) }].each do |read|
      assert_refused(Tannin::TraceError, "miss its changes") { trace { |_| read.call } }
    end
    assert_equal [2], trace { |x| x * (one.item + w.numel) }.to_a
  end

  def test_a_traced_value_is_of_no_use_outside_its_block
    escaped = nil
    trace { |x| escaped = x + 1 }
    [-> { escaped + 1 }, -> { one + escaped }, -> { escaped.to_a }, -> { trace { _1 + escaped } },
     -> { trace { |_| escaped } }, -> { Tannin.compile(&:neg).call(escaped) },
     -> { Tannin.parameter([0]).assign(escaped) }].each do |use|
      assert_refused(Tannin::TraceError, "outside", "return it", &use)
    end
  end

  def test_a_branch_on_a_traced_value_is_caught
    f = Tannin.compile { |x, rate| rate > 0.5 ? x : -x }
    assert_refused(Tannin::TraceError, "trace_test.rb:#{__LINE__ - 1}", "Tannin.where") do
      f.call(one, 0.1)
    end
    chosen = Tannin.compile { |x, rate| Tannin.where(rate > 0.5, x, -x) }
    assert_equal [-1], chosen.call(one, 0.1).to_a
  end

  def test_a_branch_is_caught_whatever_its_shape_and_its_ops
    [->(x) { x > 0 }, ->(x) { (x > 0).any }, ->(x) { (x > 0) & (x < 9) }, ->(x) { x.eq(0)[0] },
     ->(x) { x.to(:bool) }, ->(_) { one > 2 }].each do |condition|
      assert_refused(Tannin::TraceError, "nothing uses") { trace { condition.call(_1) ? _1 : -_1 } }
    end
    seen = Tannin.parameter([false])
    assert_equal [[true], [true]], [trace { _1 > 0 }, trace { seen.assign(_1 > 0) }].map(&:to_a)
  end

  def test_no_write_and_no_cast_turns_a_number_into_infinity
    { float16: 1e5, bfloat16: 3.4e38 }.each do |dtype, number|
      w = Tannin.parameter([1], dtype:)
      large = Tannin.tensor([number])
      [-> { w.assign(large) }, -> { Tannin.compile { w.assign(_1) }.call(large) },
       -> { trace { |_| w[0..].assign(large) } },
       -> { trace { |_| w.assign([number]) } }, -> { w[0] = number }, -> { w.copy!(-large) },
       -> { w.index_copy!(0, Tannin.zeros(1, dtype: :int32), large) }, -> { large.to(dtype) },
       -> { Tannin.compile { w.assign(_1.to(dtype)) }.call(large) }].each do |write|
        assert_refused(Tannin::DTypeError, dtype.name, "hold", &write)
      end
      assert_equal [1], w.to_a
      assert_equal [-Float::INFINITY], w.copy!(-Float::INFINITY).to_a
      assert_equal [2], Tannin.compile { w.assign(_1 * 2) }.call(one).to_a
    end
  end

  def test_a_write_that_cannot_be_held_changes_nothing
    w = Tannin.parameter([1, 2], dtype: :float16)
    assert_refused(Tannin::DTypeError, "float16") { w.copy!(Tannin.tensor([5, 70_000])) }
    count = Tannin.parameter([1, 2], dtype: :int32)
    assert_refused(Tannin::DTypeError, "1.5") { count[0] = 1.5 }
    assert_equal [[1, 2]] * 2, [w, count].map(&:to_a)
  end

  def test_only_a_captured_parameter_can_be_written
    w = Tannin.parameter([1, 2])
    bad = Tannin::InvalidArgumentError
    assert_refused(bad, "only a Parameter") { trace { one.copy!(_1) } }
    assert_refused(bad, "only a Parameter") { trace { (w + 1).copy!(_1) } }
    assert_refused(bad, "no argument") { Tannin.compile { _1.assign([0, 0]) }.call(w) }
    assert_refused(Tannin::ShapeError, "[2]", "[1]") { trace { w.assign(_1) } }
    count = Tannin.parameter([0], dtype: :int32)
    assert_refused(Tannin::DTypeError, "cast") { trace { count.assign(_1) } }
    moving = Tannin.compile(device: :cpu) { _1.to(:ref) }
    assert_refused(Tannin::TraceError, "device") { moving.call(w) }
    assert_equal [1, 2], w.to_a
  end

  def test_an_error_while_tracing_leaves_nothing_behind
    w = Tannin.parameter([0])
    line = __LINE__ + 3
    f = Tannin.compile do |x|
      w.assign([5])
      x.matmul(Tannin.ones(2, 1))
    end
    error = assert_raises(Tannin::ShapeError) { f.call(one) }
    assert_match(/\A#{Regexp.escape(__FILE__)}:#{line}:/, error.backtrace.first)
    assert_equal [0, [0], nil], [f.stats[:plans], w.to_a, Tannin.const_get(:Trace).current]
    assert_equal [2], f.call(Tannin.ones(2)).to_a
  end

  def test_an_error_at_run_time_names_the_line_of_its_op
    table = Tannin.tensor([10, 20, 30])
    f = Tannin.compile { |ids| table[ids] }
    assert_refused(Tannin::InvalidArgumentError, "trace_test.rb:#{__LINE__ - 1}", "'ids'", "3") do
      f.call(Tannin.tensor([0, 3], dtype: :int32))
    end
    assert_equal [30, 10], f.call(Tannin.tensor([2, 0], dtype: :int32)).to_a
  end

  def test_an_enumerator_is_inside_the_block
    w = Tannin.parameter([1])
    f = Tannin.compile { |x| Enumerator.new { _1 << (x + (w * 2)) }.next }
    assert_equal [[3], [11]], [f.call(one).to_a, w.assign([5]) && f.call(one).to_a]
  end

  def test_other_fibers_and_threads_are_outside_a_block_that_waits
    w = Tannin.parameter([2])
    paused = Fiber.new do
      trace { |x| x * Fiber.yield * Thread.new { (w * 2).item }.value }
    end
    paused.resume
    assert_equal [[3], [-1]], [(w + 1).to_a, trace(&:neg).to_a]
    assert_equal [20], paused.resume(5).to_a
  end

  def test_a_fiber_that_pauses_in_a_block_keeps_no_one_waiting
    pauses = [true]
    f = Tannin.compile { |x| x * (pauses.pop ? Fiber.yield : 2) }
    paused = Fiber.new { f.call(one) }.tap(&:resume)
    Timeout.timeout(60) do
      assert_equal [2], Thread.new { f.call(one) }.value.to_a
      assert_equal [[2], [2, 2]], [f.call(one), f.call(Tannin.ones(2))].map(&:to_a)
    end
    assert_equal [2], paused.resume(2).to_a
  end

  def test_the_same_thread_can_call_a_function_that_its_fiber_has_paused_in
    pauses = [true]
    f = Tannin.compile { |x| x * (pauses.pop ? Fiber.yield : 2) }
    Fiber.new { f.call(one) }.resume
    assert_equal [2], Timeout.timeout(60) { f.call(one) }.to_a
  end

  def test_a_float_argument_cannot_be_used_as_a_plain_number
    [-> { Math.sqrt(_1) }, -> { [1, 2][_1] }, -> { Tannin.full([2], _1) }, -> { Tannin.zeros(_1) },
     -> { Tannin.tensor([_1]) }, -> { _1.zero? }].each do |use|
      error = assert_raises(Tannin::TraceError) { Tannin.compile(&use).call(2.0) }
      assert_match(/traced value has no/, error.message)
      assert_includes error.backtrace.first(2).join, __FILE__
    end
    assert_raises(TypeError) { trace { |_| Math.sqrt(nil) } }
  end
end
