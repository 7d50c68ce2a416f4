# frozen_string_literal: true

module Tannin
  # Checks of arguments. Each gives the value back, or raises an error that names the argument.
  module Setting
    class << self
      # +value+, which must match +pattern+. The error says that it must be +wanted+.
      def check(name, value, pattern, wanted)
        return value if value in ^pattern

        shown = (value in String | Symbol) ? value.inspect : Native.describe(value)
        raise InvalidArgumentError, "#{name} must be #{wanted}, not #{shown}"
      end

      # In Ruby 0 is true, which is seldom what its writer means.
      def boolean(name, value) = check(name, value, -> { _1 in true | false }, "true or false")

      def integer(name, value, least = nil)
        fits = -> { _1.is_a?(Integer) && (least.nil? || _1 >= least) }
        check(name, value, fits, "an Integer#{" of at least #{least}" if least}")
      end

      def number(name, value, range = nil)
        fits = -> { _1.is_a?(Numeric) && _1.real? && _1.finite? && (!range || range.cover?(_1)) }
        bounds = " from #{range.begin} #{range.end ? "to #{range.end}" : "up"}" if range
        check(name, value, fits, "a finite number#{bounds}")
      end

      # One of the Symbols in +choices+, which may be given as a String.
      def choice(name, value, choices)
        fits = -> { (_1 in String | Symbol) && choices.include?(_1.to_sym) }
        check(name, value, fits, "one of #{choices.map(&:inspect).join(", ")}").to_sym
      end
    end
  end
  private_constant :Setting
end
