# frozen_string_literal: true

module Tannin
  # A tensor whose values can be overwritten, such as a weight. Make one with {Tannin.parameter}.
  class Parameter < Tensor
    # What all the objects for one parameter share, on whichever devices.
    class Identity
      attr_reader :lineage
      # The parameters that it has taken the place of in a module.
      attr_accessor :replaced

      def initialize
        @lineage = Lineage.start
        @replaced = Lineage::NONE
      end
    end
    private_constant :Identity

    # Overwrites the values. Everything that uses the parameter sees the new ones, on any device.
    # A number that the type cannot hold is an error.
    # @param value [Tensor, Array, Numeric] of the same shape; anything that {Tannin.tensor} takes
    # @return [self]
    def assign(value)
      value = Tannin.tensor(value, dtype:) unless (value in Tensor) && value.dtype == dtype
      tap { Native.assign(self, value) }
    end

    # Lends the values, in row-major order, to be written where they lie. Until the block ends,
    # other threads wait to use the parameter, and this one can use only the bytes.
    # @yieldparam bytes [Bytes] of no use once the block has ended
    # @return [Object] the block's value
    def with_writable_bytes(&) = lend(true, &)

    # @return [Boolean] whether optimizers train it, as they do by default
    def requires_grad? = !Flag.read(identity, :@untrained)

    # With +false+, freezes it: optimizers compute no gradient for it and leave it alone, from the
    # next call of any compiled function. A copy starts as frozen as its original.
    def requires_grad=(value)
      Flag.write(identity, :@untrained, !Setting.boolean("requires_grad", value), "requires_grad=")
    end

    # Ruby's own +freeze+, which leaves the values and {requires_grad=} free to change.
    def freeze = identity && super

    protected

    # Another thread may make one meanwhile, and the first stays.
    def identity = @identity || Identity.new.then { @identity ||= _1 }

    def lineage = identity.lineage

    def copied_from(original)
      self.requires_grad = false unless original.requires_grad?
      placed(original.device)
    end

    def alias_of(original) = tap { @identity = original.identity }
  end
end
