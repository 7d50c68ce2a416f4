# frozen_string_literal: true

module Tannin
  # Memory for weights, which any number of sessions and back ends can use without a copy. It lives
  # as long as this object, or a weight placed in it. Plans that only read it run side by side, and
  # a write has it alone.
  #
  # @!method size
  #   @return [Integer] the size in bytes
  # @!method type
  #   @return [Symbol] +:host+, +:pinned_host+, +:borrowed+ or +:device+
  # @!method ==(other)
  #   @return [Boolean] whether the two are the same memory
  class Buffer
    # @param size [Integer] how many bytes, which start as zeros
    # @param type [Symbol, String, Device] +:host+, +:pinned_host+, or a device for its own memory
    # @return [Buffer]
    def self.new(size, type: :host) = Native.allocate_buffer(size, type)

    # A read-only buffer over a String's own bytes, which stay alive and in place for as long as
    # anything uses them. Only a String under 4 KiB is copied.
    # @param bytes [String] frozen
    # @return [Buffer]
    def self.borrow(bytes) = Native.borrow_buffer(bytes)

    # Writes packed bytes, as though no weight in the buffer were packed for a kernel.
    # @return [self]
    def set(bytes, offset: 0) = tap { Native.buffer_set(self, bytes, offset) }

    # @param size [Integer, nil] by default, all that follows +offset+
    # @return [String] the bytes, as though no weight in the buffer were packed for a kernel
    def get(size: nil, offset: 0) = Native.buffer_get(self, offset, size)

    alias eql? ==

    def hash = [Buffer, type, size].hash

    def inspect = "#<#{self.class} #{type} #{size} bytes>"
  end
end
