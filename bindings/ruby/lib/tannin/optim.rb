# frozen_string_literal: true

require_relative "optim/weights"
require_relative "optim/optimizer"
require_relative "optim/schedule"

module Tannin
  # Optimizers, with PyTorch's arithmetic and defaults.
  module Optim
    # Stochastic gradient descent.
    class SGD < Optimizer
      public_class_method :new

      # The other arguments are those of every {Optimizer}.
      # @param weight_decay [Numeric] this multiple of each weight is added to its gradient
      # @param nesterov [Boolean] asks for Nesterov's form of +momentum+
      def initialize(parameters, lr: 1e-3, momentum: 0, weight_decay: 0, nesterov: false,
                     max_norm: nil, no_decay: [])
        rule = Native::Rule.sgd(momentum, weight_decay, nesterov)
        super(rule, parameters, lr:, max_norm:, no_decay:)
      end
    end

    # Adam with decoupled weight decay.
    class AdamW < Optimizer
      public_class_method :new

      # The other arguments are those of every {Optimizer}.
      # @param betas [Array(Numeric, Numeric)] how much of the means of the gradient and of its
      #   square each step keeps
      # @param weight_decay [Numeric] each step shrinks a weight by this share, times +lr+
      def initialize(parameters, lr: 1e-3, betas: [0.9, 0.999], eps: 1e-8, weight_decay: 1e-2,
                     max_norm: nil, no_decay: [])
        rule = Native::Rule.adamw(betas, eps, weight_decay)
        super(rule, parameters, lr:, max_norm:, no_decay:)
      end
    end
  end
end
