# frozen_string_literal: true

require_relative "generation"

module Tannin
  class Server
    # One request to /v1/responses. The output is a message, if there is text, and then the calls.
    class Responses < Generation
      def initialize(models, params, connection)
        super(models, ResponsesRequest.new(params), connection)
        @head = { id: new_id("resp"), object: "response", created_at: Time.now.to_i,
                  model: @request.model, store: false, previous_response_id: nil }
        @place = { item_id: new_id("msg"), output_index: 0, content_index: 0 }
        @is_message_open = false
        @sequence_number = -1
      end

      private

      def whole(reply)
        is_cut = reply.finish_reason == :length
        status = is_cut ? "incomplete" : "completed"
        response(status, output: output(reply, status), usage: usage(reply),
                         incomplete_details: ({ reason: "max_output_tokens" } if is_cut))
      end

      def on_start = %w[created in_progress].map { event(_1, response: response("in_progress")) }

      def on_text(text)
        [*open_message, event("output_text.delta", **@place, delta: text, logprobs: [])]
      end

      def on_finish(reply)
        response = whole(reply)
        items = response[:output].flat_map.with_index do |item, output_index|
          events = item[:type] == "message" ? close_message(item) : call_events(item, output_index)
          events << event("output_item.done", output_index:, item:)
        end
        items << event(response[:status], response:)
      end

      def on_failure(failure)
        error = { code: "server_error", message: failure.to_h.dig(:error, :message) }
        [event("failed", response: response("failed", error:))]
      end

      def open_message
        return [] if @is_message_open

        @is_message_open = true
        [event("output_item.added", output_index: 0, item: message("in_progress", [])),
         event("content_part.added", **@place, part: part(""))]
      end

      def close_message(item)
        part = item[:content].first
        [*open_message, event("output_text.done", **@place, text: part[:text], logprobs: []),
         event("content_part.done", **@place, part:)]
      end

      def call_events(item, output_index)
        place = { item_id: item[:id], output_index: }
        begun = item.merge(status: "in_progress", arguments: "")
        [event("output_item.added", output_index:, item: begun),
         event("function_call_arguments.delta", **place, delta: item[:arguments]),
         event("function_call_arguments.done", **place, **item.slice(:name, :arguments))]
      end

      def event(name, **fields)
        { type: "response.#{name}", sequence_number: @sequence_number += 1, **fields }
      end

      def response(status, **fields)
        { **@head, status:, error: nil, incomplete_details: nil, output: [], usage: nil,
                   **@request.settings, **fields }
      end

      # A message that the stream has opened stays, even if it has only spaces.
      def output(reply, status)
        items = calls(reply).map do |call_id, function|
          { id: new_id("fc"), type: "function_call", status: "completed", call_id:, **function }
        end
        return items if silent?(reply, items) && !@is_message_open

        [message(status, [part(reply.text)]), *items]
      end

      def message(status, content)
        { id: @place[:item_id], type: "message", role: "assistant", status:, content: }
      end

      def part(text) = { type: "output_text", text:, annotations: [], logprobs: [] }

      def usage(reply)
        { input_tokens: reply.prompt_ids.size, output_tokens: reply.ids.size,
          total_tokens: reply.prompt_ids.size + reply.ids.size,
          input_tokens_details: { cached_tokens: reply.cached_tokens, cache_write_tokens: 0 },
          output_tokens_details: { reasoning_tokens: 0 } }
      end

      def new_id(prefix) = "#{prefix}_#{SecureRandom.hex(12)}"
    end
    private_constant :Responses
  end
end
