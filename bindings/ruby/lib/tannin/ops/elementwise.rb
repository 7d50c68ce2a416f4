# frozen_string_literal: true

module Tannin
  module Ops
    # Ops on each value. They broadcast as NumPy does, and take a number on either side. Int32 with
    # int32 gives int32, and an overflow makes the compute fail; int32 with a float gives float32.
    # A bool counts as the int32 0 or 1, and the product, maximum or minimum of two is a bool.
    module Elementwise
      def +(other) = binary(:add, other)
      alias add +

      # A single number less a bool is float32, so that +1 - mask+ is never taken for indices.
      def -(other)
        complement = other.is_a?(Ops) && other.dtype == :bool && shape.empty?
        complement ? apply(:sub, to(:float32), other) : binary(:sub, other)
      end
      alias sub -

      # The product value by value; see also {Linalg#matmul}.
      def *(other) = binary(:mul, other)
      alias mul *

      # The quotient, in float32 even for integers.
      def /(other) = binary(:div, other)
      alias div /

      # The power, in float32 even for integers.
      def **(other) = binary(:pow, other)
      alias pow **

      # The greater of each pair, or NaN if either is.
      def maximum(other) = binary(:maximum, other)

      # The lesser of each pair, or NaN if either is.
      def minimum(other) = binary(:minimum, other)

      # These values where +condition+ is true or not 0, and +other+ elsewhere; see also
      # {Tannin.where}.
      def where(condition, other) = choose(condition, self, other)

      def -@ = apply(:neg, self)
      alias neg -@

      def abs = apply(:abs, self)

      def exp = apply(:exp, self)

      # The natural logarithm.
      def log = apply(:log, self)

      def sqrt = apply(:sqrt, self)

      def tanh = apply(:tanh, self)

      # +1 / (1 + e**-x)+.
      def sigmoid = apply(:sigmoid, self)

      # +max(x, 0)+. NaN stays NaN.
      def relu = apply(:relu, self)

      # +log(1 + e**x)+, without overflow.
      def softplus = apply(:softplus, self)

      # +x / (1 + e**-x)+.
      def silu = apply(:silu, self)

      # GELU in its tanh form.
      def gelu = apply(:gelu, self)

      # GELU in its exact form.
      def gelu_erf = apply(:gelu_erf, self)

      # Ruby calls this for a number on the left, as in +1 - x+.
      def coerce(number)
        return [operand(number), self] if number.is_a?(Numeric)

        raise DTypeError, "expected a number, not a value of class #{number.class}"
      end

      private

      def binary(op, other) = apply(op, self, operand(other))

      def choose(condition, *choices)
        whole = choices.grep(Numeric).all?(Integer)
        beside = choices.grep(Ops).first&.dtype || (whole ? :int32 : :float32)
        condition = operand(condition) if condition in true | false
        apply(:select, condition, *choices.map { operand(_1, beside:) })
      end
    end
  end
end
