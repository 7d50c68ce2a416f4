# frozen_string_literal: true

module Tannin
  class Server
    # A request's work, in a thread of its own. That lets a hang-up end it while it is queued or
    # reads a long prompt, and keeps a slow reader from holding a place in the batch.
    class Job
      # @return [Object] what the block gives, unless the client hangs up first
      def self.run(connection, &)
        job = new(connection, &)
        job.result
      ensure
        job&.stop
      end

      # @yieldparam emit [Proc] hands a piece of text to {next_text}
      def initialize(connection, &work)
        @texts = Queue.new
        @error = Failure.new("the client hung up", status: 499)
        @worker = Thread.new { perform(work) }
        @watcher = Thread.new { cancel if connection.wait_for_hang_up }
      end

      # @return [String, nil] nil once the work has ended
      def next_text = @texts.pop

      # Gives what the block gave, or raises what it raised.
      def result
        nil while next_text
        @error ? raise(@error) : @result
      end

      # It returns once the model and the socket are both let go.
      def stop
        @watcher.kill.join
        cancel
      end

      private

      def perform(work)
        @result = work.call(->(text) { @texts << text })
        @error = nil
      rescue StandardError => e
        @error = e
      ensure
        @texts.close
      end

      # A thread that is killed before it starts runs no +ensure+.
      def cancel
        @worker.kill.join
        @texts.close
      end
    end
    private_constant :Job
  end
end
