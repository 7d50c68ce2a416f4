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
        Init.sizes(in_features:, out_features:)
        @weight, @bias = Init.weight_and_bias([out_features, in_features], bias)
      end

      # +[.., in_features]+ gives +[.., out_features]+.
      def forward(x)
        product = Ops.receiver("x", x).linear(weight)
        bias ? product + bias : product
      end
    end

    # A table with a row for each token.
    class Embedding < Module
      # @!attribute weight
      #   Set it to another layer's to tie the two.
      #   @return [Parameter] +[num_embeddings, embedding_dim]+
      Slots.declare(self, :weight)

      def initialize(num_embeddings, embedding_dim)
        super()
        Init.sizes(num_embeddings:, embedding_dim:)
        @weight = Tannin.parameter(Tannin.randn(num_embeddings, embedding_dim))
      end

      # Int32 +[..]+ gives +[.., embedding_dim]+.
      def forward(tokens) = weight.index_select(0, tokens)
    end

    # A convolution over an image. The settings are those of the +conv2d+ op.
    class Conv2d < Module
      # @!attribute weight
      #   @return [Parameter] +[out_channels, in_channels / groups, rows, columns]+
      # @!attribute bias
      #   @return [Parameter, nil]
      Slots.declare(self, :weight, :bias)

      # @param kernel_size [Integer, Array(Integer, Integer)] its rows and columns
      def initialize(in_channels, out_channels, kernel_size, stride: 1, padding: 0, dilation: 1,
                     groups: 1, bias: true)
        super()
        rows, columns = (kernel_size in [_, _]) ? kernel_size : [kernel_size, kernel_size]
        Init.sizes(in_channels:, out_channels:, groups:, kernel_size: rows)
        Init.sizes(kernel_size: columns)
        Init.check_multiple("groups", groups, in_channels:, out_channels:)
        shape = [out_channels, in_channels / groups, rows, columns]
        @weight, @bias = Init.weight_and_bias(shape, bias)
        @settings = { stride:, padding:, dilation:, groups: }
      end

      # +[.., in_channels, height, width]+ gives +[.., out_channels, places down, places across]+.
      def forward(x) = Ops.receiver("x", x).conv2d(weight, bias:, **@settings)
    end

    # The +dropout+ op in training mode, and nothing otherwise.
    class Dropout < Module
      # @return [Numeric] the probability that a value is dropped
      attr_reader :p

      # @param generator [Generator, nil] by default, {Tannin.default_generator}
      def initialize(p: 0.5, generator: nil)
        super()
        unless p.is_a?(Numeric) && p.real? && (0..1).cover?(p)
          raise InvalidArgumentError, "the probability of dropout must be from 0 to 1, not " \
                                      "#{Native.describe(p)}"
        end

        @p = p
        @generator = generator
      end

      # Any shape gives the same.
      def forward(x)
        Ops.receiver("x", x)
        return x unless p.positive? && training?

        x.dropout(p:, generator: @generator || Tannin.default_generator)
      end
    end

    # Layers that run one after another. They are named by their places.
    #
    # @example
    #   Sequential.new(Linear.new(2, 8), :relu, Linear.new(8, 1))
    class Sequential < Module
      # @param layers [Array<Module, Proc, Symbol>] a Symbol names an op
      def initialize(*layers)
        super()
        if (place = layers.index { !(_1 in Module | Proc | Symbol) })
          raise InvalidArgumentError, "layer #{place} is #{Native.describe(layers[place])}; give " \
                                      "modules, Procs and the names of ops, one by one"
        end

        @layers = layers.freeze
      end

      # @return [Module, Proc, Symbol, nil]
      def [](place) = @layers[place]

      # The result of the last layer.
      def forward(x) = @layers.reduce(x) { |h, layer| layer.to_proc.call(h) }
    end
  end
end
