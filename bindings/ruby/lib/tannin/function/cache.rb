# frozen_string_literal: true

module Tannin
  class Function
    # The programs that were used last. The Hash is replaced and never changed, so a hit takes no
    # lock. An evicted program is only let go of, since a call may still be running it. A key has
    # one program for each state of the {Flag}s that its block has read.
    class Cache
      attr_reader :hits, :misses

      def initialize(capacity)
        unless capacity.is_a?(Integer) && capacity.positive?
          raise InvalidArgumentError, "plan_capacity must be an Integer of at least 1"
        end

        @capacity = capacity
        @programs = {}.freeze
        @lock = Mutex.new
        @hits = @misses = 0
      end

      def programs = @programs.values.flatten

      # The program for +key+, if there is one, without counting it as used.
      def peek(key) = @programs[key]&.find { _1.trace.valid? }

      # The program for +key+. On a miss the block makes it, on one thread only.
      def fetch(key)
        hit(key) || exclusively { hit(key) || add(key, yield) }
      end

      def delete(program) = exclusively { @programs = without(program) }

      # @return [Array<Program>] those that it held
      def clear = exclusively { programs.tap { @programs = {}.freeze } }

      private

      # A trap handler can take no lock. At worst, a block is then traced once more.
      def exclusively(&) = Trap.inside? ? yield : @lock.synchronize(&)

      def hit(key)
        return unless (program = peek(key))

        program.last_used = (@hits += 1) + @misses
        program
      end

      def add(key, program)
        program.last_used = @hits + (@misses += 1)
        kept = programs.size < @capacity ? @programs : without(programs.min_by(&:last_used))
        @programs = kept.merge(key => [program]) { |_, old, new| old + new }
        program
      end

      def without(program)
        @programs.transform_values { _1 - [program] }.reject { |_, left| left.empty? }
      end
    end
    private_constant :Cache
  end
end
