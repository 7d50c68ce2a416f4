# frozen_string_literal: true

require_relative "graph_helper"

# Attention, and decoding with a cache.
class AttentionTest < GraphTest
  def test_the_causal_mask_hides_later_keys
    scores = given([[1, 2, 3], [4, 5, 6]])
    assert_exact [[1, 2, -INF], [4, 5, 6]], scores.causal_mask
    assert_exact [[1, -INF, -INF], [4, 5, -INF]], scores.causal_mask(past: 0)
  end

  def test_rope_turns_each_pair_by_its_own_angle
    x = given([[1, 2, 3, 4]])
    # With a base of 4, the first pair turns by a half turn and the second by a quarter.
    turn = { base: 4, scale: Math::PI / 2 }
    assert_near [[-1, -4, -3, 2]], x.rope(integers([2]), **turn)
    assert_near [[-1, -2, -4, 3]], x.rope(2, pairing: :adjacent, **turn)
    assert_near [[-2, 1, 3, 4]], x.rope(1, dims: 2, **turn)
    assert_near [[-3, -2, 1, -4]], x.rope(2, factors: given([2, 0.5]), **turn)
  end

  def test_attention_settings
    q = given([[[1], [1]]])
    k = given([[[0], [Math.log(3)]]])
    v = given([[[10], [20]]])
    assert_near [[[17.5], [17.5]]], q.attention(k, v)
    assert_near [[[19], [19]]], q.attention(k, v, scale: 2)
    assert_near [[[10], [17.5]]], q.attention(k, v, causal: true)
    assert_near [[[20], [0]]], q.attention(k, v, mask: integers([[0, 1], [0, 0]]))
    assert_near [[[10], [10]]], q.attention(k, v, length: 1)
  end

  def test_decoding_with_a_cache_equals_plain_attention_and_takes_one_plan
    steps = Tannin.randn(6, 2, 4, seed: 1).to_a
    x = @session.input([2, 1, 4])
    position = @session.input([1], dtype: :int32)
    cache = @session.weight([2, 16, 4])
    keys = cache.index_copy!(1, position, x)
    out = x.attention(keys, keys, causal: true, length: position + 1)
    @session.upload(cache, Tannin.full([2, 16, 4], Float::NAN)).realize(out)

    steps.each_with_index do |heads, at|
      @session.upload(x, heads.flatten).upload(position, [at]).compute
      assert_close steps[..at].transpose.map { [attend(_1.last, _1)] }, @session.download(out)
    end
    assert_equal 1, @session.stats[:misses]
  end

  def test_bad_settings_are_refused_by_name
    x = given([[[1, 2]]])
    bad = Tannin::InvalidArgumentError
    assert_refused(bad, ":halves or :adjacent, not :neox") { x.rope(0, pairing: :neox) }
    assert_refused(bad, "base") { x.rope(0, base: 0) }
    assert_refused(bad, "past") { x.causal_mask(past: -1) }
    assert_refused(bad, "causal") { x.attention(x, x, causal: "no") }
    assert_refused(Tannin::DTypeError, "int32") { x.attention(x, x, length: 0.5) }
    assert_refused(Tannin::HandleError, "value must be a node") { x.attention(x, nil) }
  end

  private

  # One query of size 4 over rows that are both the keys and the values.
  def attend(query, rows)
    weights = rows.map { Math.exp(dot(query, _1) / 2) }
    rows.transpose.map { dot(weights, _1) / weights.sum }
  end

  def dot(a, b) = a.zip(b).sum { |x, y| x * y }

  # The slopes are the paper's. Within 4096 tokens, YaRN's ramp runs from pair 2 to pair 6.
  def test_alibi_and_yarn_are_tables_inside_a_block_too
    assert_close [[[1.0 / 16]], [[1.0 / 256]], [[0.25]]], Tannin.alibi_slopes(3)
    factors = Tannin.compile { 1 / Tannin.yarn_factors(16, factor: 4, original_context: 4096) }
    assert_close [1, 1, 1, 0.8125, 0.625, 0.4375, 0.25, 0.25], factors.call
    assert_refused(Tannin::InvalidArgumentError, "factor is 0") do
      Tannin.yarn_factors(16, factor: 0, original_context: 4096)
    end
  end
end
