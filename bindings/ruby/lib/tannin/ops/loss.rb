# frozen_string_literal: true

module Tannin
  module Ops
    # Losses, with PyTorch's arithmetic. +reduction+ is +:mean+, +:sum+, or +:none+ for the loss of
    # each item.
    module Loss
      # The cross-entropy of these logits, +[.., classes]+, without storing their softmax.
      # @param targets int32 classes +[..]+, or float probabilities +[.., classes]+
      # @param ignore_index [Integer] the class that marks a row to leave out, of the mean too
      # @param weight a factor for each class, by which a mean over int32 classes goes too
      # @param label_smoothing [Numeric] the share of each target that is spread over all classes
      def cross_entropy(targets, weight: nil, ignore_index: -100, reduction: :mean,
                        label_smoothing: 0)
        if weight.nil? && (label_smoothing in 0)
          return apply(:cross_entropy, self, targets, ignore_index, reduction)
        end

        apply(:cross_entropy_with, self, targets, weight, reduction, ignore_index, label_smoothing)
      end

      # +huber_loss+ over +beta+: quadratic below +beta+, and with a slope of 1 beyond it.
      def smooth_l1_loss(target, reduction: :mean, beta: 1)
        return l1_loss(target, reduction:) if Setting.number("beta", beta, 0..).zero?

        huber_loss(target, reduction:, delta: beta) / beta
      end

      # The cross-entropy of these probabilities against others of the same shape. As in PyTorch,
      # a logarithm stops at -100 and the gradient at 1e12, so both are finite at 0 and at 1. A
      # value outside that range gives NaN. +binary_cross_entropy_with_logits+ is more exact.
      def binary_cross_entropy(target, reduction: :mean)
        reduction = Setting.choice("reduction", reduction, %i[mean sum none])
        unless Ops.receiver("target", target).shape == shape
          raise ShapeError, "the target has shape #{target.shape}; give it as #{shape}"
        end

        each = bounded_cross_entropy(target)
        reduction == :none ? each : each.public_send(reduction)
      end

      private

      # Where the gradient is at its bound, it comes from a term whose value is 0.
      def bounded_cross_entropy(target)
        fixed = detach
        inside = (fixed * (1 - fixed)) > 1e-12
        slope = Tannin.where(inside, 0, (self - target).detach * 1e12)
        Tannin.where(inside, self, fixed).then { log_loss(_1, target) } + ((self - fixed) * slope)
      end

      # An eager call records only the ops of its receiver, so +target+ comes second in each.
      def log_loss(p, target)
        if_true, if_false = [p.log, (-p).log1p].map { _1.maximum(-100) }
        (if_false * (p.ones_like - target)).neg - (if_true * target)
      end
    end
  end
end
