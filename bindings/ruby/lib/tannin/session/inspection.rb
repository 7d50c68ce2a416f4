# frozen_string_literal: true

module Tannin
  class Session
    # Seeing inside a {Plan}, or the default plan of a {Session}. None of it touches the plan cache.
    module Inspection
      # @return [Summary] the steps, fusions, pins and memory, and whatever falls back to the CPU
      def summary = Summary.new(**@native.summary(plan_id))

      # @return [String] a drawing in Graphviz's DOT language, which marks pins and fused groups
      def to_dot = @native.to_dot(plan_id)

      # Runs the plan, and times each step. Its writes go to copies, so every input and weight stays
      # as it is, and so do optimizers and generators. What it computes can be downloaded. Profile
      # twice, or the times may include the first touch of memory.
      # @return [Profile]
      def profile = Profile.new(**@native.profile(plan_id, [], []))

      # Runs a copy of the plan a node at a time, up to the first NaN or infinity. The minus
      # infinity of a mask does not count.
      # @return [NonFinite, nil]
      def find_non_finite
        @native.find_non_finite(plan_id, [], [])&.then { about_node(NonFinite, **_1) }
      end

      # Runs copies of the plan here and on +device+, a node at a time, until they differ.
      # @param tolerance [Numeric, nil] the {Comparison#error} to allow; by default 1e-8, which is
      #   about 1 part in 10,000
      # @return [Comparison, nil] the first node that differs
      def compare(device: :ref, tolerance: nil)
        @native.first_difference(plan_id, device, tolerance)&.then { about_node(Comparison, **_1) }
      end

      # As {compare}, but it goes on to the end, and keeps both values of every node.
      # @return [Array<Comparison>]
      def comparisons(device: :ref)
        @native.comparisons(plan_id, device).map { about_node(Comparison, **_1) }
      end

      private

      def about_node(report, node:, **fields) = report.new(node: Node.new(@native, node), **fields)
    end
    private_constant :Inspection
  end
end
