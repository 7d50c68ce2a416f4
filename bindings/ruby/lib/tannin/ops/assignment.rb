# frozen_string_literal: true

module Tannin
  module Ops
    # Writes that need no plan to reach them, which tensors have and a session's nodes do not.
    module Assignment
      # Overwrites what {Indexing#[]} would select from a {Parameter} with +value+, broadcast and
      # cast to fit. In {Tannin.compile}, a mask must be the only selector, and +value+ the same for
      # each value that it selects.
      def []=(*selectors, value)
        if selectors.none? { indices?(_1) }
          self[*selectors].copy!(value)
        else
          value = apply(:cast, as_source(value), dtype)
          fills?(selectors, value) ? fill(*selectors, value) : put(selectors, value)
        end
      end

      # These four write the result of the op of their name to a {Parameter}.
      def add!(other) = become(add(other))

      def sub!(other) = become(sub(other))

      def mul!(other) = become(mul(other))

      def lerp!(other, weight) = become(lerp(other, weight))

      private

      def fills?(selectors, value)
        (selectors in [Ops => mask]) && mask?(mask) && mask.ndim + value.ndim <= ndim
      end

      def fill(mask, value)
        check_mask(mask, 0)
        copy!(choose(apply(:reshape, mask, mask.shape + ([1] * (ndim - mask.ndim))), value, self))
      end

      # The selectors pick from the row-major indices, which are then written.
      def put(selectors, value)
        indices = apply(:arange, numel).reshape(shape)[*selectors]
        reshape(-1).index_copy!(0, indices, value.broadcast_to(indices.shape))
      end

      def become(result)
        return copy!(result) if result.dtype == dtype || !(dtype in :int32 | :bool)

        raise DTypeError, "#{dtype} may not hold these #{result.dtype} values; cast them, and copy!"
      end
    end
  end
end
