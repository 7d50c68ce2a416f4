# frozen_string_literal: true

module Tannin
  module Ops
    # Ops that draw from a {Generator}, and so give new values on each replay.
    module Sampling
      # Float32 values that are 1 with these probabilities, and otherwise 0.
      def bernoulli(generator: Tannin.default_generator)
        apply(:bernoulli, self, Generator.native(generator))
      end

      # From each row of weights, +num_samples+ int32 indices, drawn in proportion to those.
      # @param replacement [Boolean] whether an index can be drawn again
      def multinomial(num_samples, replacement: false, generator: Tannin.default_generator)
        apply(:multinomial, self, num_samples, replacement, Generator.native(generator))
      end
    end
  end
end
