# frozen_string_literal: true

# PyTorch's calls that steer its tape. Tannin keeps none, so each raises an error with what to
# write instead.
module Tannin
  # The errors, and the methods that raise them.
  module Tape
    STEP = <<~RUBY.chomp.gsub(/^/, "  ")
      step = Tannin.compile do |x, labels|
        loss = model.call(x).cross_entropy(labels)
        optimizer.minimize(loss)
        loss
      end
      step.call(x, labels)
    RUBY

    # For whatever has the ops.
    module Backward
      # @raise [TraceError] always: use {Optim::Optimizer#minimize} or {Tannin.grad}
      def backward(*, **)
        raise TraceError, "Tannin has no backward. In a block of Tannin.compile, " \
                          "Tannin.grad(loss, parameters) gives the gradients, and " \
                          "optimizer.minimize(loss) does all of zero_grad, backward and " \
                          "step:\n#{STEP}"
      end
    end

    # For modules and optimizers.
    module ZeroGrad
      # @raise [TraceError] always: no gradient is left over from the step before
      def zero_grad(*, **)
        raise TraceError, "Tannin has no zero_grad; leave it out. optimizer.minimize(loss) " \
                          "starts from zero, and optimizer.step clears what accumulate has " \
                          "summed. A training step is:\n#{STEP}"
      end
    end

    [Tensor, Traced, Session::Node].each { _1.include(Backward) }
    [NN::Module, Optim::Optimizer].each { _1.include(ZeroGrad) }
  end
  private_constant :Tape

  # @raise [TraceError] always: a gradient is computed only where one is asked for
  def self.no_grad(*)
    raise TraceError, "Tannin has no no_grad; run the block's code as it is, since nothing is " \
                      "kept for a gradient unless minimize, accumulate or Tannin.grad asks for " \
                      "one. x.detach stops a gradient, model.requires_grad!(false) freezes " \
                      "weights, and model.eval turns dropout off"
  end
end
