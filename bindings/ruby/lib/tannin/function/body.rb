# frozen_string_literal: true

module Tannin
  class Function
    # A function's block. It is strict about its arguments, as a method is: a plain block would
    # take +nil+ for one that is missing, and fail somewhere else.
    class Body
      # @param receiver [Object, nil] what +self+ is in the block, in place of its own
      def initialize(block, receiver = nil)
        @block = block
        @receiver = receiver
        @scope = Members.scope_of(block)
        @parameters = block.parameters.group_by(&:first).transform_values { _1.map(&:last) }
        @names = block.parameters.filter_map { |kind, name| name || kind if kind in :req | :opt }
      end

      def receiver = @receiver || @scope&.receiver

      def bound_to(receiver) = Body.new(@block, receiver)

      # Runs the block with what is yielded in place of each leaf of the arguments.
      # @yieldparam leaf [Object]
      # @yieldparam name [Symbol, String] of the argument that holds it
      def call(arguments, keywords)
        check_count(count(arguments, keywords))
        check_keywords(keywords)
        arguments = arguments.each_with_index.map do |argument, place|
          Nest.map(argument) { yield _1, @names.fetch(place) { "argument #{place + 1}" } }
        end
        keywords = keywords.to_h { |name, value| [name, Nest.map(value) { yield _1, name }] }
        run(arguments, keywords)
      end

      private

      # Whatever wants a plain number, as Math.sqrt does, names the class that it got and no more.
      def run(arguments, keywords)
        Trace.current.guards.run(self, @block, receiver) if @scope
        return @block.call(*arguments, **keywords) unless @receiver

        @receiver.instance_exec(*arguments, **keywords, &@block)
      rescue TypeError, DTypeError, ShapeError, InvalidArgumentError => e
        raise unless e.message.match?(/(convert|conversion of|class) #{Traced}\b/o)

        advice = "#{e.message}. A traced value has no number while the block of Tannin.compile " \
                 "runs, even if it stands for a Float argument; use ops on it, or work out the " \
                 "number outside"
        raise TraceError, advice, e.backtrace, cause: nil
      end

      def named(*kinds) = @parameters.values_at(*kinds).compact.flatten

      def keywords? = named(:key, :keyreq, :keyrest).any?

      def check_count(given)
        return if counts.cover?(given)

        wanted = counts.begin == counts.end ? counts.begin : counts
        raise InvalidArgumentError, "wrong number of arguments for the compiled block " \
                                    "(given #{given}, expected #{wanted})"
      end

      # As for any block, keywords may stand for a last Hash, and a lone Array for its items.
      def count(arguments, keywords)
        return arguments.size + 1 unless keywords.empty? || keywords?

        ((arguments in [Array]) && spreads? ? arguments.first : arguments).size
      end

      def spreads? = !@block.lambda? && @names.size > 1

      def counts
        required = @block.arity.negative? ? ~@block.arity : @block.arity
        required -= 1 if @parameters.key?(:keyreq)
        required..(@names.size unless @parameters.key?(:rest))
      end

      def check_keywords(keywords)
        known = named(:key, :keyreq)
        unknown = known.empty? || @parameters.key?(:keyrest) ? [] : keywords.keys - known
        return if unknown.empty? && named(:keyreq).all? { keywords.key?(_1) }

        raise InvalidArgumentError,
              "the compiled block takes the keywords #{known}, but was given #{keywords.keys}"
      end
    end
    private_constant :Body
  end
end
