# frozen_string_literal: true

require_relative "../test_helper"
require_relative "../workloads"

# The garbage collector's tests, at full length.
class StressTest < TanninTest
  include Workloads::Assertions

  def test_two_hundred_computes_hold_under_gc_stress_and_compaction
    assert_stress_changes_nothing(rounds: 200 / Workloads::WAYS.size, stress: true)
  end

  def test_a_thousand_dropped_tensors_of_16_mb_stay_under_500_mb
    assert_peak_under_500_mb(<<~RUBY)
      1000.times { Tannin.ones(4 << 20) }
    RUBY
  end
end
