# frozen_string_literal: true

module Tannin
  # An unchanging set of Integers, whose size goes by their spread and not by how large they are.
  class BitSet
    def self.of(number) = new(number, 1)

    def initialize(first, bits)
      @first = first
      @bits = bits
      @empty = bits.zero?
      freeze
    end

    EMPTY = new(0, 0)

    def empty? = @empty

    def |(other)
      return self if other.empty? || equal?(other)

      empty? ? other : combine(other, &:|)
    end

    def -(other) = empty? || other.empty? ? self : combine(other) { |own, others| own & ~others }

    def intersect?(other) = !(empty? || other.empty? || combine(other, &:&).empty?)

    # @return [Array<Integer>] from least to greatest
    def to_a
      numbers = []
      rest = bits
      until rest.zero?
        highest = rest.bit_length - 1
        numbers.unshift(first + highest)
        rest ^= 1 << highest
      end
      numbers
    end

    protected

    # The number that the lowest bit stands for, and the bits.
    attr_reader :first, :bits

    private

    def combine(other)
      least = [first, other.first].min
      BitSet.new(least, yield(bits << (first - least), other.bits << (other.first - least)))
    end
  end
  private_constant :BitSet
end
