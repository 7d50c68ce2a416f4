# frozen_string_literal: true

require_relative "bytes"
require_relative "foreign"
require_relative "tensor/marshal"
require_relative "tensor/printing"

module Tannin
  # Values with a shape and an element type. Make one with {Tannin.tensor} and its neighbours. They
  # never change, unless it is a {Parameter}. Any thread may use one.
  #
  # A +:float32+ or +:int32+ tensor offers a read-only MemoryView, which keeps the values that it
  # began with until it is released.
  #
  # @!method shape
  #   @return [Array<Integer>] the length of each axis, outermost first
  # @!method strides
  #   @return [Array<Integer>] the bytes from one value to the next along each axis, as in NumPy
  # @!method dtype
  #   @return [Symbol] +:float32+, +:int32+, +:bool+, +:float16+, +:bfloat16+, or a quantized type
  #     such as +:q8_0+
  # @!method nbytes
  #   @return [Integer] the size of the values
  # @!method tobytes
  #   @return [String] the values in row-major order and native byte order, or their blocks
  # @!method to_a
  #   @return [Array] nested Arrays; for a tensor with no axes, an Array of its one value
  # @!method free
  #   Releases the values now, on the host and on every device, rather than at a garbage
  #   collection. A later use of them raises a {HandleError}, and a second call does nothing.
  #   @return [nil]
  # @!method freed?
  #   @return [Boolean] whether {free} has been called
  class Tensor
    include Serializable

    def self.new(*, **)
      raise InvalidArgumentError, "make a tensor with Tannin.tensor, Tannin.zeros or their like"
    end

    # @return [Symbol] the back end that ops on it run on: one of {Tannin.backends}
    def device = @device || :cpu

    # @return [Integer] the number of axes
    def ndim = shape.size

    # @return [Integer] the number of values
    def numel = shape.reduce(1, :*)

    # @return [Numeric, Boolean] the only value
    def item
      return to_a.flatten.first if numel == 1

      raise ShapeError, "item needs exactly one value, but the shape is #{shape}; use to_a"
    end

    # @return [Float] the only value
    def to_f = number.to_f

    # @return [Integer] the only value, rounded towards zero
    def to_i = number.to_i

    # Yields each slice along the first axis.
    # @return [self, Enumerator]
    def each(&) = block_given? ? tap { unbind.each(&) } : enum_for(:each) { size(0) }

    # @return [Tensor] the same tensor on the CPU
    def cpu = to(:cpu)

    # @return [Array, Numeric, Boolean] the values for JSON; with no axes, the one value
    def as_json(_options = nil) = ndim.zero? ? item : to_a

    # @return [Matrix] the values of a tensor with two axes. It loads the +matrix+ gem.
    def to_matrix = Foreign.to_matrix(self)

    # @return [Numo::NArray] a copy: +Numo::Int32+ for integers, and otherwise +Numo::SFloat+
    def to_numo = Foreign.to_numo(self)

    # Lends the values as they are now, in row-major order, without a copy.
    # @yieldparam bytes [Bytes] read-only, and of no use once the block has ended
    # @return [Object] the block's value
    def with_bytes(&) = lend(false, &)

    # Whether the shapes, the types and all the values are equal.
    def ==(other)
      (other in Tensor) && shape == other.shape && dtype == other.dtype &&
        Native.close?(self, other, 0, 0)
    end

    # Orders tensors that have no axes, and numbers, as +min+, +sort+ and a Range do.
    # @return [Integer, nil]
    def <=>(other)
      case other
      when Numeric, Tensor then [self < other, eq(other), self > other].index(true)&.pred
      end
    end

    # Whether the shapes are equal, and each value is within <tt>atol + rtol * other.abs</tt> of the
    # other's. NaN is close to nothing.
    # @param other [Tensor, Array, Numeric] of any type; anything that {Tannin.tensor} takes
    def allclose?(other, rtol: 1e-5, atol: 1e-8)
      other = Tannin.tensor(other, dtype: exact_type(other)) unless other in Tensor
      Native.close?(self, other, rtol, atol)
    end

    # The present value, which a later write or {free} of either leaves alone. Nothing is copied.
    # @return [Tensor]
    def dup = Native.snapshot(self, self.class).copied_from(self)

    # @return [Tensor] as from {dup}
    def clone(freeze: nil) = dup.tap { _1.freeze if freeze || (freeze.nil? && frozen?) }

    protected

    def lineage = @lineage || Lineage::NONE

    # This and the next four are for a tensor that no one has seen yet.
    def placed(device)
      @device = device unless device == :cpu
      self
    end

    def derived_from(lineage)
      @lineage = lineage unless lineage.empty? || (dtype in :int32 | :bool)
      self
    end

    def inherit(parents) = derived_from(Lineage.of(parents))

    def copied_from(original) = placed(original.device).derived_from(original.lineage)

    def alias_of(original) = derived_from(original.lineage)

    private

    def number = item.then { { true => 1, false => 0 }.fetch(_1, _1) }

    # The type in which to compare with numbers from Ruby.
    def exact_type(data)
      return unless data in Array | Numeric

      dtype == :int32 && [data].flatten.all?(Integer) ? :int32 : :float32
    end

    # Another object for the same array, which moves to +device+ now. Each is freed by itself.
    def on(device) = Native.moved(self, device).placed(Native.device_named(device)).alias_of(self)

    def lend(writable, &)
      return Native.lend_bytes(self, writable, &) if block_given?

      raise InvalidArgumentError, "bytes are lent to a block; for a copy, use tobytes"
    end
  end
end
