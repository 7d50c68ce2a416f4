# frozen_string_literal: true

module Tannin
  module NN
    # Attention with several heads, between its projections in and out.
    class MultiheadAttention < Module
      # @!attribute in_proj_weight
      #   @return [Parameter] +[3 * embed_dim, embed_dim]+: the rows for queries, keys and values
      # @!attribute in_proj_bias
      #   @return [Parameter, nil]
      Slots.declare(self, :in_proj_weight, :in_proj_bias)
      # @return [Linear]
      attr_reader :out_proj

      # @param dropout [Numeric] of the attention weights, which are then all stored
      # @param batch_first [Boolean] whether a batch is +[batch, length, embed_dim]+. By default,
      #   as in PyTorch, it is +[length, batch, embed_dim]+.
      # @param generator [Generator, nil] as for {Dropout}
      def initialize(embed_dim, num_heads, dropout: 0, bias: true, batch_first: false,
                     generator: nil)
        super()
        Setup.sizes(embed_dim:, num_heads:)
        Setup.check_multiple("num_heads", num_heads, embed_dim:)
        @in_proj_weight = Setup.uniform([3 * embed_dim, embed_dim], Math.sqrt(1.5 / embed_dim))
        @in_proj_bias = (Setup.full(3 * embed_dim, 0) if bias)
        @out_proj = Linear.new(embed_dim, embed_dim, bias:).tap { _1.bias&.copy!(0) }
        @dropout = Dropout.new(p: dropout, generator:)
        @heads = [num_heads, embed_dim / num_heads]
        @batch_first = Setting.boolean("batch_first", batch_first)
      end

      # Each of the three is a batch, or one sequence, +[length, embed_dim]+.
      # @param causal [Boolean] hides later keys
      # @param mask broadcasts to +[batch, heads, queries, keys]+, and hides the scores where it is
      #   false or, as int32, 0
      # @param bias floats that broadcast likewise, and are added to the scores
      # @return the output alone, in the shape of +query+
      def forward(query, key = query, value = key, causal: false, mask: nil, bias: nil)
        inputs = { query:, key:, value: }.map { |name, x| Ops.receiver(name, x) }
        q, k, v = projected(inputs).map { batch_major(_1).unflatten(-1, @heads) }
        mixed = attend(*[q, k, v].map { _1.transpose(-3, -2) }, causal, mask:, bias:)
        out_proj.call(batch_major(mixed.transpose(-3, -2).flatten(start_dim: -2)))
      end

      private

      # Self-attention takes one product for all three.
      def projected(inputs)
        width = @heads.reduce(:*)
        thirds = Array.new(3) { (_1 * width)...((_1 + 1) * width) }
        return inputs.zip(thirds).map { |x, rows| project(x, rows) } unless inputs.uniq.one?

        all = project(inputs.first, nil)
        thirds.map { all.slice(_1, dim: -1) }
      end

      def project(x, rows)
        weight, bias = [in_proj_weight, in_proj_bias].map { _1 && rows ? _1[rows] : _1 }
        x.linear(weight, bias)
      end

      def batch_major(x) = @batch_first ? x : x.transpose(0, -2)

      def attend(q, k, v, causal, **masks)
        return q.attention(k, v, causal:, **masks) unless @dropout.p.positive? && training?

        scores = Setting.boolean("causal", causal) ? q.linear(k).causal_mask : q.linear(k)
        @dropout.call(scores.softmax(scale: 1 / Math.sqrt(@heads.last), **masks)).matmul(v)
      end
    end
  end
end
