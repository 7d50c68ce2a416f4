# frozen_string_literal: true

module Tannin
  module Ops
    # Ops that slide a window over an image, with PyTorch's layouts and results. In two dimensions,
    # a size, stride, padding or dilation is one Integer, or a pair for height and width.
    module Conv
      # +[.., channels, length]+ and +weight [filters, channels / groups, size]+ give
      # +[.., filters, places]+, plus +bias [filters]+.
      def conv1d(weight, bias: nil, stride: 1, padding: 0, dilation: 1, groups: 1)
        apply(:conv1d, self, weight, bias, stride, padding, dilation, groups)
      end

      # +[.., channels, height, width]+ and +weight [filters, channels / groups, rows, columns]+
      # give +[.., filters, places down, places across]+, plus +bias [filters]+.
      def conv2d(weight, bias: nil, stride: 1, padding: 0, dilation: 1, groups: 1)
        apply(:conv2d, self, weight, bias, stride, padding, dilation, groups)
      end

      # Every window of +[.., channels, height, width]+ as a column:
      # +[.., channels * rows * columns, places]+.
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
    end
  end
end
