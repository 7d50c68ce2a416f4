# frozen_string_literal: true

module Tannin
  module Ops
    # Reductions over +dim+: an axis, an Array of axes, or +nil+ for all. It may also be given
    # first, without its keyword. With +keepdim+ those axes stay, with length 1. NaN is greater than
    # any number, and of equal values the first wins.
    module Reduce
      def sum(axis = nil, dim: nil, keepdim: false) = reduction(:sum, axis, dim, keepdim)

      # The mean, in float32.
      def mean(axis = nil, dim: nil, keepdim: false) = reduction(:mean, axis, dim, keepdim)

      # The greatest values alone, as in NumPy; {argmax} gives their places.
      def max(axis = nil, dim: nil, keepdim: false) = reduction(:max, axis, dim, keepdim)
      alias amax max

      # The places of the {max}, as int32. Over several axes they are counted in row-major order.
      def argmax(axis = nil, dim: nil, keepdim: false) = reduction(:argmax, axis, dim, keepdim)

      # @return [Array] the +k+ greatest values along the last axis, greatest first, and their
      #   places as int32
      def topk(k)
        indices = apply(:top_k_indices, self, k)
        [apply(:take_along, self, indices), indices]
      end

      private

      def reduction(op, axis, dim, keepdim)
        dim = Ops.dim(axis, dim)
        # NumPy takes it for no axes, and PyTorch for all.
        raise InvalidArgumentError, "dim is empty; name an axis, or give nil for all" if dim == []

        apply(op, self, dim.nil? ? [] : dim, keepdim)
      end
    end
  end
end
