# frozen_string_literal: true

module Tannin
  module Ops
    # Writes that need no plan to reach them, which tensors have and a session's nodes do not.
    module Assignment
      # Overwrites part of a {Parameter} with +value+, broadcast and cast to fit. The selectors are
      # those of a view in {Indexing#[]}; for a list of places, see {Indexing#index_copy!}.
      def []=(*selectors, value)
        if selectors.any? { places?(_1) }
          raise InvalidArgumentError, "[]= takes Integers, Ranges and true; to write a list of " \
                                      "places, use index_copy!"
        end

        self[*selectors].copy!(value)
      end

      # These four write the result of the op of their name to a {Parameter}.
      def add!(other) = become(add(other))

      def sub!(other) = become(sub(other))

      def mul!(other) = become(mul(other))

      def lerp!(other, weight) = become(lerp(other, weight))

      private

      def become(result)
        return copy!(result) if result.dtype == dtype || !(dtype in :int32 | :bool)

        raise DTypeError, "#{dtype} may not hold these #{result.dtype} values; cast them, and copy!"
      end
    end
  end
end
