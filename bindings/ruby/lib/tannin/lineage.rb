# frozen_string_literal: true

require_relative "bit_set"

module Tannin
  # A lineage is the set of parameters that a value was computed from. A tensor keeps no record of
  # its ops, so this is how a trace knows that a gradient would stop short at one. It is a {BitSet}
  # of serial numbers, and so keeps no parameter alive.
  module Lineage
    NONE = BitSet::EMPTY

    @serials = 0

    # That of a new parameter.
    def self.start = BitSet.of(@serials += 1)

    def self.of(tensors) = tensors.reduce(NONE) { |all, tensor| all | tensor.__send__(:lineage) }
  end
  private_constant :Lineage
end
