# frozen_string_literal: true

module Tannin
  # A tensor whose values can be overwritten, such as a weight. Make one with {Tannin.parameter}.
  class Parameter < Tensor
    # Overwrites the values. Everything that uses the parameter sees the new ones, on any device.
    # A number that the type cannot hold is an error; inside a block, see {Traced#assign}.
    # @param value [Tensor, Array, Numeric] of the same shape; anything that {Tannin.tensor} takes
    # @return [self]
    def assign(value) = tap { Native.assign(self, Tannin.tensor(value, dtype:)) }

    # Lends the values, in row-major order, to be written where they lie. Until the block ends,
    # other threads wait to use the parameter, and this one can use only the bytes.
    # @yieldparam bytes [Bytes] of no use once the block has ended
    # @return [Object] the block's value
    def with_writable_bytes(&) = lend(true, &)

    # @return [Boolean] whether optimizers train it, as they do by default
    def requires_grad? = !Flag.read(self, :@untrained)

    # With +false+, freezes it: optimizers compute no gradient for it and leave it alone, from the
    # next call of any compiled function. A copy, by +dup+ or Marshal, is not frozen.
    def requires_grad=(value)
      Flag.write(self, :@untrained, !Flag.boolean("requires_grad", value), "requires_grad=")
    end
  end
end
