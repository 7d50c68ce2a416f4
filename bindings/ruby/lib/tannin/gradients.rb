# frozen_string_literal: true

# Gradients. Where several tensors are taken, they are an Array, a Hash, or one alone.
module Tannin
  class << self
    # The gradient of +loss+ with respect to each of +wanted+, as further ops of a {compile} block
    # or of a {Session}. It is an error if the loss does not depend on one of them.
    #
    # @example
    #   slope = Tannin.compile { |x| Tannin.grad((x * x).sum, x) }
    #   slope.call(Tannin.tensor([1, 2])).to_a # => [2.0, 4.0]
    # @param loss [Traced, Session::Node] a single value, unless there is a +grad_output+
    # @param wanted [Array, Hash, Tensor, Traced, Session::Node] parameters, arguments, or values
    #   on the way to the loss
    # @param grad_output [Tensor, Traced, Session::Node, nil] the gradient of +loss+ itself
    # @param stored [Boolean] in a session, makes the gradients a plan of their own, which reads
    #   what the plan of +loss+ has stored and computes nothing twice
    # @return [Array, Hash, Traced, Session::Node] float32, in the form of +wanted+
    def grad(loss, wanted, grad_output: nil, stored: false)
      loss = Gradients.recorded(loss, "Tannin.grad")
      if stored && !loss.is_a?(Session::Node)
        raise InvalidArgumentError, "a compiled block is one plan; stored is for a Tannin::Session"
      end

      Gradients.map(wanted, "wanted") do |list|
        loss.__send__(:apply, :grad, loss, list, grad_output, stored)
      end
    end

    # @return [Tensor, Traced, Session::Node] the root of the sum of the squares of all the values
    def global_norm(tensors)
      tensors = Gradients.list(tensors, "tensors")
      tensors.first.__send__(:apply, :global_norm, tensors)
    end

    # An optimizer's +max_norm:+ does this without a pass of its own.
    # @return [Array, Hash, Tensor, Traced, Session::Node] new +gradients+, all scaled down alike if
    #   their {global_norm} is above +max_norm+
    def clip_grad_norm(gradients, max_norm)
      Gradients.map(gradients, "gradients") do |list|
        list.first.__send__(:apply, :clip_grad_norm, list, max_norm)
      end
    end
  end

  # The arguments of differentiation.
  module Gradients
    class << self
      def items(group) = group.is_a?(Hash) ? group.values : Array.try_convert(group) || [group]

      def list(group, name)
        list = items(group)
        raise InvalidArgumentError, "#{name} is empty; give at least one tensor" if list.empty?
        return list if list.all?(Ops)

        raise InvalidArgumentError, "#{name} must be an Array or a Hash of tensors, but it has " \
                                    "#{Native.describe(list.grep_v(Ops).first)}"
      end

      # What the block makes of the {list}, in the form of +group+.
      def map(group, name)
        results = yield list(group, name)
        return group.keys.zip(results).to_h if group.is_a?(Hash)

        group.is_a?(Ops) ? results.first : results
      end

      # The loss, if the ops that made it are known.
      def recorded(loss, action)
        return loss if loss in Traced | Session::Node

        unless loss.is_a?(Tensor)
          raise InvalidArgumentError, "the loss must be a tensor, not #{Native.describe(loss)}"
        end

        raise TraceError, "#{action} needs the ops that made the loss, and a plain Tensor keeps " \
                          "no record of them; compute the loss and call #{action} inside one " \
                          "block of Tannin.compile"
      end
    end
  end
  private_constant :Gradients
end
