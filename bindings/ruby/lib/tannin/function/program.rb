# frozen_string_literal: true

module Tannin
  class Function
    # One trace of a function's block, and the nest that its results go back into.
    class Program
      RESULT = Object.new.freeze

      attr_reader :trace
      attr_accessor :key

      def initialize(body, device, arguments, keywords, data)
        @trace = Trace.new(device, data)
        outputs = []
        @trace.record do
          returned = body.call(arguments, keywords) { |leaf, name| input(leaf, name) }
          @results = Nest.map(returned) { result(_1, outputs) }
          @trace.finish(outputs)
        end
      end

      # What the block returned, with +tensors+ for its results.
      def nest(tensors)
        return tensors.first if RESULT.equal?(@results)

        Nest.map(@results) { RESULT.equal?(_1) ? tensors.shift : _1 }
      end

      # About what it takes, with those captured tensors that the block picks.
      def bytes(&)
        (@key_bytes ||= Nest.bytes_of(key)) + @trace.bytes + @trace.captured.select(&).sum(&:nbytes)
      end

      # Whether another thread had its session when the process forked.
      def lost?
        @trace.session.device
        false
      rescue StateError
        true
      end

      private

      def input(leaf, name)
        case leaf
        when Tensor then @trace.input(leaf.shape, leaf.dtype, name)
        when Float then @trace.input([], :float32, name)
        else leaf
        end
      end

      def result(leaf, outputs)
        case leaf
        when Tensor, Traced then RESULT.tap { outputs << leaf }
        when Float then leaf
        else Nest.constant(leaf)
        end
      end
    end
    private_constant :Program
  end
end
