# frozen_string_literal: true

module Tannin
  module Ops
    # Ops that give bool. They broadcast as NumPy does. Outside {Tannin.compile}, a result with no
    # axes is Ruby's own +true+ or +false+, so +if loss < 0.1+ means what it says.
    module Logic
      # Compares values, which +==+ does not.
      def eq(other) = binary(:equal, other)

      # Compares values, which +!=+ does not.
      def ne(other) = binary(:not_equal, other)

      def <(other) = binary(:less, other)
      alias lt <

      def <=(other) = binary(:less_equal, other)
      alias le <=

      def >(other) = binary(:greater, other)
      alias gt >

      def >=(other) = binary(:greater_equal, other)
      alias ge >=

      # This and the next three take only bool.
      def &(other) = binary(:logical_and, other)
      alias logical_and &

      def |(other) = binary(:logical_or, other)
      alias logical_or |

      def ^(other) = binary(:logical_xor, other)
      alias logical_xor ^

      def ~ = apply(:logical_not, self)
      alias logical_not ~
    end

    # Ruby's own operators would take any mask for true, so that <tt>(loss < 1) & mask</tt> lost the
    # mask. For every other operand they are as they were.
    module BooleanOnTheLeft
      def &(other) = (other in Ops) ? other & self : super

      def |(other) = (other in Ops) ? other | self : super

      def ^(other) = (other in Ops) ? other ^ self : super

      [TrueClass, FalseClass].each { _1.prepend(self) }
    end
  end
end
