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
    end
  end
end
