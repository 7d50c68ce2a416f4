# frozen_string_literal: true

require_relative "table"

module Tannin
  module Ops
    # Ops on each value. They broadcast as NumPy does, and take a number on either side. Int32 with
    # int32 gives int32, and an overflow makes the compute fail; int32 with a float gives float32.
    # A bool counts as the int32 0 or 1, and the product, maximum or minimum of two is a bool.
    module Elementwise
      include Table

      # A single number less a bool is float32, so that +1 - mask+ is never taken for indices.
      def sub(other)
        complement = other.is_a?(Ops) && other.dtype == :bool && shape.empty?
        complement ? apply(:sub, to(:float32), other) : super
      end

      def +(other) = add(other)

      def -(other) = sub(other)

      # The product value by value; see also +matmul+.
      def *(other) = mul(other)

      def /(other) = div(other)

      def **(other) = pow(other)

      # As for Ruby's numbers, the result has the sign of +other+.
      def %(other) = remainder(other)

      def -@ = neg

      # These values where +condition+ is true or not 0, and +other+ elsewhere; see also
      # {Tannin.where}.
      def where(condition, other) = choose(condition, self, other)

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
