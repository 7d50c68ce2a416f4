# frozen_string_literal: true

module Tannin
  module Ops
    # Attention, and the ops that lead up to it.
    module Attention
      # Scores +[.., queries, keys]+, with minus infinity where a key comes after its query.
      # @param past [Integer, nil] the keys before the first query; by default, keys less queries
      def causal_mask(past: nil) = apply(:causal_mask, self, past)

      # Rotary embedding: rotates pair +i+ of a row by +position * scale * base**(-2 * i / dims)+.
      # @param positions int32 that broadcasts to the axes before the last: +[T]+ for
      #   +[heads, T, size]+, and +[T, 1]+ for +[T, heads, size]+
      # @param pairing [Symbol] +:halves+, as in GPT-NeoX, or +:adjacent+, as in GPT-J
      # @param dims [Integer, nil] how many leading values of each row rotate; by default, all
      # @param factors +[dims / 2]+, which divide the frequencies, as in Llama 3
      def rope(positions, pairing: :halves, dims: nil, base: 10_000, scale: 1, factors: nil)
        apply(:rope, self, operand(positions, beside: :int32), pairing, dims, base, scale, factors)
      end

      # +softmax(q k' * scale + bias) v+ with these as the queries, without storing all the scores.
      #
      # +[.., heads, queries, size]+, +key [.., groups, keys, size]+ and
      # +value [.., groups, keys, n]+ give +[.., heads, queries, n]+.
      # @param scale [Numeric, nil] by default, one over the root of +size+
      # @param causal [Boolean] hides later keys; the last query stands at the last key in use
      # @param mask as for {Norm#softmax}, and broadcast to +[.., heads, queries, keys]+
      # @param bias floats that broadcast likewise, and are added to the scores
      # @param length how many keys are in use, as int32: one number, or one for each place along
      #   the axes before the heads. The rest of a cache is never read.
      # @param window [Integer, nil] a query sees only the keys that are less than this far from it
      def attention(key, value, scale: nil, causal: false, mask: nil, bias: nil, length: nil,
                    window: nil)
        length = operand(length, beside: :int32)
        apply(:attention, self, key, value, scale, causal, hiding(mask), bias, length, window)
      end
    end
  end
end
