# frozen_string_literal: true

module Tannin
  module Ops
    # PyTorch's names for what other ops do. The lengths that they look at are those of the moment,
    # so in a session they do not follow a resize.
    module Spelling
      # @return [Array<Integer>, Integer] the shape, or the length of one axis
      def size(dim = nil)
        return shape if dim.nil?
        return shape[dim] if dim.is_a?(Integer) && shape[dim.clamp(-9, 9)]

        raise ShapeError, "shape #{shape} has no axis #{dim.inspect}"
      end

      # @return [Integer] the number of axes
      def dim = shape.size

      def float = to(:float32)

      def int = to(:int32)

      def bool = to(:bool)

      # The same values. No op minds how they lie, so this moves none.
      def contiguous = reshape(shape)

      # As {Shape#reshape}.
      def view(*shape) = reshape(*shape)

      # As {Shape#reshape}, to the shape of +other+.
      def view_as(other) = reshape(Ops.receiver("other", other).shape)

      # As {Shape#broadcast_to}, where -1 keeps an axis as it is.
      def expand(*sizes) = apply(:expand, self, unsplat(sizes))

      # @param sizes [Integer, Array<Integer>] the length of every part but the last, or of each
      # @return [Array] views of the parts
      def split(sizes, axis = nil, dim: nil)
        dim = Ops.dim(axis, dim, 0)
        lengths = lengths_of(sizes, size(dim))
        unless lengths.sum == size(dim)
          raise ShapeError, "#{lengths} do not add up to axis #{dim} of shape #{shape}"
        end

        start = 0
        lengths.map { |length| narrow(dim, (start += length) - length, length) }
      end

      # @return [Array] at most +chunks+ views, of one length but for the last
      def chunk(chunks, axis = nil, dim: nil)
        split(Native.chunk_sizes(size(Ops.dim(axis, dim, 0)), chunks), axis, dim:)
      end

      # @return [Array] a view of each index along +dim+, without that axis
      def unbind(axis = nil, dim: nil)
        dim = Ops.dim(axis, dim, 0)
        Array.new(size(dim)) { slice(_1.._1, dim:).unflatten(dim, []) }
      end

      # +matmul+ of two matrices.
      def mm(other) = product_of_rank(2, other)

      # +matmul+ of two batches of matrices.
      def bmm(other) = product_of_rank(3, other)

      private

      def lengths_of(sizes, length)
        return sizes.each { Setting.integer("a size", _1) } if sizes.is_a?(Array)

        count, rest = length.divmod(Setting.integer("the size", sizes, 1))
        ([sizes] * count) + (rest.zero? && count.positive? ? [] : [rest])
      end

      def product_of_rank(rank, other)
        shapes = [self, Ops.receiver("other", other)].map(&:shape)
        return matmul(other) if shapes.all? { _1.size == rank && _1[...-2] == shape[...-2] }

        raise ShapeError, "shapes #{shape} and #{other.shape} need #{rank} axes and one batch; " \
                          "use matmul"
      end
    end
  end
end
