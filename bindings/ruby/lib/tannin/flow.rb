# frozen_string_literal: true

module Tannin
  # Where the gradient of a traced value would flow to.
  class Flow
    # @return [Lineage] the parameters that it would reach
    attr_reader :reached
    # @return [Lineage] those behind captured tensors, at which it would stop
    attr_reader :cut_off
    # @return [Integer] a bit for each argument at which it would stop
    attr_reader :arguments

    def self.of(tensor)
      lineage = tensor.__send__(:lineage)
      return NONE if lineage.empty?

      tensor.is_a?(Parameter) ? new(reached: lineage) : new(cut_off: lineage)
    end

    def initialize(reached: Lineage::NONE, cut_off: Lineage::NONE, arguments: 0)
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
      data.each_index do |at|
        lineage |= data[at].__send__(:lineage) if @arguments[at] == 1 && data[at].is_a?(Tensor)
      end
      lineage
    end
  end
  private_constant :Flow
end
