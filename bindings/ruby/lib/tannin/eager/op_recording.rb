# frozen_string_literal: true

module Tannin
  # The recording of one method that only reads its tensors. They become the operands of an op
  # which the extension keeps for later calls.
  class OpRecording < Recording
    def initialize
      super(:cpu)
      @operands = []
    end

    # @param output [Traced, Array<Traced>]
    # @param call [Array] the method's name, its receiver and its arguments
    # @return [Tensor, Boolean, Array] the value of +output+
    def evaluate(output, call, workspace)
      outputs = output.is_a?(Array) ? output : [output]
      parents = outputs.map { parents_of(_1) }
      result = session.evaluate(unwrap(output), @captured.keys.zip(@operands), parents, call,
                                workspace)
      results = result.is_a?(Array) ? result : [result]
      results.zip(parents) { |own, tensors| own.__send__(:inherit, tensors) if own in Tensor }
      result
    end

    private

    def parents_of(output)
      @captured.keys.values_at(*output.flow.arguments.to_a)
    end

    def capture(tensor)
      @operands << session.operand(tensor)
      name = tensor.is_a?(Parameter) ? "parameter" : "tensor"
      traced(@operands.last.node, name, Flow.of_argument(@operands.size - 1))
    end
  end
  private_constant :OpRecording
end
