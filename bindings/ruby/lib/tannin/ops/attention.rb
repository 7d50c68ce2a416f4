# frozen_string_literal: true

# ALiBi and YaRN, which are tables of constants.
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
      # @param length how many keys are in use, as int32: one number, or one for each index along
      #   the axes before the heads. The rest of a cache is never read.
      # @param window [Integer, nil] a query sees only the keys that are less than this far from it
      def attention(key, value, scale: nil, causal: false, mask: nil, bias: nil, length: nil,
                    window: nil)
        length = operand(length, beside: :int32)
        apply(:attention, self, key, value, scale, causal, hiding(mask), bias, length, window)
      end

      # As {attention}, with the scaled scores passed through +soft_cap+, as in Gemma 2. It needs an
      # axis of heads, and stores all the scores.
      def capped_attention(key, value, cap, scale: nil, mask: nil, bias: nil)
        apply(:capped_attention, self, key, value, cap, scale, hiding(mask), bias)
      end
    end
  end

  class << self
    # @return [Tensor] ALiBi's slopes, as +[heads, 1, 1]+. Times minus the distance from query to
    #   key, they are attention's +bias+.
    def alibi_slopes(heads, max_bias: 8) = made_now(:alibi_slopes, heads, max_bias)

    # The +factors+ with which a +rope+ of +dims+ and +base+ is YaRN. That also multiplies the
    # rotated values by <tt>1 + 0.1 * Math.log(factor)</tt>.
    # @param factor [Numeric] how many times longer the context is than the +original_context+
    # @param beta_fast [Numeric] with +beta_slow+, the revolutions in the original context between
    #   which a pair is partly interpolated
    # @return [Tensor]
    def yarn_factors(dims, factor:, original_context:, base: 10_000, beta_fast: 32, beta_slow: 1)
      made_now(:yarn_factors, dims, base, factor, original_context, beta_fast, beta_slow)
    end

    private

    # The result of an op that has no operands, even while a block is traced.
    def made_now(op, *settings)
      recording = Recording.new(:cpu)
      recording.finish([recording.apply(op, settings)]).call([], Native::Workspace.new).first
    end
  end
end
