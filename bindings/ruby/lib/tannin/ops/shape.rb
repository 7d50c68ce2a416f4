# frozen_string_literal: true

module Tannin
  module Ops
    # Ops that only move values. A view copies nothing: it stands for part of the storage of its
    # base, and shows whatever that holds when the view is used. Where a shape or a list of axes is
    # a splat, one Array does as well. Outside {Tannin.compile}, a view of a {Tensor} keeps the
    # values that it was made from.
    module Shape
      # The same values under another shape, in which one length may be -1. It is a view where
      # strides can express it, and otherwise a copy.
      def reshape(*shape) = apply(:reshape, self, unsplat(shape))

      # A view whose axis +i+ is axis +dims[i]+ of the receiver.
      def permute(*dims) = apply(:permute, self, unsplat(dims))

      # The transpose of a matrix, as a view. With fewer axes, the same values.
      def t
        return permute((0...shape.size).to_a.reverse) if shape.size <= 2

        raise ShapeError, "t is for a matrix, not shape #{shape}; name two axes with transpose"
      end

      # A view of +range+ along +dim+. Negative indices count from the end, and a range that leaves
      # the axis is an error.
      # @param range [Range, Enumerator::ArithmeticSequence] such as +1..+ or +(0...8).step(2)+
      def slice(range, dim: 0)
        unless range in Range | Enumerator::ArithmeticSequence
          raise InvalidArgumentError, "cannot slice by a value of class #{range.class}; " \
                                      "give a Range, such as 1..3 or (0..).step(2)"
        end

        step = range.is_a?(Range) ? 1 : range.step
        apply(:slice, self, dim, range.begin, range.end, range.exclude_end?, step)
      rescue ShapeError
        raise unless (length = shape[dim])

        # The core would quote the range in Rust's notation, where two dots leave out the end.
        raise ShapeError, "#{range.inspect} leaves axis #{dim} of shape #{shape}, or runs " \
                          "backwards; keep it within 0...#{length}", cause: nil
      end

      # A view repeated to fill +shape+, by NumPy's rule. It cannot be written.
      def broadcast_to(*shape) = apply(:broadcast_to, self, unsplat(shape))

      # Copies side by side, so many along each axis. More +sizes+ add leading axes.
      def repeat(*sizes) = apply(:repeat, self, unsplat(sizes))

      # A copy in reverse order along +dims+, by default all.
      def flip(*axes, dims: nil) = apply(:flip, self, Ops.dim((unsplat(axes) if axes.any?), dims))

      # A copy with padding.
      # @param pad [Array<Integer>] how many go before and after, for the last axis first. Constant
      #   padding cuts values off where these are negative.
      # @param mode [Symbol] +:constant+, +:reflect+, +:replicate+ or +:circular+
      # @param value [Numeric, nil] that of constant padding, by default 0
      def pad(pad, mode: :constant, value: nil) = apply(:pad, self, operand(value), pad, mode)

      # A dense copy as +dtype+. Floats round to the nearest, and go towards zero to become
      # integers. A number that the type cannot hold makes the compute fail. Whatever is not 0
      # becomes true. +:q8_0+ and +:q4_0+ quantize.
      def to(dtype) = apply(:cast, self, dtype)

      # Overwrites the receiver, or what it is a view of, with +source+ broadcast and cast to fit.
      #
      # In a session the write is a node, whose result is the receiver's new value. It happens when
      # a plan reaches it, so make it a root or an operand.
      def copy!(source) = apply(:copy_into, self, as_source(source))

      private

      # A cast would cut a fraction off, where this refuses it.
      def as_source(value)
        value.is_a?(Numeric) && dtype == :int32 ? apply(:scalar, value, :int32) : operand(value)
      end

      def unsplat(items) = items.size == 1 ? items.first : items
    end
  end
end
