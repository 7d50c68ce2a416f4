# frozen_string_literal: true

require "securerandom"

module Tannin
  class Server
    # Answers one {LLMRequest}. A subclass writes the reply in its API's shapes: +whole+ gives the
    # body, and +on_start+, +on_text+, +on_finish+ and +on_failure+ each give a list of events.
    class Generation
      def initialize(models, request, connection)
        @connection = connection
        @request = request
        @llm = models.fetch(request.model, LLM)
      end

      def respond = @request.stream? ? stream : Response.json(whole(Job.run(@connection) { chat }))

      private

      def chat(&) = @llm.chat(@request.messages, **@request.options, &)

      # The status waits for the first text, so that an error before that has its own.
      def stream
        job = Job.new(@connection) { |emit| chat(&emit) }
        first = job.next_text
        job.result unless first
        response = Response.events(on_close: job.method(:stop)) { relay(job, first, _1) }
      ensure
        job&.stop unless response
      end

      def relay(job, text, emit)
        @connection.uncork
        on_start.each(&emit)
        while text
          on_text(text).each(&emit) unless @request.tools.forced?
          text = job.next_text
        end
        ending(job).each(&emit)
      end

      # Once the status is sent, an error can only be an event.
      def ending(job)
        on_finish(job.result)
      rescue StandardError => e
        on_failure(Failure.from(e, @connection.log))
      end

      # Mistral's templates take back only ids of nine letters and digits.
      # @return [Hash] the +:name+ and +:arguments+ of each call, by a new id
      def calls(reply) = @request.tools.calls(reply).to_h { [SecureRandom.alphanumeric(9), _1] }

      # Whether the reply has no text for the user.
      def silent?(reply, calls) = @request.tools.forced? || (calls.any? && reply.text.strip.empty?)
    end
    private_constant :Generation
  end
end
