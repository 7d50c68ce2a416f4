# frozen_string_literal: true

module Tannin
  module NN
    # The +layer_norm+ op, along the last axis, with a weight and a bias to learn.
    class LayerNorm < Module
      # @!attribute weight
      #   @return [Parameter, nil]
      # @!attribute bias
      #   @return [Parameter, nil]
      Slots.declare(self, :weight, :bias)

      # @param size [Integer] the length of the last axis
      # @param elementwise_affine [Boolean] whether it has parameters at all
      def initialize(size, eps: 1e-5, elementwise_affine: true, bias: true)
        super()
        Setup.sizes(size:)
        @weight = (Setup.full(size, 1) if Flag.boolean("elementwise_affine", elementwise_affine))
        @bias = (Setup.full(size, 0) if Flag.boolean("bias", bias) && elementwise_affine)
        @eps = eps
      end

      # +[.., size]+ gives the same shape.
      def forward(x) = Ops.receiver("x", x).layer_norm(weight:, bias:, eps: @eps)
    end

    # The +rms_norm+ op, along the last axis, with a weight to learn.
    class RMSNorm < Module
      # @!attribute weight
      #   @return [Parameter, nil]
      Slots.declare(self, :weight)

      # @param size [Integer] the length of the last axis
      # @param eps [Numeric] by default, as in PyTorch, the gap from 1 to the next float32
      # @param elementwise_affine [Boolean] whether it has a weight
      def initialize(size, eps: 2.0**-23, elementwise_affine: true)
        super()
        Setup.sizes(size:)
        @weight = (Setup.full(size, 1) if Flag.boolean("elementwise_affine", elementwise_affine))
        @eps = eps
      end

      # +[.., size]+ gives the same shape.
      def forward(x) = Ops.receiver("x", x).rms_norm(weight:, eps: @eps)
    end
  end
end
