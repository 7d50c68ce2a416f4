# frozen_string_literal: true

module Tannin
  module Ops
    # Ops that slide a window over an image, with PyTorch's layouts and results. In two dimensions,
    # a size, stride, padding or dilation is one Integer, or a pair for height and width. A
    # convolution's padding may also be +:valid+, for none, or +:same+, which keeps the size.
    module Conv
      def self.padding_name(name, stride)
        name = Setting.choice("padding", name, %i[same valid])
        return name if name == :valid || [stride].flatten.all?(1)

        raise InvalidArgumentError, "padding: :same needs a stride of 1; give a number instead"
      end

      # +[.., channels, length]+ and +weight [filters, channels / groups, size]+ give
      # +[.., filters, new length]+, plus +bias [filters]+.
      def conv1d(weight, bias: nil, stride: 1, padding: 0, dilation: 1, groups: 1)
        x, padding = padded(padding, weight, stride, dilation)
        apply(:conv1d, x, weight, bias, stride, padding, dilation, groups)
      end

      # +[.., channels, height, width]+ and +weight [filters, channels / groups, rows, columns]+
      # give +[.., filters, new height, new width]+, plus +bias [filters]+.
      def conv2d(weight, bias: nil, stride: 1, padding: 0, dilation: 1, groups: 1)
        x, padding = padded(padding, weight, stride, dilation)
        apply(:conv2d, x, weight, bias, stride, padding, dilation, groups)
      end

      # Every window of +[.., channels, height, width]+ as a column:
      # +[.., channels * rows * columns, windows]+.
      def im2col(kernel_size, stride: 1, padding: 0, dilation: 1)
        apply(:im2col, self, kernel_size, stride, padding, dilation)
      end

      # The greatest value in each window of +[.., height, width]+. Padding never wins.
      def max_pool2d(kernel_size, stride: nil, padding: 0)
        apply(:max_pool2d, self, kernel_size, stride || kernel_size, padding)
      end

      # The mean of each window of +[.., height, width]+. Padding counts as zeros.
      def avg_pool2d(kernel_size, stride: nil, padding: 0)
        apply(:avg_pool2d, self, kernel_size, stride || kernel_size, padding)
      end

      private

      # The input, and its padding in numbers. As in PyTorch, the odd one of :same goes at the end.
      def padded(padding, weight, stride, dilation)
        return [self, padding] unless padding in String | Symbol
        return [self, 0] if Conv.padding_name(padding, stride) == :valid

        halves, odd = reaches(weight, dilation).map { _1.divmod(2) }.transpose
        return [self, 0] unless halves

        [odd.all?(0) ? self : pad(odd.reverse.flat_map { [0, _1] }), unsplat(halves)]
      end

      # How far the last value of a kernel is from its first, along each axis.
      def reaches(weight, dilation)
        kernel = Ops.receiver("weight", weight).shape.drop(2)
        kernel.zip([dilation].flatten.cycle).map do |size, step|
          (size - 1) * Setting.integer("dilation", step, 1)
        end
      end
    end
  end
end
