# frozen_string_literal: true

module Tannin
  module Ops
    # Ops whose shapes depend on values. Only a {Tensor} can run them, outside {Tannin.compile}.
    module Counting
      # @return [Tensor] a vector of the values where the bool +mask+ is true. The two broadcast.
      def masked_select(mask)
        check_values("masked_select", "masked_fill or Tannin.where")
        mask = (mask in true | false) ? Tannin.tensor(mask) : with_values("mask", mask)
        counted(Native.masked_select(self, mask), mask)
      end

      # @return [Tensor] the int32 indices of the values that are not 0, as a row for each
      def nonzero
        check_values("nonzero", "ne(0) as a mask")
        counted(Native.nonzero(self))
      end

      # @param return_inverse [Boolean] whether to give each value's index among them too
      # @param return_counts [Boolean] whether to give how often each occurs too
      # @return [Tensor, Array<Tensor>] the different values, least first
      def unique(return_inverse: false, return_counts: false)
        check_values("unique", "sort")
        wanted = { return_inverse:, return_counts: }.map { |name, is| Setting.boolean(name, is) }
        values, *others = Native.unique(self).map { counted(_1) }
        wanted.any? ? [values, *others.select { wanted.shift }] : values
      end

      # @param weights [Tensor, nil] what each of these int32 counts for, by default 1
      # @return [Tensor] how often each integer from 0 occurs in a vector
      def bincount(weights: nil, minlength: 0)
        check_values("bincount", "zeros(bins).index_add(0, x, weights)")
        weights &&= with_values("weights", weights)
        counted(Native.bincount(self, weights, minlength), *[weights].compact)
      end

      # @return [Tensor] how many values lie in each of +bins+ equal parts from +min+ to +max+, as
      #   floats. If those are equal, the parts go from the least value to the greatest.
      def histc(bins: 100, min: 0, max: 0)
        check_values("histc", "zeros(bins).index_add(0, indices, ones)")
        # A count has no gradient to lose.
        Native.histc(self, bins, min, max).placed(device)
      end

      private

      def check_values(name, instead)
        return if is_a?(Tensor) && !Trace.current

        raise InvalidArgumentError, "#{name} needs values, which a block of Tannin.compile and a " \
                                    "session do not have; use #{instead}, or call it outside"
      end

      def with_values(name, operand)
        return operand if operand in Tensor

        raise InvalidArgumentError, "#{name} must be a tensor, not a value of class " \
                                    "#{operand.class}; make one with Tannin.tensor"
      end

      def counted(result, *others) = result.placed(device_beside(others)).inherit([self, *others])
    end
  end
end
