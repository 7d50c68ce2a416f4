# frozen_string_literal: true

module Tannin
  # Where the gradient of a traced value would flow to.
  class Flow
    # @return [BitSet] the parameters that it would reach
    attr_reader :reached
    # @return [BitSet] those behind captured tensors, at which it would stop
    attr_reader :cut_off
    # @return [BitSet] the positions of the arguments at which it would stop
    attr_reader :arguments

    def self.of(tensor)
      lineage = tensor.__send__(:lineage)
      return NONE if lineage.empty?

      tensor.is_a?(Parameter) ? new(reached: lineage) : new(cut_off: lineage)
    end

    def self.of_argument(position) = new(arguments: BitSet.of(position))

    def initialize(reached: Lineage::NONE, cut_off: Lineage::NONE, arguments: BitSet::EMPTY)
      @reached = reached
      @cut_off = cut_off
      @arguments = arguments
    end

    NONE = new.freeze

    def |(other)
      return self if other.equal?(NONE) || equal?(other)
      return other if equal?(NONE)

      Flow.new(reached: reached | other.reached, cut_off: cut_off | other.cut_off,
               arguments: arguments | other.arguments)
    end

    # The parameters behind those of a call's arguments at which it would stop.
    # @param data [Array<Tensor, Float>]
    def passed(data)
      lineage = Lineage::NONE
      return lineage if @arguments.empty?

      (@positions ||= @arguments.to_a).each do |at|
        lineage |= data[at].__send__(:lineage) if data[at].is_a?(Tensor)
      end
      lineage
    end
  end
  private_constant :Flow
end
