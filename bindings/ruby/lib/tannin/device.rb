# frozen_string_literal: true

module Tannin
  # A back end that can be opened, from {Tannin.devices}. It can stand wherever its name can.
  class Device
    # @return [Symbol] one of {Tannin.backends}
    attr_reader :name
    # @return [String] a line for people to read
    attr_reader :description
    # @return [Symbol] the {Buffer#type} that it computes in
    attr_reader :buffer_type
    # @return [Integer] how much of that memory was free when the list was made
    attr_reader :free_bytes
    # @return [Integer] how much there is
    attr_reader :total_bytes

    # @api private
    def initialize(name, description, buffer_type, free_bytes, total_bytes)
      @name = name.downcase.to_sym
      @description = description
      @buffer_type = buffer_type.to_sym
      @free_bytes = free_bytes
      @total_bytes = total_bytes
    end

    def to_s = name.to_s

    def inspect = "#<#{self.class} #{name}: #{description}>"
  end
end
