# frozen_string_literal: true

module Tannin
  # A tensor whose values can be overwritten, such as a weight. Make one with {Tannin.parameter}.
  class Parameter < Tensor
    # Overwrites the values. Everything that uses the parameter sees the new ones, on any device.
    # @param value [Tensor, Array, Numeric] of the same shape; anything that {Tannin.tensor} takes
    # @return [self]
    def assign(value) = tap { Native.assign(self, Tannin.tensor(value, dtype:)) }
  end
end
