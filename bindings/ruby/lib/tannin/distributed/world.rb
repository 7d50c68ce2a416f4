# frozen_string_literal: true

module Tannin
  module Distributed
    # The ranks of one run. MPI hangs, or mixes up bytes, if they do not all make the same calls, so
    # each exchange begins with a comparison of what they are about to do.
    class World
      def initialize
        @mpi = MPI.new
        @lock = Mutex.new
        @pid = Process.pid
        # After a failure, mpirun ends the other ranks, which may be waiting for this one.
        at_exit { finish if Process.pid == @pid && succeeded?($!) } # rubocop:disable Style/SpecialGlobalVars
      end

      def rank = @mpi.rank

      def size = @mpi.size

      # Yields the library, once every rank has come to the same +action+ on tensors like these.
      def together(action, tensors = [])
        Trace.forbid(action)
        check_open
        @lock.synchronize do
          disagree(action) unless agree?([action, tensors.map { [_1.dtype, _1.shape] }].inspect)
          yield @mpi if block_given?
        end
      end

      private

      def succeeded?(error) = error.nil? || (error.is_a?(SystemExit) && error.success?)

      def finish
        together("the end of the program", &:finalize)
      ensure
        @finished = true
      end

      def check_open
        raise StateError, "MPI has ended with the program; do this before at_exit" if @finished
        return if Process.pid == @pid

        raise StateError, "a forked process is no rank; use Tannin::Distributed in its parent"
      end

      def agree?(description)
        mark = Zlib.crc32(description) >> 1
        @mpi.greatest([mark, -mark]) == [mark, -mark]
      end

      def disagree(action)
        raise StateError, "rank #{rank} is at #{action}, and another rank is not, or has tensors " \
                          "of other shapes; give every rank the same model and as many batches"
      end
    end
    private_constant :World
  end
end
