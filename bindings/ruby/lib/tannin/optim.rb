# frozen_string_literal: true

require_relative "optim/weights"
require_relative "optim/param_group"
require_relative "optim/optimizer"
require_relative "optim/lr_scheduler"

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
        super(:sgd, parameters, { lr:, momentum:, weight_decay:, nesterov: }, max_norm:, no_decay:)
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
        super(:adamw, parameters, { lr:, betas:, eps:, weight_decay: }, max_norm:, no_decay:)
      end
    end

    # Adam. It differs from {AdamW} only in its weight decay.
    class Adam < Optimizer
      public_class_method :new

      # @param weight_decay [Numeric] this multiple of each weight is added to its gradient
      def initialize(parameters, lr: 1e-3, betas: [0.9, 0.999], eps: 1e-8, weight_decay: 0,
                     max_norm: nil, no_decay: [])
        super(:adam, parameters, { lr:, betas:, eps:, weight_decay: }, max_norm:, no_decay:)
      end
    end

    # Descent by the gradient over its running root mean square.
    class RMSprop < Optimizer
      public_class_method :new

      # The other arguments are as for {SGD}.
      # @param alpha [Numeric] how much of the mean of the gradient's square each step keeps
      # @param centered [Boolean] divides by the gradient's standard deviation instead
      def initialize(parameters, lr: 1e-2, alpha: 0.99, eps: 1e-8, weight_decay: 0, momentum: 0,
                     centered: false, max_norm: nil, no_decay: [])
        settings = { lr:, alpha:, eps:, weight_decay:, momentum:, centered: }
        super(:rmsprop, parameters, settings, max_norm:, no_decay:)
      end
    end
  end
end
