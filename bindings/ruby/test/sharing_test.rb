# frozen_string_literal: true

require_relative "test_helper"

# One compiled function, used by many threads and processes.
class SharingTest < TanninTest
  def test_racing_threads_trace_once_and_get_their_own_results
    traces = 0
    f = Tannin.compile do |x|
      traces += 1
      sleep 0.02
      x.matmul(Tannin.ones(64, 64)).max
    end
    threads = (1..4).map do |n|
      Thread.new { Array.new(10) { f.call(Tannin.full([64, 64], n)).item }.uniq }
    end
    assert_equal [[64], [128], [192], [256]], threads.map(&:value)
    assert_equal [1, 39], [traces, f.stats[:hits]]
  end

  def test_threads_that_take_turns_at_every_line_trace_once
    traces = Queue.new
    f = Tannin.compile { |x, n| (traces << n) && (x * n) }
    x = Tannin.ones(1)
    turns = TracePoint.new(:line) { Thread.pass }
    turns.enable
    sums = (1..30).map { |n| Array.new(4) { Thread.new { f.call(x, n).item } }.sum(&:value) }
    assert_equal [4.step(120, 4).to_a, 30], [sums, traces.size]
  ensure
    turns&.disable
  end

  def test_eviction_breaks_no_call_and_loses_no_write
    calls = Tannin.parameter(0)
    f = Tannin.compile(plan_capacity: 1) { |x| calls.assign(calls + 1) && x.matmul(x.t).max }
    threads = [61, 62, 63].map do |n|
      Thread.new { Array.new(10) { f.call(Tannin.ones(64, n)).tap { Thread.pass }.item }.uniq }
    end
    assert_equal [[61], [62], [63]], threads.map(&:value)
    assert_equal [30, 1], [calls.item, f.stats[:plans]]
  end

  def test_a_forked_child_uses_old_traces_and_makes_new_ones
    assert_equal "[[3.0], [3.0, 3.0], 1]", assert_ruby("-rtannin", "-e", <<~RUBY)
      entered = Queue.new
      f = Tannin.compile { |x| x.numel == 9 ? (entered << 1) && sleep : x * 3 }
      f.call(Tannin.ones(1))
      Thread.new { f.call(Tannin.ones(9)) }
      entered.pop
      Process.wait(fork { print [*[1, 2].map { f.call(Tannin.ones(_1)).to_a }, f.stats[:hits]] })
    RUBY
  end

  def test_a_trace_that_was_running_at_a_fork_is_made_again
    assert_equal "128.0", assert_ruby("-rtannin", "-e", <<~RUBY)
      f = Tannin.compile(device: :ref) { |x| x.matmul(x).max }
      x = Tannin.ones(128, 128)
      f.call(x)
      Thread.new { loop { f.call(x) } }
      sleep 0.02
      Process.wait(fork { print f.call(Tannin.ones(128, 128)).item })
    RUBY
  end

  def test_a_trap_handler_can_trace_and_free_a_function
    assert_equal "[2.0]", assert_ruby("-rtannin", "-e", <<~RUBY)
      f = Tannin.compile { |x| x + 1 }
      trap("TERM") { print(f.call(Tannin.ones(1)).to_a) || f.free || exit }
      Process.kill("TERM", $$)
      sleep 10
    RUBY
  end

  def test_a_trap_handler_is_no_part_of_the_block_that_it_interrupts
    assert_equal "[[5.0], [7.0]]", assert_ruby("-rtannin", "-e", <<~RUBY)
      w = Tannin.parameter([1])
      trap("HUP") { w.assign([5]) }
      f = Tannin.compile { Process.kill("HUP", $$) && sleep(0.05) && w }
      print [f.call.to_a, w.assign([7]) && f.call.to_a]
    RUBY
  end
end
