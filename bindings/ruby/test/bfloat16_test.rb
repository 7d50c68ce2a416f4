# frozen_string_literal: true

require_relative "test_helper"

# Products by bfloat16 weights, with and without TANNIN_CPU_BF16.
class Bfloat16Test < TanninTest
  # Rounded to bfloat16, 1 + 2^-10 is 1. The last weights start in the middle of a pair.
  SCRIPT = <<~RUBY
    x = Tannin.full([5, 64], 1 + (2.0**-10))
    ones = ->(dtype, *shape) { Tannin.ones(*shape).to(dtype) }
    w = ones.(:bfloat16, 40, 64)
    shifted = ones.(:bfloat16, 2561)
    products = [
      x.linear(w), x[0].linear(w), Tannin.compile { _1.linear(w) }.call(x),
      Tannin.compile { _1.linear(shifted[1..].reshape(40, 64)) }.call(x)
    ]
    others = [x.linear(ones.(:float32, 40, 64)), x.linear(ones.(:float16, 40, 64)), x.linear(w[0])]
    p([products, others].map { |all| all.flat_map { _1.to_a.flatten }.uniq })
    puts Tannin.devices.first.description
  RUBY

  def results(setting)
    assert_ruby("-rtannin", "-e", SCRIPT, env: { "TANNIN_CPU_BF16" => setting }).lines(chomp: true)
  end

  def test_nothing_is_rounded_unless_that_is_asked_for
    assert_equal "[[64.0625], [64.0625]]", results(nil).first
  end

  def test_only_what_multiplies_a_matrix_in_bfloat16_is_rounded
    values, description = results("1")
    unless description.include?("bf16")
      assert_equal "[[64.0625], [64.0625]]", values
      skip "this CPU lacks AVX-512 BF16"
    end
    assert_equal "[[64.0], [64.0625]]", values
  end
end
