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
        @weight = (Setup.full(size, 1) if Setting.boolean("elementwise_affine", elementwise_affine))
        @bias = (Setup.full(size, 0) if Setting.boolean("bias", bias) && elementwise_affine)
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
        @weight = (Setup.full(size, 1) if Setting.boolean("elementwise_affine", elementwise_affine))
        @eps = eps
      end

      # +[.., size]+ gives the same shape.
      def forward(x) = Ops.receiver("x", x).rms_norm(weight:, eps: @eps)
    end

    # The +group_norm+ op, with a weight and a bias to learn for each channel.
    class GroupNorm < Module
      # @!attribute weight
      #   @return [Parameter, nil]
      # @!attribute bias
      #   @return [Parameter, nil]
      Slots.declare(self, :weight, :bias)

      # @param affine [Boolean] whether it has parameters at all
      def initialize(num_groups, num_channels, eps: 1e-5, affine: true)
        super()
        Setup.sizes(num_groups:, num_channels:)
        Setup.check_multiple("num_groups", num_groups, num_channels:)
        @weight, @bias = Setup.scale_and_shift(num_channels, affine)
        @num_groups = num_groups
        @eps = Setting.number("eps", eps, 0..)
      end

      # +[batch, num_channels, ..]+ gives the same shape.
      def forward(x) = Ops.receiver("x", x).group_norm(@num_groups, weight:, bias:, eps: @eps)
    end

    # Normalises each channel of each image by itself: {GroupNorm} with a group for each channel.
    class InstanceNorm2d < GroupNorm
      def initialize(num_features, eps: 1e-5, affine: false, **others)
        Setup.refuse(self, others, track_running_stats: false, momentum: 0.1)
        Setup.sizes(num_features:)
        super(num_features, num_features, eps:, affine:)
      end

      # +[batch, num_features, height, width]+, or one image, gives the same shape.
      def forward(x)
        Setup.check_axes(self, x, %w[batch channels height width], %w[channels height width])
        channels, *plane = x.shape.last(3)
        unless channels == @num_groups && plane != [1, 1]
          raise ShapeError, "the input has shape #{x.shape}; give #{@num_groups} channels of " \
                            "more than one value each"
        end

        x.dim == 4 ? super : super(x.unsqueeze(0)).squeeze(0)
      end
    end

    # What {BatchNorm1d} and {BatchNorm2d} share. In training mode, each call normalises by its
    # batch, and moves the running statistics towards that. In evaluation mode it uses those.
    class BatchNorm < Module
      # @!attribute weight
      #   @return [Parameter, nil]
      # @!attribute bias
      #   @return [Parameter, nil]
      Slots.declare(self, :weight, :bias)

      # @return [Parameter, nil] a buffer
      attr_accessor :running_mean, :running_var, :num_batches_tracked

      # @param momentum [Numeric] the share of the way that the running statistics move
      # @param affine [Boolean] whether it has parameters at all
      # @param track_running_stats [Boolean] with +false+, it always goes by the batch
      def initialize(num_features, eps: 1e-5, momentum: 0.1, affine: true,
                     track_running_stats: true)
        super()
        Setup.sizes(num_features:)
        @weight, @bias = Setup.scale_and_shift(num_features, affine)
        tracks = Setting.boolean("track_running_stats", track_running_stats)
        { running_mean: Tannin.zeros(num_features), running_var: Tannin.ones(num_features),
          num_batches_tracked: Tannin.tensor(0, dtype: :int32) }.each do |name, value|
          register_buffer(name, (value if tracks))
        end
        @eps = Setting.number("eps", eps, 0..)
        @momentum = Setting.number("momentum", momentum, 0..1)
      end

      def forward(x)
        Setup.check_axes(self, x, *layouts)
        y = x.batch_norm(running_mean, running_var, weight:, bias:, momentum: @momentum, eps: @eps,
                                                    training: training? || !running_mean)
        num_batches_tracked&.add!(1) if training?
        y
      end
    end
    private_constant :BatchNorm

    # The +batch_norm+ op for +[batch, features]+ or +[batch, features, length]+.
    class BatchNorm1d < BatchNorm
      private

      def layouts = [%w[batch features], %w[batch features length]]
    end

    # The +batch_norm+ op for +[batch, channels, height, width]+.
    class BatchNorm2d < BatchNorm
      private

      def layouts = [%w[batch channels height width]]
    end
  end
end
