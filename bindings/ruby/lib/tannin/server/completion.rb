# frozen_string_literal: true

require "securerandom"

module Tannin
  class Server
    # One request to /v1/chat/completions.
    class Completion
      def initialize(models, params, connection)
        @connection = connection
        @request = ChatRequest.new(params)
        @llm = models.fetch(@request.model, LLM)
        @head = { id: "chatcmpl-#{SecureRandom.hex(12)}", created: Time.now.to_i,
                  model: @request.model }
      end

      def respond = @request.stream? ? stream : Response.json(whole(Job.run(@connection) { chat }))

      private

      def chat(&) = @llm.chat(@request.messages, **@request.options, &)

      def whole(reply)
        calls = calls(reply)
        is_silent = @request.tools.forced? || (calls.any? && reply.text.strip.empty?)
        message = { role: "assistant", content: (reply.text unless is_silent), refusal: nil }
        message[:tool_calls] = calls if calls.any?
        choice = { index: 0, message:, logprobs: nil, finish_reason: finish_reason(reply, calls) }
        { **@head, object: "chat.completion", choices: [choice], usage: usage(reply) }
      end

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
        emit.call(delta({ role: "assistant", content: "" }))
        while text
          emit.call(delta({ content: text })) unless @request.tools.forced?
          text = job.next_text
        end
        ending(job).each(&emit)
      end

      # Once the status is sent, an error can only be an event.
      def ending(job)
        last_chunks(job.result)
      rescue StandardError => e
        [JSON.generate(Failure.from(e, @connection.log).to_h)]
      end

      def last_chunks(reply)
        calls = calls(reply)
        [*calls.map.with_index { |call, index| delta({ tool_calls: [{ index:, **call }] }) },
         delta({}, finish_reason(reply, calls)),
         *(chunk([], usage(reply)) if @request.stream_usage?), "[DONE]"]
      end

      def delta(delta, finish_reason = nil)
        chunk([{ index: 0, delta:, logprobs: nil, finish_reason: }])
      end

      def chunk(choices, usage = nil)
        own = { **@head, object: "chat.completion.chunk", choices: }
        JSON.generate(@request.stream_usage? ? own.merge(usage:) : own)
      end

      # Mistral's templates take back only ids of nine letters and digits.
      def calls(reply)
        @request.tools.calls(reply).map do |function|
          { id: SecureRandom.alphanumeric(9), type: "function", function: }
        end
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
