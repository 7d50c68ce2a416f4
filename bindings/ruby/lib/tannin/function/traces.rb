# frozen_string_literal: true

module Tannin
  class Function
    # Finds a call's program in the core's cache, or sees that one thread makes it. Nothing takes a
    # lock, which a fiber that paused in a block would keep for ever. At worst, a block is traced
    # once more. An evicted program is only let go of, since a call may still be running it. A key
    # has one program for each state of the settings that its block has read.
    class Traces
      # How long to wait between two looks at another thread's trace, in seconds.
      POLL = 0.001
      # The most programs for one key. A call may check the guards of them all.
      VARIANTS = 32
      # So many new traces in a row of shapes that are known earn a warning.
      RETRACES = 20

      attr_reader :capacity

      def initialize(capacity)
        unless capacity.nil? || (capacity.is_a?(Integer) && capacity.positive?)
          raise InvalidArgumentError, "plan_capacity must be an Integer of at least 1"
        end

        @capacity = capacity
        @cache = Native::Cache.new(capacity&.clamp(..(1 << 62)))
        # Oldest first: a key, and the thread and the fiber that mean to make its program.
        @claims = {}.compare_by_identity
        @retraces = @hits_at_retrace = 0
      end

      def programs = @cache.values(nil)

      def hits = @cache.hits

      def misses = @cache.misses

      # The program for +key+, if there is one, without counting it as used.
      def peek(key, hash = key.hash)
        @cache.values(hash).each { return _1 if _1.key.eql?(key) && _1.trace.guards.valid? }
        nil
      end

      # The same, counted as used.
      def hit(key)
        program = peek(key, hash = key.hash)
        @cache.touch(hash, program) if program
        program
      end

      # The program for +key+. On a miss the block makes it, unless another thread is doing so.
      def fetch(key, &)
        until (program = hit(key) || trace_if_first(key, &))
          sleep POLL
        end
        program
      end

      def delete(program) = @cache.delete(program)

      # @return [Array<Program>] those that it held
      def clear = programs.each { delete(_1) }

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
        program.key = key
        note_retrace(variants(key).first)
        make_room(key)
        @cache.insert(key.hash, program, @capacity ? [] : sizes(programs << program))
        program
      end

      def variants(key) = @cache.values(key.hash).select { _1.key.eql?(key) }

      def make_room(key)
        programs.each { delete(_1) if _1.trace.guards.stale? }
        variants(key).drop(VARIANTS - 1).each { delete(_1) }
      end

      def note_retrace(earlier)
        return if earlier.nil? || @retraces == RETRACES

        @retraces = hits == @hits_at_retrace ? @retraces + 1 : 1
        @hits_at_retrace = hits
        return if @retraces < RETRACES

        warn "Tannin: a compiled block is traced again on every call, which is slow, because " \
             "#{earlier.trace.guards.changed || "a member"} keeps changing; pass it as a Float " \
             "or a tensor argument, or keep it where the block does not read it"
      end

      # A tensor counts for the one trace that has it, as a mask that the block made does. Weights
      # are shared, so dropping a trace would not release them.
      def sizes(programs)
        users = Hash.new(0).compare_by_identity
        programs.each { |program| program.trace.captured.each { users[_1] += 1 } }
        programs.map { |program| [program, program.bytes { users[_1] == 1 }] }
      end
    end
    private_constant :Traces
  end
end
