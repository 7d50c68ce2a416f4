# frozen_string_literal: true

module Tannin
  # A tensor's own memory, lent by {Tensor#with_bytes} or {Parameter#with_writable_bytes}. Once the
  # block has ended, a use raises a {HandleError}. Read-only bytes offer a MemoryView too.
  #
  # @!method size
  #   @return [Integer] how many bytes there are
  # @!method address
  #   @return [Integer] where they start, for Fiddle or FFI. It is valid only inside the block.
  # @!method writable?
  #   @return [Boolean] whether they may be written now
  class Bytes
    def self.new(*, **)
      raise InvalidArgumentError, "bytes come from a tensor's with_bytes"
    end

    # @param size [Integer, nil] by default, all that follows +offset+
    # @return [String] a copy
    def get(size: nil, offset: 0) = Native.bytes_get(self, offset, size)

    # @param bytes [String] packed values
    # @return [self]
    def set(bytes, offset: 0) = tap { Native.bytes_set(self, bytes, offset) }

    def inspect
      "#<#{self.class} #{size} bytes, #{writable? ? "writable" : "read-only"}>"
    rescue HandleError
      "#<#{self.class} (its block has ended)>"
    end
  end
end
