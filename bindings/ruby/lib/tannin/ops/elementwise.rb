# frozen_string_literal: true

module Tannin
  module Ops
    # Ops on each value. They broadcast as NumPy does, and take a number on either side. Int32 with
    # int32 gives int32, and an overflow makes the compute fail; int32 with a float gives float32.
    # Comparisons give int32: 1 where they hold, and 0 elsewhere.
    module Elementwise
      def +(other) = binary(:add, other)
      alias add +

      def -(other) = binary(:sub, other)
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

      # Compares values, which +==+ does not.
      def eq(other) = compare(:equal, other)

      # Compares values, which +!=+ does not.
      def ne(other) = compare(:not_equal, other)

      def <(other) = compare(:less, other)
      alias lt <

      def <=(other) = compare(:less_equal, other)
      alias le <=

      def >(other) = compare(:greater, other)
      alias gt >

      def >=(other) = compare(:greater_equal, other)
      alias ge >=

      # These values where +condition+ is not 0, and +other+ elsewhere; see also {Tannin.where}.
      def where(condition, other) = apply(:select, condition, self, operand(other))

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

      def compare(op, other) = binary(op, other).__send__(:as_mask)

      # No type tells a comparison's result from a list of places, so the object remembers.
      def as_mask = tap { @mask = true }

      def mask? = instance_variable_defined?(:@mask)

      def mask_like(*sources) = !mask? && sources.all? { _1.__send__(:mask?) } ? as_mask : self

      # With this as the condition.
      def choose(*choices)
        beside = choices.grep(Ops).first&.dtype || (choices.all?(Integer) ? :int32 : :float32)
        apply(:select, self, *choices.map { operand(_1, beside:) })
      end
    end
  end
end
