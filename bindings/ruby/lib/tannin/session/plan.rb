# frozen_string_literal: true

module Tannin
  class Session
    # Roots to compute together, from {Session#plan}.
    class Plan
      # @api private
      def initialize(native, id)
        @native = native
        @id = id
      end

      # Computes the roots, as {Session#compute} does its own.
      # @return [self]
      def run = tap { @native.run(@id) }

      # Ends the plan. Its results can still be downloaded, and a second call does nothing.
      # @return [nil]
      def free
        @native.free_plan(@id)
      rescue HandleError, StateError
        nil
      end

      def inspect = "#<#{self.class}>"
    end
  end
end
