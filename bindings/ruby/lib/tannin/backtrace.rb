# frozen_string_literal: true

# Where errors say that they arose.
module Tannin
  # Starts an error's backtrace at the line that called the gem.
  module Backtrace
    INSIDE = ["#{__dir__}/", "#{__dir__}.rb", "<internal:"].freeze

    def self.internal?(frame) = frame.to_s.start_with?(*INSIDE)

    def backtrace = from_caller(super)

    def backtrace_locations = from_caller(super)

    private

    # A report of a fault in Tannin needs every frame.
    def from_caller(frames)
      is_a?(InternalError) ? frames : frames&.drop_while { Backtrace.internal?(_1) }
    end
  end
  private_constant :Backtrace

  Error.include(Backtrace)
end
