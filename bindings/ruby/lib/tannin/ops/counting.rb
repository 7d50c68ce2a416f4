# frozen_string_literal: true

module Tannin
  module Ops
    # Ops whose shapes depend on values. Only a {Tensor} can run them, outside {Tannin.compile}.
    module Counting
      # Float32 counts exactly up to this.
      EXACT = 1 << 24
      private_constant :EXACT

      # @return [Tensor] a vector of the values where the bool +mask+ is true. The two broadcast.
      def masked_select(mask)
        check_values("masked_select", "masked_fill or Tannin.where")
        mask = Tannin.tensor(mask) if mask in true | false
        # Filling with the same values checks the mask, and broadcasts them.
        values = masked_fill(mask, self)
        values.reshape(-1)[mask.broadcast_to(values.shape).reshape(-1)]
      end

      # @return [Tensor] the int32 indices of the values that are not 0, as a row for each
      def nonzero
        check_values("nonzero", "ne(0) as a mask")
        places = Native.flat_nonzero(reshape(-1).ne(0))
        strides = Array.new(ndim) { shape.drop(_1 + 1).reduce(1, :*) }
        places.unsqueeze(1).floor_divide(whole_numbers(strides)) % whole_numbers(shape)
      end

      # @param return_inverse [Boolean] whether to give each value's index among them too
      # @param return_counts [Boolean] whether to give how often each occurs too
      # @return [Tensor, Array<Tensor>] the different values, least first
      def unique(return_inverse: false, return_counts: false)
        check_values("unique", "sort")
        values, order = reshape(-1).sort
        is_first = starts_of_runs(values, order)
        results = [values[is_first]]
        results << inverse_of(order, is_first) if Flag.boolean("return_inverse", return_inverse)
        results << runs_of(is_first) if Flag.boolean("return_counts", return_counts)
        results.one? ? results.first : results
      end

      # @param weights [Tensor, nil] what each of these int32 counts for, by default 1
      # @return [Tensor] how often each integer from 0 occurs in a vector
      def bincount(weights: nil, minlength: 0)
        check_values("bincount", "zeros(bins).index_add(0, x, weights)")
        bins = Tannin.zeros([bins_needed, whole("minlength", minlength)].max, device:)
        return bins.index_add(0, self, Ops.receiver("weights", weights).float) if weights

        split(EXACT).sum { bins.index_add(0, _1, _1.ones_like.float).int }
      end

      # @return [Tensor] how many values lie in each of +bins+ equal parts from +min+ to +max+, as
      #   floats. If those are equal, the parts go from the least value to the greatest.
      def histc(bins: 100, min: 0, max: 0)
        check_values("histc", "zeros(bins).index_add(0, places, ones)")
        low, high = histogram_range(Native.real("min", min), Native.real("max", max))
        places = (between(low, high) - low) * positive("bins", bins) / (high - low)
        places.int.minimum(bins - 1).bincount(minlength: bins).float
      end

      private

      def check_values(name, instead)
        return if is_a?(Tensor) && !Trace.current

        raise InvalidArgumentError, "#{name} needs values, which a block of Tannin.compile and a " \
                                    "session do not have; use #{instead}, or call it outside"
      end

      def whole_numbers(list) = Tannin.tensor(list, dtype: :int32)

      def between(low, high) = reshape(-1).then { _1[(_1 >= low) & (_1 <= high)] }

      def starts_of_runs(sorted, order)
        sorted.ne(sorted.roll(1)) | order.eq(order.narrow(0, 0, [numel, 1].min))
      end

      def inverse_of(order, is_first) = order.scatter(0, order, is_first.cumsum(0) - 1).view(shape)

      def runs_of(is_first) = (is_first.cumsum(0) - 1).bincount

      def bins_needed
        unless dtype == :int32 && ndim == 1 && (self >= 0).all
          raise InvalidArgumentError, "bincount needs an int32 vector with nothing below 0, and " \
                                      "this is #{dtype} #{shape}; flatten, cast or shift it"
        end

        numel.zero? ? 0 : max.item + 1
      end

      def histogram_range(low, high)
        low, high = own_range if low == high && numel.positive?
        margin = low == high ? 1 : 0
        return [low - margin, high + margin] if (0..Float::MAX).cover?(high - low)

        raise InvalidArgumentError, "histc cannot divide #{low}..#{high}; give a finite min " \
                                    "and a greater max"
      end

      def own_range = [min.to_f, max.to_f]
    end
  end
end
