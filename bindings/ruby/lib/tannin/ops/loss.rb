# frozen_string_literal: true

module Tannin
  module Ops
    # Losses, with PyTorch's arithmetic. +reduction+ is +:mean+, +:sum+, or +:none+ for the loss of
    # each item.
    module Loss
      # The cross-entropy of these logits, +[.., classes]+, without storing their softmax.
      # @param targets int32 classes +[..]+, or float probabilities +[.., classes]+
      # @param ignore_index [Integer] the class that marks a row to leave out, of the mean too
      def cross_entropy(targets, ignore_index: -100, reduction: :mean)
        apply(:cross_entropy, self, targets, ignore_index, reduction)
      end
    end
  end
end
