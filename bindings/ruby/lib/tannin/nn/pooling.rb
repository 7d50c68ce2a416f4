# frozen_string_literal: true

module Tannin
  module NN
    # What the pooling modules share. Each has a private +pool(image)+, and a sequence is pooled as
    # an image of one row.
    class Pool < Module
      # +[.., length]+ or +[.., height, width]+ gives the same axes, with a value for each window.
      def forward(x)
        shape = Ops.receiver("x", x).shape
        if shape.size < axes
          raise ShapeError, "#{self.class} pools the last #{axes} of its input's axes, and shape " \
                            "#{shape} has too few"
        end
        return pool(x) if axes == 2

        pool(x.unflatten(-1, [1, shape.last])).flatten(start_dim: -2)
      end

      private

      # A setting for each axis, from one for all or an Array of them.
      def per_axis(value, &)
        (value.is_a?(Array) && value.size == axes ? value : [value] * axes).map(&).freeze
      end

      def on_image(values, row) = axes == 1 ? [row, *values] : values
    end
    private_constant :Pool

    # Pooling by windows of a given size.
    class WindowPool < Pool
      # In two dimensions, each setting is one Integer or a pair for height and width.
      # @param stride [Integer, Array<Integer>, nil] by default, +kernel_size+
      # @param padding [Integer, Array<Integer>] at most half of +kernel_size+
      def initialize(kernel_size, stride: nil, padding: 0, **others)
        super()
        Setup.refuse(self, others, ceil_mode: false, **fixed_options)
        @kernel_size = per_axis(kernel_size) { Setting.integer("kernel_size", _1, 1) }
        @stride = per_axis(stride || kernel_size) { Setting.integer("stride", _1, 1) }
        @padding = per_axis(padding) { Setting.integer("padding", _1, 0) }
        @padding.zip(@kernel_size) do |own, size|
          Setting.check("padding", own, ..(size / 2), "at most half of kernel_size")
        end
      end

      private

      def pool(image)
        image.public_send(op, on_image(@kernel_size, 1),
                          stride: on_image(@stride, 1), padding: on_image(@padding, 0))
      end

      def fixed_options
        return { dilation: 1, return_indices: false } if op == :max_pool2d

        { count_include_pad: true, divisor_override: nil }
      end
    end
    private_constant :WindowPool

    # Pooling to a given size. Window +i+ of +n+ covers from +i / n+ to +(i + 1) / n+ of an axis,
    # rounded outwards.
    class AdaptivePool < Pool
      # @param output_size [Integer, Array<Integer, nil>] +nil+ leaves an axis as it is
      def initialize(output_size, **others)
        super()
        Setup.refuse(self, others, return_indices: false)
        @output_size = per_axis(output_size) do |size|
          Setting.integer("output_size", size, 1) unless size.nil?
        end
      end

      private

      # Rows come first, so that the first of equal maxima gets the gradient.
      def pool(image)
        height, width = on_image(@output_size, nil)
        along(along(image, -1, width), -2, height)
      end

      def along(x, dim, count)
        return x unless count

        length = x.shape[dim]
        raise ShapeError, "shape #{x.shape} has an empty axis to pool" if length.zero?
        return windows(x, dim, length / count) if (length % count).zero?

        Tannin.cat(ranges(length, count).map { windows(x.slice(_1, dim:), dim, _1.size) }, dim)
      end

      def ranges(length, count)
        Array.new(count) { (_1 * length / count)...((_1 + 1) * length).quo(count).ceil }
      end

      def windows(x, dim, size) = x.public_send(op, dim == -1 ? [1, size] : [size, 1])
    end
    private_constant :AdaptivePool

    # The greatest value in each window of a sequence. Padding never wins.
    class MaxPool1d < WindowPool
      private

      def axes = 1
      def op = :max_pool2d
    end

    # The greatest value in each window of an image. Padding never wins.
    class MaxPool2d < WindowPool
      private

      def axes = 2
      def op = :max_pool2d
    end

    # The mean of each window of a sequence. Padding counts as zeros.
    class AvgPool1d < WindowPool
      private

      def axes = 1
      def op = :avg_pool2d
    end

    # The mean of each window of an image. Padding counts as zeros.
    class AvgPool2d < WindowPool
      private

      def axes = 2
      def op = :avg_pool2d
    end

    # Maxima that bring a sequence of any length to +output_size+.
    class AdaptiveMaxPool1d < AdaptivePool
      private

      def axes = 1
      def op = :max_pool2d
    end

    # Maxima that bring an image of any size to +output_size+.
    class AdaptiveMaxPool2d < AdaptivePool
      private

      def axes = 2
      def op = :max_pool2d
    end

    # Means that bring a sequence of any length to +output_size+.
    class AdaptiveAvgPool1d < AdaptivePool
      private

      def axes = 1
      def op = :avg_pool2d
    end

    # Means that bring an image of any size to +output_size+.
    class AdaptiveAvgPool2d < AdaptivePool
      private

      def axes = 2
      def op = :avg_pool2d
    end
  end
end
