# frozen_string_literal: true

require_relative "random"

# The ways to make a tensor. Where a shape is a splat, one Array does as well. Each takes +device:+,
# one of {Tannin.backends}, where the values go at once and where ops on them run.
module Tannin
  class << self
    # Copies +data+. A Tensor that needs no change shares its memory until either is written.
    #
    # @param data [Array, Numeric, Boolean, Tensor, String, Object] evenly nested numbers or
    #   booleans, a +Matrix+, a +Vector+, a +Numo::NArray+, or anything that offers MemoryView. A
    #   binary String, or a view with no format such as a +Fiddle::Pointer+, is read as by
    #   {frombuffer}.
    # @param shape [Array<Integer>, Integer, nil] a shape for the same values, in row-major order
    # @param dtype [Symbol, nil] +:float32+, +:int32+, +:bool+, +:float16+ or +:bfloat16+. By
    #   default a Tensor keeps its own, booleans are +:bool+, another library's integers are
    #   +:int32+, and all else is +:float32+, but then an Integer that would be rounded is an error.
    # @param device [Symbol, String, Device, nil] by default a Tensor's own, and otherwise +:cpu+
    # @return [Tensor]
    def tensor(data, shape: nil, dtype: nil, device: nil)
      return on(device, Native.from_nested(data, shape, dtype)) if data in Array | true | false

      Reads.check(data, "Tannin.tensor")
      return on(device || data.device, like(data, shape, dtype)) if data in Tensor

      on(device, Foreign.read(data, shape, dtype))
    end

    # Takes what {tensor} takes. Later writes to it leave +data+ alone.
    # @return [Parameter]
    def parameter(data, shape: nil, dtype: nil, device: nil)
      value = tensor(data, shape:, dtype:)
      # While the two share memory, the first write would have to copy it.
      on(device || value.device, Native.snapshot(value, Parameter).tap { value.free })
    end

    # @param bytes [String] values in row-major order and native byte order, as from +pack("f*")+
    # @param shape [Array<Integer>, Integer, nil] by default, a vector of all that there are
    # @param dtype [Symbol] a tensor's type; or +:uint8+, +:int8+, +:uint16+, +:int16+ or +:int64+,
    #   which become +:int32+; or +:float64+, which becomes +:float32+
    # @return [Tensor] a copy of them
    def frombuffer(bytes, shape: nil, dtype: :float32, device: nil)
      on(device, Foreign.from_bytes(bytes, shape, dtype))
    end

    # @return [Tensor]
    def zeros(*shape, dtype: :float32, device: nil)
      on(device, Native.zeros(unsplat(shape), dtype))
    end

    # @return [Tensor]
    def ones(*shape, dtype: :float32, device: nil) = full(unsplat(shape), 1, dtype:, device:)

    # @param dtype [Symbol, nil] by default, as for {tensor}
    # @return [Tensor] +value+ everywhere
    def full(shape, value, dtype: nil, device: nil)
      return full(shape, value ? 1 : 0, dtype: dtype || :bool, device:) if value in true | false

      number = Native.real("value", value)
      check_exact([value]) unless dtype
      on(device, Native.progression(shape, dtype, number, 0.0))
    end

    # As in NumPy: +arange(stop)+, +arange(start, stop)+ or +arange(start, stop, step)+.
    # @param dtype [Symbol, nil] by default, as for {tensor}
    # @return [Tensor] a vector, which does not include +stop+
    def arange(start, stop = nil, step = 1, dtype: nil, device: nil)
      return arange(0, start, step, dtype:, device:) if stop.nil? && start

      count = count_steps(start, stop, step)
      # If those at both ends are exact, so are all between.
      ends = [0, 1, count - 2, count - 1].grep(0...count)
      check_exact(ends.map { start + (_1 * step) }) unless dtype
      on(device, Native.progression([count], dtype, start.to_f, step.to_f))
    end

    # @return [Tensor] +steps+ evenly spaced values, with +start+ and +stop+ at the ends
    def linspace(start, stop, steps, dtype: :float32, device: nil)
      first, last = { start:, stop: }.map { |name, value| Native.real(name.name, value) }
      step = steps.is_a?(Integer) && steps > 1 ? (last - first) / (steps - 1) : 0.0
      on(device, Native.progression([steps], dtype, first, step))
    end

    # @return [Tensor, Traced] a matrix with ones on its diagonal
    def eye(rows, columns = rows, dtype: :float32, device: nil)
      ones(rows, columns, dtype:, device:).tril.triu
    end

    private

    # For a tensor that no one has seen yet.
    def on(device, tensor)
      return tensor if device.nil? || device == tensor.device

      tensor.__send__(:on, device).tap { tensor.free }
    end

    def like(data, shape, dtype)
      cast = dtype && dtype.to_s != data.dtype.name
      copy = cast ? Native.converted(data, dtype) : Native.snapshot(data, Tensor)
      copy = Native.reshaped(whole = copy, shape).tap { whole.free } if shape
      copy.__send__(:derived_from, data.__send__(:lineage))
    end

    def unsplat(shape) = shape.size == 1 ? shape.first : shape

    def count_steps(start, stop, step)
      from, to, by = { start:, stop:, step: }.map { |name, value| Native.real(name.name, value) }
      count = (to - from) / by
      raise InvalidArgumentError, "steps of #{by} never reach #{to}" unless count.finite?

      [count.ceil, 0].max
    end

    def check_exact(numbers) = numbers.grep(Integer).each { Native.from_nested(_1, nil, nil) }
  end
end
