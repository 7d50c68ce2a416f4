# frozen_string_literal: true

require_relative "test_helper"

# Living with Ruby's threads, forks and garbage collector.
class MannersTest < TanninTest
  # Every value of out is 256 * 64 * h, exactly, for h of 1 and more.
  def block(device: :cpu) = Tannin::FFN.new(Tannin.ones(64, 256), Tannin.ones(256, 64), device:)

  def right?(ffn, rows, value)
    ffn.forward(Tannin.full([rows, 64], value)).out == Tannin.full([rows, 64], 256 * 64 * value)
  end

  def test_threads_that_share_a_block_each_get_their_own_result
    ffn = block
    threads = (1..4).map { |id| Thread.new { Array.new(100) { right?(ffn, 10 * id, id) } } }
    assert_equal [true], threads.flat_map(&:value).uniq
  end

  def test_other_threads_run_during_a_forward
    ffn = block(device: :ref)
    h = Tannin.ones(2000, 64)
    worker = Thread.new { ffn.forward(h) }
    # A thread reads as sleeping only while it has given up the GVL.
    Thread.pass while worker.status == "run"
    assert_equal "sleep", worker.status
    assert_equal [2000, 64], worker.value.out.shape
  end

  def test_a_forked_child_computes
    ffn = block
    assert right?(ffn, 64, 1)
    _, status = Process.wait2(fork { exit!(right?(ffn, 64, 2) && right?(block, 50, 3)) })
    assert_predicate status, :success?
  end

  def test_results_hold_under_gc_stress_and_compaction
    assert_equal "[10.0]", assert_ruby("-rtannin", "-e", <<~RUBY)
      GC.auto_compact = true if GC.respond_to?(:compact)
      ffn = Tannin::FFN.new([[1]], [[1]])
      GC.stress = true
      print Array.new(20) { ffn.forward([[10]]).out.item }.uniq
    RUBY
  end

  def test_the_collector_sees_native_memory
    skip "peak memory is read from /proc" unless File.exist?("/proc/self/status")
    peak = assert_ruby("-rtannin", "-e", <<~RUBY)
      bytes = "x" * (16 << 20)
      100.times { Tannin.frombuffer(bytes, shape: [4 << 20]) }
      w = Tannin.zeros(1448, 1448)
      100.times { Tannin::FFN.new(w, w) }
      print File.read("/proc/self/status")[/VmHWM:\\s*(\\d+)/, 1]
    RUBY
    assert_operator Integer(peak), :<, 500_000
  end
end
