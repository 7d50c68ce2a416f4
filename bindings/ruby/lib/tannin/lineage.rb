# frozen_string_literal: true

module Tannin
  # A set of parameters: those that a value was computed from. A tensor keeps no record of its ops,
  # so this is how a trace knows that a gradient would stop short at one. It is a bit set of serial
  # numbers, and so keeps no parameter alive.
  class Lineage
    @serials = 0

    # The set of one new parameter.
    def self.start = new(@serials += 1, 1)

    def self.of(tensors) = tensors.reduce(NONE) { |all, tensor| all | tensor.__send__(:lineage) }

    def initialize(first, bits)
      @first = first
      @bits = bits
      @empty = bits.zero?
      freeze
    end

    NONE = new(0, 0)

    def empty? = @empty

    def |(other)
      return self if other.empty? || equal?(other)

      empty? ? other : combine(other, &:|)
    end

    def -(other) = empty? || other.empty? ? self : combine(other) { |own, others| own & ~others }

    def intersect?(other) = !(empty? || other.empty? || combine(other, &:&).empty?)

    protected

    # The serial number that the lowest bit stands for, and the bits.
    attr_reader :first, :bits

    private

    def combine(other)
      least = [first, other.first].min
      Lineage.new(least, yield(bits << (first - least), other.bits << (other.first - least)))
    end
  end
  private_constant :Lineage
end
