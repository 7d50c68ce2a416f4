# frozen_string_literal: true

module Tannin
  class Trace < Recording
    # The parameters that a trace trains, and the ways in which one could miss its gradient.
    class Descent
      # @return [BitSet]
      attr_reader :trained

      # Checks that no gradient for any of +wanted+ stops at a captured tensor.
      def self.check_reach(flow, wanted)
        return unless flow.cut_off.intersect?(Lineage.of(wanted.grep(Parameter)))

        raise TraceError, "the loss uses a tensor that was computed from a parameter outside the " \
                          "block, or in another thread, and so passes no gradient to it; compute " \
                          "it in the block, or detach it outside to keep it as a constant"
      end

      def initialize(data)
        @data = data
        @trained = Lineage::NONE
        # The flow of each loss, with the parameters that it trains and does not reach.
        @skipped = []
      end

      # Notes that an optimizer of +parameters+ descends a loss with this +flow+.
      def add(flow, parameters, captured)
        parameters = parameters.grep(Parameter).select(&:requires_grad?)
        Descent.check_reach(flow, parameters)
        own = Lineage.of(parameters)
        @trained |= own
        unless (skipped = own - flow.reached).empty?
          check_replaced(flow.reached - own, skipped, captured)
          @skipped << [flow, skipped]
        end
        check(@data)
      end

      def finish = @data = nil

      # Checks the arguments of a call.
      def check(data)
        return if @trained.empty?

        passed = data.any? { (_1 in Parameter) && _1.__send__(:lineage).intersect?(@trained) }
        return unless passed || @skipped.any? { |flow, lost| flow.passed(data).intersect?(lost) }

        raise TraceError, "a parameter that the block trains, or a tensor computed from one, was " \
                          "passed as an argument, which is only data and passes no gradient to " \
                          "the parameter; let the block capture it, or pass a detach"
      end

      private

      def check_replaced(untrained, skipped, captured)
        orphan = captured.grep(Parameter).any? do |parameter|
          identity = parameter.__send__(:identity)
          identity.replaced.intersect?(skipped) && identity.lineage.intersect?(untrained) &&
            parameter.requires_grad?
        end
        return unless orphan

        raise TraceError, "a parameter was replaced after its optimizer was made, so the new one " \
                          "would never be trained; make the optimizer again, or freeze the new one"
      end
    end
  end
end
