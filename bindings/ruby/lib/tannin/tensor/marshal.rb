# frozen_string_literal: true

module Tannin
  # A dump holds the format's version (16 bits), the type's name and a zero byte, the number of axes
  # (8 bits), their lengths (64 bits each), and the values. Every later release has to load it. All
  # is in the machine's byte order, so one of the other order sees a version that it does not know.
  # The String's variable +@frozen+, if it has one, says whether it is a frozen parameter.
  class Tensor
    DUMP_VERSION = 1
    private_constant :DUMP_VERSION

    class << self
      # For Marshal. The tensor is on the CPU, so that a dump loads on any machine.
      # @api private
      # @raise [FormatError]
      def _load(dump)
        tensor = undump(dump.b)
        return tensor unless self <= Parameter

        parameter = Native.snapshot(tensor, self).tap { tensor.free }
        # Setting it makes the parameter's identity, which must come before Marshal's own freeze.
        parameter.tap { _1.requires_grad = !dump.instance_variable_get(:@frozen) }
      rescue ShapeError, DTypeError => e
        raise FormatError, "this dump of a tensor is damaged: #{e.message}", cause: nil
      end

      private

      def undump(dump)
        version, dtype, rank, rest = dump.unpack("S Z* C a*")
        check_version(version) if version
        shape = rest.unpack("q#{rank}") if rank && rest.size >= 8 * rank
        raise ShapeError, "it is too short" unless shape && shape.reduce(1, :*) <= 2 * rest.size

        Tannin.frombuffer(rest[(8 * rank)..], shape:, dtype:)
      end

      def check_version(version)
        return if version == DUMP_VERSION

        raise FormatError, "this tensor was dumped in format #{version}, and Tannin #{VERSION} " \
                           "reads format #{DUMP_VERSION}; upgrade the gem"
      end
    end

    # For Marshal.
    # @api private
    def _dump(_depth)
      dump = [DUMP_VERSION, dtype.name, ndim, *shape].pack("S Z* C q*") << tobytes
      # If the String had no variable, Marshal would store the tensor's own.
      dump.tap { _1.instance_variable_set(:@frozen, is_a?(Parameter) && !requires_grad?) }
    end
  end
end
