# frozen_string_literal: true

require_relative "../test_helper"

# The collector keeps up with tensors that are dropped.
class TensorMemoryTest < TanninTest
  def test_a_thousand_dropped_tensors_of_16_mb_stay_under_500_mb
    skip "peak memory is read from /proc" unless File.exist?("/proc/self/status")
    peak = assert_ruby("-rtannin", "-e", <<~RUBY)
      bytes = "x" * (16 << 20)
      1000.times { Tannin.frombuffer(bytes) }
      1000.times { Tannin.parameter(bytes.b) }
      print File.read("/proc/self/status")[/VmHWM:\\s*(\\d+)/, 1]
    RUBY
    assert_operator Integer(peak), :<, 500_000
  end
end
