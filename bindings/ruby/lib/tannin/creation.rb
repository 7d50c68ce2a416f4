# frozen_string_literal: true

# The ways to make a tensor. Where a shape is a splat, one Array does as well. Each takes +device:+,
# one of {Tannin.backends}, where the values go at once and where ops on them run.
module Tannin
  class << self
    # Copies +data+, unless it is a Tensor that needs no change.
    #
    # @param data [Array, Numeric, Tensor, String, Object] evenly nested numbers, a +Matrix+, a
    #   +Vector+, a +Numo::NArray+, or anything that offers MemoryView. A binary String, or a view
    #   with no format such as a +Fiddle::Pointer+, is read as by {frombuffer}.
    # @param shape [Array<Integer>, Integer, nil] a shape for the same values, in row-major order
    # @param dtype [Symbol, nil] +:float32+, +:int32+, +:float16+ or +:bfloat16+. By default a
    #   Tensor keeps its own, another library's integers are +:int32+, and all else is +:float32+.
    # @param device [Symbol, String, Device, nil] by default a Tensor's own, and otherwise +:cpu+
    # @return [Tensor]
    def tensor(data, shape: nil, dtype: nil, device: nil)
      return on(device, Native.from_nested(data, shape, dtype)) if data in Array

      Reads.check(data, "Tannin.tensor")
      return like(data, shape, dtype, device || data.device) if data in Tensor

      on(device, Foreign.read(data, shape, dtype))
    end

    # Takes what {tensor} takes. Later writes to it leave +data+ alone.
    # @return [Parameter]
    def parameter(data, shape: nil, dtype: nil, device: nil)
      value = tensor(data, shape:, dtype:)
      parameter = Native.snapshot(value, Parameter)
      # While the two share memory, the first write would have to copy it.
      value.free unless value.equal?(data)
      on(device || value.device, parameter)
    end

    # @param bytes [String] values in row-major order and native byte order, as from +pack("f*")+
    # @param shape [Array<Integer>, Integer, nil] by default, a vector of all that there are
    # @return [Tensor] a copy of them
    def frombuffer(bytes, shape: nil, dtype: :float32, device: nil)
      on(device, Native.from_bytes(bytes, shape, dtype))
    end

    # @return [Tensor]
    def zeros(*shape, dtype: :float32, device: nil)
      on(device, Native.zeros(unsplat(shape), dtype))
    end

    # @return [Tensor]
    def ones(*shape, dtype: :float32, device: nil) = full(unsplat(shape), 1, dtype:, device:)

    # @return [Tensor] +value+ in every place
    def full(shape, value, dtype: :float32, device: nil)
      on(device, Native.progression(shape, dtype, Native.real("value", value), 0.0))
    end

    # As in NumPy: +arange(stop)+, +arange(start, stop)+ or +arange(start, stop, step)+.
    # @return [Tensor] a vector, which does not include +stop+
    def arange(start, stop = nil, step = 1, dtype: :float32, device: nil)
      given = stop ? { start:, stop:, step: } : { start: 0, stop: start, step: }
      start, stop, step = given.map { |name, value| Native.real(name.name, value) }
      count = (stop - start) / step
      raise InvalidArgumentError, "steps of #{step} never reach #{stop}" unless count.finite?

      on(device, Native.progression([[count.ceil, 0].max], dtype, start, step))
    end

    # @param seed [Integer, nil] by default one from Ruby's own generator, so +srand+ governs it
    # @param generator [Generator, nil] to draw from in place of a seed; a checkpoint can hold it
    # @return [Tensor] values from the uniform distribution on [0, 1)
    def rand(*shape, seed: nil, generator: nil, device: nil)
      on(device, Native.random(unsplat(shape), randomness(seed, generator), false))
    end

    # @param seed [Integer, nil] as for {rand}
    # @param generator [Generator, nil] as for {rand}
    # @return [Tensor] values from the standard normal distribution
    def randn(*shape, seed: nil, generator: nil, device: nil)
      on(device, Native.random(unsplat(shape), randomness(seed, generator), true))
    end

    private

    def on(device, tensor) = device ? tensor.__send__(:on, device) : tensor

    def like(tensor, shape, dtype, device)
      tensor = Native.converted(tensor, dtype) if dtype && dtype.to_s != tensor.dtype.name
      on(device, shape ? Native.reshaped(tensor, shape) : tensor)
    end

    def unsplat(shape) = shape.size == 1 ? shape.first : shape

    def randomness(seed, generator)
      return seed || Generator.any_seed unless generator
      raise InvalidArgumentError, "give a seed or a generator, not both" if seed

      Trace.forbid("drawing from a generator")
      Generator.native(generator)
    end
  end
end
