# frozen_string_literal: true

module Tannin
  module Ops
    # Ops that matter only while training.
    module Training
      # Sets each value to 0 with probability +p+, and divides the others by +1 - p+. Each replay
      # draws a new mask.
      # @param generator [Generator] what the masks are drawn from
      # @param training [Boolean] with +false+, the values stay as they are
      def dropout(p: 0.5, training: true, generator: Tannin.default_generator)
        return contiguous unless Setting.boolean("training", training)

        apply(:dropout, self, p, Generator.native(generator))
      end
    end
  end
end
