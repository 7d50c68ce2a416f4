# frozen_string_literal: true

module Tannin
  module NN
    # What the activation modules share. Each has a private +activate(x)+.
    class Activation < Module
      def initialize(**others)
        super()
        Setup.refuse(self, others, inplace: false)
      end

      def forward(x) = activate(Ops.receiver("x", x))
    end
    private_constant :Activation

    # +max(x, 0)+.
    class ReLU < Activation
      private

      def activate(x) = x.relu
    end

    # +min(max(x, 0), 6)+.
    class ReLU6 < Activation
      private

      def activate(x) = x.clamp(0, 6)
    end

    # +x+ above 0, and +negative_slope * x+ elsewhere.
    class LeakyReLU < Activation
      def initialize(negative_slope: 0.01, **others)
        super(**others)
        @negative_slope = Setting.number("negative_slope", negative_slope)
      end

      private

      def activate(x) = x.leaky_relu(@negative_slope)
    end

    # A {LeakyReLU} that learns its slope.
    class PReLU < Activation
      # @!attribute weight
      #   @return [Parameter] +[num_parameters]+
      Slots.declare(self, :weight)

      # @param num_parameters [Integer] 1, or the count of channels, which are on axis 1
      # @param init [Numeric] the first slope
      def initialize(num_parameters: 1, init: 0.25, **others)
        super(**others)
        Setup.sizes(num_parameters:)
        @weight = Setup.full(num_parameters, Setting.number("init", init))
      end

      private

      def activate(x) = Tannin.where(x > 0, x, x * slopes(x.shape))

      def slopes(shape)
        count = weight.numel
        return weight.reshape([]) if count == 1
        return weight.reshape([count, *[1] * (shape.size - 2)]) if shape[1] == count

        raise ShapeError, "#{count} slopes do not fit shape #{shape}; put the channels on axis 1"
      end
    end

    # +x+ above 0, and +alpha * (exp(x) - 1)+ elsewhere.
    class ELU < Activation
      def initialize(alpha: 1.0, **others)
        super(**others)
        @alpha = Setting.number("alpha", alpha)
      end

      private

      def activate(x) = x.elu(@alpha)
    end

    # GELU. As in PyTorch it is exact by default, which is the +gelu_erf+ op.
    class GELU < Activation
      # @param approximate [Symbol, String] +:none+, or +:tanh+ for the +gelu+ op
      def initialize(approximate: :none, **others)
        super(**others)
        @approximate = Setting.choice("approximate", approximate, %i[none tanh])
      end

      private

      def activate(x) = @approximate == :tanh ? x.gelu : x.gelu_erf
    end

    # +x * sigmoid(x)+.
    class SiLU < Activation
      private

      def activate(x) = x.silu
    end

    # +x * tanh(softplus(x))+.
    class Mish < Activation
      private

      def activate(x) = x * x.softplus.tanh
    end

    # +1 / (1 + exp(-x))+.
    class Sigmoid < Activation
      private

      def activate(x) = x.sigmoid
    end

    # The logarithm of {Sigmoid}, without its underflow.
    class LogSigmoid < Activation
      private

      def activate(x) = -(-x).softplus
    end

    # The hyperbolic tangent.
    class Tanh < Activation
      private

      def activate(x) = x.tanh
    end

    # +x+, kept from +min_val+ to +max_val+.
    class Hardtanh < Activation
      def initialize(min_val: -1.0, max_val: 1.0, **others)
        super(**others)
        @min_val = Setting.number("min_val", min_val)
        @max_val = Setting.number("max_val", max_val, min_val..)
      end

      private

      def activate(x) = x.clamp(@min_val, @max_val)
    end

    # +relu6(x + 3) / 6+.
    class Hardsigmoid < Activation
      private

      def activate(x) = (x.clamp(-3, 3) + 3) / 6
    end

    # +x * relu6(x + 3) / 6+.
    class Hardswish < Activation
      private

      def activate(x) = x * (x.clamp(-3, 3) + 3) / 6
    end

    # +log(1 + exp(beta * x)) / beta+, or +x+ itself where +beta * x+ is above +threshold+.
    class Softplus < Activation
      def initialize(beta: 1.0, threshold: 20.0, **others)
        super(**others)
        @beta = Setting.number("beta", beta)
        Setting.check("beta", beta, :nonzero?.to_proc, "other than 0")
        @threshold = Setting.number("threshold", threshold)
      end

      private

      def activate(x)
        scaled = x * @beta
        Tannin.where(scaled > @threshold, x, scaled.softplus / @beta)
      end
    end

    # The first half of axis +dim+, times the sigmoid of the second.
    class GLU < Activation
      def initialize(dim: -1, **others)
        super(**others)
        @dim = Setting.integer("dim", dim)
      end

      private

      def activate(x)
        length = x.shape[@dim]
        raise ShapeError, "shape #{x.shape} has no even axis #{@dim} to halve" unless length&.even?

        x.slice(...(length / 2), dim: @dim) * x.slice((length / 2).., dim: @dim).sigmoid
      end
    end

    # What {Softmax} and {LogSoftmax} share.
    class Normalizing < Activation
      # @param dim [Integer, nil] without it, as in PyTorch, axis 0 of an input with one or three
      #   axes, and otherwise axis 1
      def initialize(dim: nil, **others)
        super(**others)
        @dim = (Setting.integer("dim", dim) unless dim.nil?)
      end

      private

      def axis(x) = @dim || ((x.shape.size in 1 | 3) ? 0 : 1)
    end
    private_constant :Normalizing

    # The +softmax+ op, along +dim+.
    class Softmax < Normalizing
      private

      def activate(x) = x.softmax(axis(x))
    end

    # The +log_softmax+ op, along +dim+.
    class LogSoftmax < Normalizing
      private

      def activate(x) = x.log_softmax(axis(x))
    end
  end
end
