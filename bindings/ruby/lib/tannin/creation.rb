# frozen_string_literal: true

# The ways to make a tensor. Where a shape is a splat, one Array does as well.
module Tannin
  class << self
    # @param data [Array, Numeric, Tensor] evenly nested numbers; a Tensor is taken as it is
    # @param shape [Array<Integer>, Integer, nil] a shape for the same values, in row-major order
    # @param dtype [Symbol, nil] +:float32+, which is the default for numbers, +:int32+,
    #   +:float16+ or +:bfloat16+
    # @return [Tensor]
    def tensor(data, shape: nil, dtype: nil)
      return Native.nested(data, shape, dtype) unless data.is_a?(Tensor)

      data = Native.converted(data, dtype) if dtype && dtype.to_s != data.dtype.name
      shape ? frombuffer(data.tobytes, shape:, dtype: data.dtype) : data
    end

    # Takes what {tensor} takes. Later writes to it leave +value+ alone.
    # @return [Parameter]
    def parameter(value, **options)
      value = tensor(value, **options)
      Native.snapshot(value, Parameter).__send__(:placed, value.device)
    end

    # @param bytes [String] values in row-major order and native byte order, as from +pack("f*")+
    # @return [Tensor] a copy of them
    def frombuffer(bytes, shape:, dtype: :float32) = Native.from_bytes(bytes, shape, dtype)

    # @return [Tensor]
    def zeros(*shape, dtype: :float32) = Native.zeros(unsplat(shape), dtype)

    # @return [Tensor]
    def ones(*shape, dtype: :float32) = full(unsplat(shape), 1, dtype:)

    # @return [Tensor] +value+ in every place
    def full(shape, value, dtype: :float32) = Native.progression(shape, dtype, real(value), 0.0)

    # As in NumPy: +arange(stop)+, +arange(start, stop)+ or +arange(start, stop, step)+.
    # @return [Tensor] a vector, which does not include +stop+
    def arange(start, stop = nil, step = 1, dtype: :float32)
      start, stop, step = (stop ? [start, stop, step] : [0, start, step]).map { real(_1) }
      count = (stop - start) / step
      raise InvalidArgumentError, "steps of #{step} never reach #{stop}" unless count.finite?

      Native.progression([[count.ceil, 0].max], dtype, start, step)
    end

    # @param seed [Integer, nil] by default one from Ruby's own generator, so +srand+ governs it
    # @return [Tensor] values from the uniform distribution on [0, 1)
    def rand(*shape, seed: nil) = Native.random(unsplat(shape), seed || any_seed, false)

    # @param seed [Integer, nil] as for {rand}
    # @return [Tensor] values from the standard normal distribution
    def randn(*shape, seed: nil) = Native.random(unsplat(shape), seed || any_seed, true)

    private

    def unsplat(shape) = shape.size == 1 ? shape.first : shape

    def any_seed = Random.rand(1 << 62)

    def real(value)
      unless value.is_a?(Numeric) && value.real?
        raise DTypeError, "expected a real number, not a value of class #{value.class}"
      end
      raise DTypeError, "the number is too large" if value.finite? && value.abs > Float::MAX

      value.to_f
    end
  end
end
