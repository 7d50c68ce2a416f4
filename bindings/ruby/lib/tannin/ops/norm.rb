# frozen_string_literal: true

module Tannin
  module Ops
    # Ops that normalise rows or channels.
    module Norm
      # The softmax of +x * scale + bias+ along +dim+, by default the last axis. A row that is all
      # hidden gives zeros.
      # @param mask bool or int32, which broadcasts to the scores and hides those where it is false
      #   or 0
      # @param bias floats that broadcast to the scores
      def softmax(axis = nil, dim: nil, scale: 1, mask: nil, bias: nil)
        apply(:softmax_with, self, Ops.dim(axis, dim, -1), scale, hiding(mask), bias, false)
      end

      # The logarithm of {softmax}, without its underflow.
      def log_softmax(axis = nil, dim: nil, scale: 1, mask: nil, bias: nil)
        apply(:softmax_with, self, Ops.dim(axis, dim, -1), scale, hiding(mask), bias, true)
      end

      # +(x - mean) / sqrt(variance + eps) * weight + bias+, along the last axis.
      def layer_norm(weight: nil, bias: nil, eps: 1e-5)
        apply(:layer_norm, self, weight, bias, eps)
      end

      # +x / sqrt(mean(x**2) + eps) * weight+, along the last axis.
      def rms_norm(weight: nil, eps: 1e-5) = apply(:rms_norm, self, weight, eps)

      # Normalises each channel of +[batch, channels, ..]+, and then applies +weight+ and +bias+.
      # @param running_mean [Parameter, nil] with +running_var+, what is used outside training
      # @param training [Boolean] whether to use the batch's own mean and variance. It then also
      #   writes to any running ones, moving them by +momentum+ of the way.
      def batch_norm(running_mean, running_var, weight: nil, bias: nil, training: false,
                     momentum: 0.1, eps: 1e-5)
        apply(:batch_norm, self, running_mean, running_var, weight, bias, training, momentum, eps)
      end

      # Normalises each of +num_groups+ runs of channels in each item of +[batch, channels, ..]+,
      # and then applies each channel's +weight+ and +bias+.
      def group_norm(num_groups, weight: nil, bias: nil, eps: 1e-5)
        apply(:group_norm, self, weight, bias, num_groups, eps)
      end

      private

      # Numbers in Arrays become floats, so a mask of 1s and 0s would be added and hide nothing.
      def hiding(mask)
        return mask unless mask.is_a?(Ops) && !(mask.dtype in :bool | :int32)

        raise DTypeError, "the mask is #{mask.dtype}; to hide scores, make it with dtype: :bool " \
                          "or by a comparison, and to add it to them, give it as bias:"
      end
    end
  end
end
