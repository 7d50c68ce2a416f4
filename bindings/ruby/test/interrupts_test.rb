# frozen_string_literal: true

require "timeout"
require_relative "test_helper"
require_relative "workloads"

# Other threads, Ctrl-C and Timeout during a long compute.
class InterruptsTest < TanninTest
  PROMPTLY = 0.2

  # A shell that starts the tests in the background has them ignore SIGINT.
  def setup = @handler = trap(:INT, "DEFAULT")
  def teardown = trap(:INT, @handler)

  def now = Process.clock_gettime(Process::CLOCK_MONOTONIC)
  def long = @long ||= Tannin.ones(Workloads::LONG, Workloads::WIDTH)

  # Runs the block beside a thread that ticks every 10 ms, and then sends SIGINT.
  def assert_ctrl_c_stops(ticks: 10, &block)
    start = now
    ticker = Thread.new do
      ticks.times { sleep 0.01 }
      now.tap { Process.kill(:INT, Process.pid) }
    end
    assert_raises(Interrupt, &block)
    assert_operator now - ticker.value, :<, PROMPTLY
    assert_operator ticker.value - start, :<, 2
  ensure
    ticker.kill.join
  end

  # Yields while another thread is in the middle of a long compute, and then kills that thread.
  def while_busy(workload)
    input = long
    thread = Thread.new { workload.call(input) }
    sleep 0.2
    yield
    assert_predicate thread, :alive?
  ensure
    assert thread.kill.join(PROMPTLY), "the thread outlived its kill"
  end

  Workloads::WAYS.each do |way|
    define_method(:"test_#{way}_lets_threads_run_and_stops_at_ctrl_c_and_at_a_timeout") do
      workload = Workloads.build(way, device: :ref)
      input = long
      assert_ctrl_c_stops(ticks: 101) { workload.call(input) }
      assert Workloads.right?(workload)

      start = now
      assert_raises(Timeout::Error) { Timeout.timeout(0.1) { workload.call(input) } }
      assert_operator now - start, :<, 0.1 + PROMPTLY
      assert Workloads.right?(workload)
    end

    define_method(:"test_#{way}_stops_at_ctrl_c_while_another_thread_computes") do
      workload = Workloads.build(way, device: :ref)
      while_busy(workload) { assert_ctrl_c_stops { workload.call(long) } }
      assert Workloads.right?(workload)
    end

    define_method(:"test_#{way}_keeps_the_gvl_for_tiny_work_only") do
      workload = Workloads.build(way, width: 64)
      refute releases_the_gvl?(workload, Tannin.ones(2, 64), 2000)
      assert releases_the_gvl?(workload, Tannin.ones(32_768, 64), 200)
    end
  end

  # A thread that is only made to wait for the GVL still reads as running.
  def releases_the_gvl?(workload, input, calls)
    workload.call(input)
    observed = Thread.current
    observer = Thread.new { Thread.pass until observed.status == "sleep" }
    calls.times.any? { workload.call(input) && !observer.alive? }
  ensure
    observer&.kill&.join
  end

  def test_ctrl_c_stops_a_wait_for_a_quick_call_on_a_busy_block
    ffn = Tannin::FFN.new(*[Tannin.ones(Workloads::WIDTH, Workloads::WIDTH)] * 2, device: :ref)
    while_busy(ffn.method(:forward)) do
      assert_ctrl_c_stops { ffn.stats }
      assert_ctrl_c_stops { ffn.free }
    end
    assert_equal 1, ffn.stats[:misses]
  end

  def test_ctrl_c_stops_the_cpu_in_a_process_with_one_thread
    delay, value = assert_ruby("-rtannin", "-e", <<~RUBY).split.map { Float(_1) }
      trap(:INT, "DEFAULT")
      mean = Tannin.full([2048, 2048], 1.0 / 2048)
      chain = Tannin.compile { |x| 200.times.inject(x) { |y, _| y.matmul(mean) } }
      due = Process.clock_gettime(Process::CLOCK_MONOTONIC) + 0.5
      fork { sleep(0.5) && Process.kill(:INT, Process.ppid) }
      begin
        chain.call(Tannin.ones(2048, 2048))
      rescue Interrupt
        puts Process.clock_gettime(Process::CLOCK_MONOTONIC) - due
      end
      puts chain.call(Tannin.ones(1, 2048)).to_a.dig(0, 0)
    RUBY
    assert_operator delay, :<, PROMPTLY
    assert_equal 1, value
  end

  def test_a_trap_handler_runs_during_a_compute_which_is_neither_stopped_nor_repeated
    ffn = Tannin::FFN.new(*[Tannin.ones(256, 256)] * 2, device: :ref)
    h = Tannin.ones(1024, 256)
    handled = 0
    trap(:INT) { handled += 1 }
    signals = Thread.new { loop { sleep(0.005) && Process.kill(:INT, Process.pid) } }
    out = ffn.forward(h).out
    assert_operator handled, :>, 2
    assert_equal Tannin.full([1024, 256], 256 * 256), out
    assert_equal({ hits: 0, misses: 1 }, ffn.stats.slice(:hits, :misses))
  ensure
    signals&.kill&.join
    sleep 0.01
  end

  def test_a_child_that_a_trap_handler_forks_gets_an_error_and_the_parent_its_result
    assert_equal "StateError\ntrue\n", assert_ruby("-r#{__dir__}/workloads", "-e", <<~RUBY)
      workload = Workloads.build(:ffn, device: :ref)
      h = Tannin.ones(512, Workloads::WIDTH)
      trap(:USR1) { fork&.then { Process.wait(_1) } }
      Thread.new { sleep(0.05) && Process.kill(:USR1, Process.pid) }
      begin
        puts workload.call(h) == Tannin.full(h.shape, Workloads::WIDTH)
      rescue Tannin::StateError
        puts "StateError"
      end
    RUBY
  end

  # Two threads that made the first object of a class at once could wait for each other for ever.
  def test_every_wrapped_class_is_looked_up_while_the_gem_loads
    sources = Dir["#{__dir__}/../ext/tannin/src/**/*.rs"].map { File.read(_1, encoding: "UTF-8") }
    wrapped = sources.join.scan(/class = "(Tannin::[\w:]+)"/).flatten
    assert_includes wrapped, "Tannin::Native::Generation"
    script = 'def Object.const_get(name, *) = super.tap { puts name }; require "tannin"'
    assert_empty wrapped - assert_ruby("-e", script).split
  end

  def test_a_thread_that_computes_in_a_loop_does_not_starve_another
    workload = Workloads.build(:ffn, device: :ref)
    input = Tannin.ones(8, Workloads::WIDTH)
    calls = 0
    greedy = Thread.new { loop { calls += 1 if workload.call(input) } }
    sleep 0.01 until calls.positive?
    10.times { assert Workloads.right?(workload) }
    assert_operator calls, :<, 100
  ensure
    greedy&.kill&.join
  end
end
