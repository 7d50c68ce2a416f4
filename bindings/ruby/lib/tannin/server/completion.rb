# frozen_string_literal: true

require_relative "generation"

module Tannin
  class Server
    # One request to /v1/chat/completions.
    class Completion < Generation
      def initialize(models, params, connection)
        super(models, ChatRequest.new(params), connection)
        @head = { id: "chatcmpl-#{SecureRandom.hex(12)}", created: Time.now.to_i,
                  model: @request.model }
      end

      private

      def whole(reply)
        calls = tool_calls(reply)
        content = reply.text unless silent?(reply, calls)
        message = { role: "assistant", content:, refusal: nil }
        message[:tool_calls] = calls if calls.any?
        choice = { index: 0, message:, logprobs: nil, finish_reason: finish_reason(reply, calls) }
        { **@head, object: "chat.completion", choices: [choice], usage: usage(reply) }
      end

      def on_start = [delta({ role: "assistant", content: "" })]

      def on_text(text) = [delta({ content: text })]

      def on_finish(reply)
        calls = tool_calls(reply)
        [*calls.map.with_index { |call, index| delta({ tool_calls: [{ index:, **call }] }) },
         delta({}, finish_reason(reply, calls)),
         *([chunk([], usage(reply))] if @request.stream_usage?), "[DONE]"]
      end

      def on_failure(failure) = [failure.to_h]

      def delta(delta, finish_reason = nil)
        chunk([{ index: 0, delta:, logprobs: nil, finish_reason: }])
      end

      def chunk(choices, usage = nil)
        own = { **@head, object: "chat.completion.chunk", choices: }
        @request.stream_usage? ? own.merge(usage:) : own
      end

      def tool_calls(reply)
        calls(reply).map { |id, function| { id:, type: "function", function: } }
      end

      def finish_reason(reply, calls)
        calls.any? && reply.finish_reason == :stop ? :tool_calls : reply.finish_reason
      end

      def usage(reply)
        { prompt_tokens: reply.prompt_ids.size, completion_tokens: reply.ids.size,
          total_tokens: reply.prompt_ids.size + reply.ids.size,
          prompt_tokens_details: { cached_tokens: reply.cached_tokens } }
      end
    end
    private_constant :Completion
  end
end
