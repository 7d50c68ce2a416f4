# frozen_string_literal: true

module Tannin
  class Function
    # The programs that were used last. The Hash is replaced and never changed, so nothing takes a
    # lock, which a fiber that paused in a block would keep for ever. At worst, a block is traced
    # once more. An evicted program is only let go of, since a call may still be running it. A key
    # has one program for each state of the settings that its block has read.
    class Cache
      # How long to wait between two looks at another thread's trace, in seconds.
      POLL = 0.001
      # The most programs for one key. A call may check the guards of them all.
      VARIANTS = 32
      # So many new traces in a row of shapes that are known earn a warning.
      RETRACES = 20

      attr_reader :capacity, :hits, :misses

      def initialize(capacity)
        unless capacity.nil? || (capacity.is_a?(Integer) && capacity.positive?)
          raise InvalidArgumentError, "plan_capacity must be an Integer of at least 1"
        end

        @capacity = capacity
        @programs = {}.freeze
        # Oldest first: a key, and the thread and the fiber that mean to make its program.
        @claims = {}.compare_by_identity
        @hits = @misses = @retraces = @hits_at_retrace = 0
      end

      def programs = @programs.values.flatten

      # The program for +key+, if there is one, without counting it as used.
      def peek(key)
        @programs[key]&.each { return _1 if _1.trace.guards.valid? }
        nil
      end

      # The same, counted as used.
      def hit(key)
        program = peek(key)
        program&.last_used = (@hits += 1) + @misses
        program
      end

      # The program for +key+. On a miss the block makes it, unless another thread is doing so.
      def fetch(key, &)
        until (program = hit(key) || trace_if_first(key, &))
          sleep POLL
        end
        program
      end

      def delete(program) = @programs = without([program])

      # @return [Array<Program>] those that it held
      def clear = programs.tap { @programs = {}.freeze }

      private

      # Only a fiber's description says that it has paused.
      def progressing?(thread, fiber)
        thread.alive? && thread != Thread.current && !fiber.to_s.end_with?("(suspended)>")
      end

      # Threads can switch at any line, so the claim comes before the look at other claims, and that
      # before the last look for the program.
      def trace_if_first(key)
        claim = [key, Thread.current, Fiber.current]
        @claims[claim] = true
        earlier = claims_before(claim)
        return if earlier.any? { |_, thread, fiber| progressing?(thread, fiber) }

        earlier.each { @claims.delete(_1) }
        hit(key) || add(key, yield)
      ensure
        @claims.delete(claim)
      end

      def claims_before(claim)
        @claims.keys.take_while { !_1.equal?(claim) }.select { _1.first.eql?(claim.first) }
      end

      def add(key, program)
        program.last_used = @hits + (@misses += 1)
        program.key_bytes = Nest.bytes_of(key)
        note_retrace(@programs[key]&.first)
        @programs = without(evicted_by(program)).merge(key => [program]) do |_, old, new|
          new + old.max_by(VARIANTS - 1, &:last_used)
        end
        program
      end

      def note_retrace(earlier)
        return if earlier.nil? || @retraces == RETRACES

        @retraces = @hits == @hits_at_retrace ? @retraces + 1 : 1
        @hits_at_retrace = @hits
        return if @retraces < RETRACES

        warn "Tannin: a compiled block is traced again on every call, which is slow, because " \
             "#{earlier.trace.guards.changed || "a member"} keeps changing; pass it as a Float " \
             "or a tensor argument, or keep it where the block does not read it"
      end

      def evicted_by(program)
        stale, kept = programs.partition { _1.trace.guards.stale? }
        newest_first = [program, *kept.sort_by { -_1.last_used }]
        stale + newest_first.drop(@capacity || Native.plans_to_keep(bytes_of(newest_first)))
      end

      # A tensor counts for the one trace that has it, as a mask that the block made does. Weights
      # are shared, so dropping a trace would not release them.
      def bytes_of(programs)
        users = Hash.new(0).compare_by_identity
        programs.each { |program| program.trace.captured.each { users[_1] += 1 } }
        programs.map { |program| program.bytes { users[_1] == 1 } }
      end

      def without(gone)
        return @programs if gone.empty?

        @programs.transform_values { _1 - gone }.reject { |_, left| left.empty? }
      end
    end
    private_constant :Cache
  end
end
