# frozen_string_literal: true

module Tannin
  module NN
    # A convolution along a sequence. The settings are those of the +conv1d+ op.
    class Conv1d < Module
      # @!attribute weight
      #   @return [Parameter] +[out_channels, in_channels / groups, kernel_size]+
      # @!attribute bias
      #   @return [Parameter, nil]
      Slots.declare(self, :weight, :bias)

      def initialize(in_channels, out_channels, kernel_size, stride: 1, padding: 0, dilation: 1,
                     groups: 1, bias: true, **others)
        super()
        Setup.convolution(self, others, in_channels:, out_channels:, groups:,
                                        kernel_size:, stride:, dilation:)
        padding = Setup.padding(padding, stride)
        @settings = { stride:, padding:, dilation:, groups: }.freeze
        shape = [out_channels, in_channels / groups, kernel_size]
        @weight, @bias = Setup.weight_and_bias(shape, bias)
      end

      # +[.., in_channels, length]+ gives +[.., out_channels, windows]+.
      def forward(x) = Ops.receiver("x", x).conv1d(weight, bias:, **@settings)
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
                     groups: 1, bias: true, **others)
        super()
        Setup.convolution(self, others, in_channels:, out_channels:, groups:)
        shape = [out_channels, in_channels / groups, *Setup.kernel(kernel_size)]
        @weight, @bias = Setup.weight_and_bias(shape, bias)
        padding = Setup.padding(padding, stride)
        @settings = { stride:, padding:, dilation:, groups: }.freeze
      end

      # +[.., in_channels, height, width]+ gives +[.., out_channels, new height, new width]+.
      def forward(x) = Ops.receiver("x", x).conv2d(weight, bias:, **@settings)
    end

    # The transpose of a {Conv2d}, which makes an image larger. The settings are those of the
    # +conv_transpose2d+ op.
    class ConvTranspose2d < Module
      # @!attribute weight
      #   @return [Parameter] +[in_channels, out_channels / groups, rows, columns]+
      # @!attribute bias
      #   @return [Parameter, nil]
      Slots.declare(self, :weight, :bias)

      # @param kernel_size [Integer, Array(Integer, Integer)] its rows and columns
      def initialize(in_channels, out_channels, kernel_size, stride: 1, padding: 0,
                     output_padding: 0, groups: 1, bias: true, dilation: 1, **others)
        super()
        Setup.convolution(self, others, in_channels:, out_channels:, groups:)
        shape = [in_channels, out_channels / groups, *Setup.kernel(kernel_size)]
        @weight, @bias = Setup.weight_and_bias(shape, bias, out_channels)
        @settings = { stride:, padding:, output_padding:, groups:, dilation: }.freeze
      end

      # +[.., in_channels, height, width]+ gives +[.., out_channels, new height, new width]+.
      def forward(x) = Ops.receiver("x", x).conv_transpose2d(weight, bias, **@settings)
    end

    # The +interpolate+ op, with fixed settings.
    class Upsample < Module
      def initialize(size: nil, scale_factor: nil, mode: :nearest, align_corners: nil, **others)
        super()
        Setup.refuse(self, others, recompute_scale_factor: nil)
        if size.nil? == scale_factor.nil?
          raise InvalidArgumentError, "#{self.class} needs one of size and scale_factor"
        end

        @settings = { size:, scale_factor:, mode:, align_corners: }.compact.freeze
      end

      # +[batch, channels, ..]+ gives the same axes, with new lengths after the channels.
      def forward(x) = Ops.receiver("x", x).interpolate(**@settings)
    end
  end
end
