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
    end
  end
end
