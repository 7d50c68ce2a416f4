# frozen_string_literal: true

module Tannin
  class Server
    # An error as OpenAI's API reports it.
    class Failure < StandardError
      class << self
        # @param log [IO, nil] is told of a fault that is not the client's
        # @return [Failure]
        def from(error, log)
          case error
          when Failure then error
          when InvalidArgumentError
            new(error.message, code: ("context_length_exceeded" if LLM.overflow?(error)))
          when StateError then new(error.message, status: 503, headers: { "retry-after" => "1" })
          when method(:stopping?) then new("the server is stopping", status: 503)
          else unexpected(error, log)
          end
        end

        private

        def stopping?(error)
          defined?(Puma::ThreadPool) && error.is_a?(Puma::ThreadPool::ForceShutdown)
        end

        # An error's message may quote a prompt, so the log gets only its class and its place.
        def unexpected(error, log)
          log&.puts(["tannin: a request failed with #{error.class}", *error.backtrace].join("\n\t"))
          new(error.is_a?(Error) ? error.message : "the server failed; see its log", status: 500)
        end
      end

      def initialize(message, status: 400, param: nil, code: nil, headers: {})
        super(message)
        @status = status
        @param = param
        @code = code
        @headers = headers
      end

      def to_h
        type = @status < 500 ? "invalid_request_error" : "server_error"
        { error: { message: message.scrub, type:, param: @param&.scrub, code: @code } }
      end

      def to_rack = Response.json(to_h, status: @status, headers: @headers)
    end
    private_constant :Failure
  end
end
