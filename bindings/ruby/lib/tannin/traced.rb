# frozen_string_literal: true

module Tannin
  # A block has asked for a device that it is not traced on.
  class OtherDevice < TraceError
    attr_reader :device

    def initialize(own, device)
      @device = device
      super("all of a block runs on its function's device, #{own}; give Tannin.compile " \
            "device: #{device.inspect}, or move the result")
    end
  end
  private_constant :OtherDevice

  # What stands for a tensor inside a {Tannin.compile} block. It has a shape, a type and every op,
  # but no values, and it is of no use once the block has ended.
  class Traced
    include Ops
    include Ops::Assignment

    # @api private
    def self.misplaced
      raise TraceError, "a traced value was used outside the Tannin.compile block that made it, " \
                        "where it stands for nothing; return it from the block, and use the " \
                        "result of call"
    end

    # @api private
    def self.unreadable(action)
      raise TraceError, "#{action} needs values, but a traced value has none: the block of " \
                        "Tannin.compile runs once for each shape, only to record its ops. Return " \
                        "it from the block and read the result, or choose with Tannin.where"
    end

    # @api private
    attr_reader :id, :flow

    # @api private
    def initialize(recording, id, flow, writable)
      @recording = recording
      @id = id
      @flow = flow
      @writable = writable
    end

    # @return [Array<Integer>] the length of each axis, outermost first
    def shape = recording.session.shape(id)

    # @return [Symbol]
    def dtype = recording.session.dtype(id)

    # @return [Symbol] the function's device
    def device = recording.device

    # @return [Integer] the number of axes
    def ndim = shape.size

    # @return [Integer] the number of values
    def numel = shape.reduce(1, :*)

    # A cast, as for a {Tensor}. The only device that it can go to is the function's own.
    # @return [Traced]
    def to(target)
      return cast(target) unless (other = Native.device_named(target))
      return self if other == device

      raise OtherDevice.new(device, other)
    end

    # @return [Traced] itself, in a function that runs on the CPU
    def cpu = to(:cpu)

    # @return [Traced] a copy of the values as they are at this point of the block
    def dup = to(dtype)
    alias clone dup

    # As {Parameter#assign}, for a view of a parameter. A cast would cut fractions off, so an
    # int32 one takes no floats.
    # @return [self]
    def assign(value)
      value = Tannin.tensor(value, dtype:) unless value.is_a?(Ops)
      check_holds(value.dtype)
      return tap { copy!(value) } if value.shape == shape

      raise ShapeError, "expected shape #{shape}, but the value has shape #{value.shape}; " \
                        "pass one that matches, or broadcast it with copy!"
    end

    # @raise [TraceError] for anything that has values; {eq} compares them when the function runs
    def ==(other)
      equal?(other) || ((other in Ops | Numeric | Array) && Traced.unreadable("=="))
    end

    def inspect
      "#<#{self.class} #{@recording.session.dtype(id)} #{@recording.session.shape(id)}>"
    rescue Error
      "#<#{self.class}>"
    end
    alias to_s inspect

    # @api private
    def recording = @recording.live? ? @recording : Traced.misplaced

    # Whether it is a parameter or a view of one.
    # @api private
    def writable? = @writable

    private

    def apply(op, *arguments) = recording.apply(op, arguments)

    def check_holds(type)
      return unless dtype == :int32 && !(type in :int32 | :bool)

      raise DTypeError, "#{dtype} may not hold these #{type} values; cast them with to first"
    end

    def cast(dtype)
      apply(:cast, self, dtype)
    rescue DTypeError => e
      raise DTypeError, "#{e.message}, or a device, such as :cpu", cause: nil
    end

    def integers(list) = Tannin.tensor(list, dtype: :int32)
  end
end
