# frozen_string_literal: true

require_relative "test_helper"

# Attention with a sliding window, against a mask that hides the same keys.
class AttentionWindowTest < TanninTest
  # Causal queries have the last of the keys' positions, and others the first.
  def band(queries, keys, window, causal)
    rows = (causal ? keys - queries...keys : 0...queries).map do |query|
      Array.new(keys) { |key| (query - key).abs < window && !(causal && key > query) }
    end
    Tannin.tensor(rows)
  end

  def result_and_gradients(inputs, **options)
    Tannin.compile do |q, k, v, masks|
      y = q.attention(k, v, **options.except(:mask), **masks)
      [y, *Tannin.grad((y * y).sum, [q, k, v])]
    end.call(*inputs, options.slice(:mask))
  end

  # The longer ones have whole blocks outside the window.
  def test_a_window_is_a_band_in_the_result_and_in_the_gradients
    [[5, 5], [1, 200], [70, 300], [300, 300]].product([1, 3, 65, 999], [false, true])
                                             .each do |(queries, keys), window, causal|
      inputs = [[4, queries], [2, keys], [2, keys]].map.with_index do |shape, seed|
        Tannin.randn(*shape, 8, seed:)
      end
      expected = result_and_gradients(inputs, mask: band(queries, keys, window, causal))
      expected.zip(result_and_gradients(inputs, window:, causal:)) do |wanted, found|
        assert found.allclose?(wanted, atol: 1e-4), [queries, keys, window, causal].inspect
      end
    end
  end

  def test_a_window_in_a_cache_ends_at_its_length
    q, cache = [1, 40].map { Tannin.randn(2, _1, 8, seed: _1) }
    seen = cache[0.., 15...20]
    assert_close q.attention(seen, seen),
                 q.attention(cache, cache, causal: true, length: 20, window: 5)
  end

  def test_a_window_must_hold_a_key
    x = Tannin.ones(1, 2, 2)
    [0, -1, 1.5].each do |window|
      assert_refused(Tannin::InvalidArgumentError, "window") { x.attention(x, x, window:) }
    end
  end
end
