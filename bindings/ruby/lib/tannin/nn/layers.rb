# frozen_string_literal: true

module Tannin
  module NN
    # +x.linear(weight) + bias+, along the last axis.
    class Linear < Module
      # @!attribute weight
      #   Set it to another layer's to tie the two.
      #   @return [Parameter] +[out_features, in_features]+
      # @!attribute bias
      #   @return [Parameter, nil]
      Slots.declare(self, :weight, :bias)

      def initialize(in_features, out_features, bias: true)
        super()
        Setup.sizes(in_features:, out_features:)
        @weight, @bias = Setup.weight_and_bias([out_features, in_features], bias)
      end

      # +[.., in_features]+ gives +[.., out_features]+.
      def forward(x) = Ops.receiver("x", x).linear(weight, bias)
    end

    # A table with a row for each token.
    class Embedding < Module
      # @!attribute weight
      #   Set it to another layer's to tie the two.
      #   @return [Parameter] +[num_embeddings, embedding_dim]+
      Slots.declare(self, :weight)

      # @return [Integer, nil] the token whose row gets no gradient
      attr_reader :padding_idx

      # @param padding_idx [Integer, nil] a token whose row starts as zeros, and gets no gradient
      #   through this layer. A negative one counts from the end.
      def initialize(num_embeddings, embedding_dim, padding_idx: nil, **others)
        super()
        Setup.refuse(self, others, max_norm: nil, norm_type: 2, scale_grad_by_freq: false,
                                   sparse: false)
        Setup.sizes(num_embeddings:, embedding_dim:)
        @padding_idx = (token(padding_idx, num_embeddings) unless padding_idx.nil?)
        @weight = Tannin.parameter(Tannin.randn(num_embeddings, embedding_dim))
        @weight[@padding_idx] = 0 if @padding_idx
      end

      # Int32 +[..]+ gives +[.., embedding_dim]+.
      def forward(tokens)
        rows = weight.index_select(0, tokens)
        return rows unless padding_idx

        Tannin.where(tokens.reshape([*tokens.shape, 1]).eq(padding_idx), rows.detach, rows)
      end

      private

      def token(index, count)
        tokens = -count...count
        Setting.integer("padding_idx", index)
        Setting.check("padding_idx", index, tokens, "within #{tokens}") % count
      end
    end

    # The +dropout+ op in training mode, and nothing otherwise.
    class Dropout < Module
      # @return [Numeric] the probability that a value is dropped
      attr_reader :p

      # @param generator [Generator, nil] by default, {Tannin.default_generator}
      def initialize(p: 0.5, generator: nil)
        super()
        @p = Setting.number("the probability of dropout", p, 0..1)
        @generator = generator
      end

      # Any shape gives the same.
      def forward(x)
        Ops.receiver("x", x)
        return x unless p.positive? && training?

        x.dropout(p:, generator: @generator || Tannin.default_generator)
      end
    end

    # {Dropout} of whole channels.
    class Dropout2d < Dropout
      # +[batch, channels, height, width]+ gives the same shape.
      def forward(x)
        Setup.check_axes(self, x, %w[batch channels height width])
        return x unless p.positive? && training?

        x * super(Tannin.ones(*x.shape.first(2), 1, 1, device: x.device))
      end
    end

    # Gives its input back, in place of a layer that a model leaves out.
    class Identity < Module
      # As in PyTorch, it takes the arguments of whichever layer it stands in for.
      def initialize(*, **) = super()

      def forward(x) = x
    end

    # Merges a run of axes, by default all but the batch's.
    class Flatten < Module
      def initialize(start_dim: 1, end_dim: -1)
        super()
        @settings = { start_dim:, end_dim: }.each { |name, dim| Setting.integer(name, dim) }
      end

      def forward(x) = Ops.receiver("x", x).flatten(**@settings)
    end

    # Splits one axis into several.
    class Unflatten < Module
      # @param sizes [Array<Integer>] their lengths, of which one may be -1
      def initialize(dim, sizes)
        super()
        @dim = Setting.integer("dim", dim)
        Setting.check("sizes", sizes, Array, "an Array")
        @sizes = sizes.map { Setting.integer("sizes", _1, -1) }
      end

      def forward(x) = Ops.receiver("x", x).unflatten(@dim, @sizes)
    end

    # Layers that run one after another. They are named by their indices.
    #
    # @example
    #   Sequential.new(Linear.new(2, 8), :relu, Linear.new(8, 1))
    class Sequential < Module
      # @param layers [Array<Module, Proc, Symbol>] a Symbol names an op
      def initialize(*layers)
        super()
        if (index = layers.index { !(_1 in Module | Proc | Symbol) })
          raise InvalidArgumentError, "layer #{index} is #{Native.describe(layers[index])}; give " \
                                      "modules, Procs and the names of ops, one by one"
        end

        @layers = layers.freeze
      end

      # @return [Module, Proc, Symbol, nil]
      def [](index) = @layers[index]

      # The result of the last layer.
      def forward(x) = @layers.reduce(x) { |h, layer| layer.to_proc.call(h) }
    end
  end
end
