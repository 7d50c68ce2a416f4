# frozen_string_literal: true

require_relative "llm_request"

module Tannin
  class Server
    # The body of a request to /v1/chat/completions.
    class ChatRequest < LLMRequest
      def initialize(params)
        super(params, %w[messages max_tokens max_completion_tokens response_format prediction],
              { "n" => 1, "logprobs" => false, "logit_bias" => {}, "modalities" => ["text"] })
        @usage = params.object("stream_options").flag("include_usage")
      end

      def stream_usage? = @usage

      private

      # The core reads the rest of OpenAI's shape.
      def conversation(params)
        params.objects("messages").map { _1.to_h.merge("role" => role(_1, "tool")) }
      end

      def max_tokens(params)
        params.optional("max_completion_tokens", Integer) || params.optional("max_tokens", Integer)
      end

      def reply_format(params) = [params, "response_format"]

      # This API nests the fields of a function or a schema under its type's name.
      def details(object, type) = object.object(type)
    end
    private_constant :ChatRequest
  end
end
