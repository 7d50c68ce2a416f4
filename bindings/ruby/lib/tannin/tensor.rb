# frozen_string_literal: true

module Tannin
  # Values with a shape and an element type. Make one with {Tannin.tensor} and its neighbours.
  #
  # @!method shape
  #   @return [Array<Integer>] the length of each axis, outermost first
  # @!method dtype
  #   @return [Symbol] +:float32+, +:int32+, +:float16+ or +:bfloat16+
  # @!method nbytes
  #   @return [Integer] the size of the values
  # @!method tobytes
  #   @return [String] the values in row-major order and native byte order
  class Tensor
    DIRECTIVES = { float32: "f*", int32: "l*" }.freeze
    MOST_VALUES_SHOWN = 16
    private_constant :DIRECTIVES, :MOST_VALUES_SHOWN

    def self.new(*, **)
      raise InvalidArgumentError, "make a tensor with Tannin.tensor, Tannin.zeros or their like"
    end

    # @return [Symbol] the back end that ops on it run on: one of {Tannin.backends}
    def device = @device || :cpu

    # @return [Integer] the number of axes
    def ndim = shape.size

    # @return [Integer] the number of values
    def numel = shape.reduce(1, :*)

    # @return [Array] nested Arrays; for a tensor with no axes, an Array of its one value
    def to_a = nest(values, shape)

    # @return [Numeric] the only value
    def item
      return values.first if numel == 1

      raise ShapeError, "item needs exactly one value, but the shape is #{shape}; use to_a"
    end

    # Whether the shapes, the types and all the values are equal.
    def ==(other)
      other.is_a?(Tensor) && shape == other.shape && dtype == other.dtype && values == other.values
    end

    # The present value, which a later write or +free+ of either leaves alone. Nothing is copied.
    # @return [Tensor]
    def dup = Native.snapshot(self, self.class).placed(device)

    # @return [Tensor]
    def clone(freeze: nil) = dup.tap { _1.freeze if freeze || (freeze.nil? && frozen?) }

    def inspect
      shown = " #{to_a}" if numel.between?(1, MOST_VALUES_SHOWN)
      "#<#{self.class} #{dtype} #{shape}#{shown}>"
    end
    alias to_s inspect

    protected

    # For a tensor that no one has seen yet.
    def placed(device)
      @device = device unless device == :cpu
      self
    end

    def values
      directive = DIRECTIVES[dtype]
      directive ? tobytes.unpack(directive) : Native.converted(self, :float32).values
    end

    private

    # The same array, moved there now, under another device. A write or a +free+ reaches both.
    def on(device)
      name = device.to_s.downcase.delete(":").to_sym
      name == self.device ? self : Native.moved(self, device).placed(name)
    end

    def nest(flat, lengths)
      return flat if lengths.size <= 1

      count, *inner = lengths
      size = inner.reduce(:*)
      Array.new(count) { nest(flat[_1 * size, size], inner) }
    end
  end
end
