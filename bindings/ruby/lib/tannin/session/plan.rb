# frozen_string_literal: true

module Tannin
  class Session
    # Roots to compute together, from {Session#plan}.
    class Plan
      include Inspection

      # @api private
      def initialize(native, plan_id)
        @native = native
        @plan_id = plan_id
      end

      # Computes the roots, as {Session#compute} does its own.
      # @return [self]
      def run = tap { @native.run(plan_id) }

      # Ends the plan. Its results can still be downloaded, and a second call does nothing.
      # @return [nil]
      def free
        @native.free_plan(plan_id)
      rescue HandleError, StateError
        nil
      end

      def inspect = "#<#{self.class}>"

      private

      attr_reader :plan_id
    end
  end
end
