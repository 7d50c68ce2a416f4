# frozen_string_literal: true

module Tannin
  module Ops
    # Ops that normalise rows.
    module Norm
      # The softmax of +x * scale + mask+ along +dim+, by default the last axis. A row that is all
      # hidden gives zeros.
      # @param mask broadcasts to the scores, with rows as long as theirs. A float mask is added; an
      #   int32 one hides the places where it is 0. It needs +dim: -1+, as does +scale+.
      def softmax(axis = nil, dim: nil, scale: 1, mask: nil)
        normalise(:softmax, Ops.dim(axis, dim, -1), scale, mask)
      end

      # The logarithm of {softmax}, without its underflow.
      def log_softmax(axis = nil, dim: nil, scale: 1, mask: nil)
        normalise(:log_softmax, Ops.dim(axis, dim, -1), scale, mask)
      end

      # +(x - mean) / sqrt(variance + eps) * weight + bias+, along the last axis.
      def layer_norm(weight: nil, bias: nil, eps: 1e-5)
        apply(:layer_norm, self, weight, bias, eps)
      end

      # +x / sqrt(mean(x**2) + eps) * weight+, along the last axis.
      def rms_norm(weight: nil, eps: 1e-5) = apply(:rms_norm, self, weight, eps)

      private

      def normalise(op, dim, scale, mask)
        return apply(op, self, dim) if scale.is_a?(Numeric) && scale == 1 && mask.nil?
        return apply(:softmax_with, self, scale, mask, op == :log_softmax) if dim == -1

        raise InvalidArgumentError,
              "#{op}: scale and mask work along the last axis; leave dim out, or transpose first"
      end
    end
  end
end
