# frozen_string_literal: true

require_relative "../llm/wire"
require_relative "llm_request"

module Tannin
  class Server
    # The body of a request to /v1/responses.
    class ResponsesRequest < LLMRequest
      # These name something that OpenAI has stored.
      STATEFUL = %w[previous_response_id conversation prompt].freeze
      ITEMS = %w[message function_call function_call_output reasoning].freeze
      REPEATED = { "instructions" => nil, "max_output_tokens" => nil, "metadata" => {},
                   "parallel_tool_calls" => true, "temperature" => nil, "top_p" => nil,
                   "text" => { format: { type: "text" } }, "tool_choice" => "auto",
                   "tools" => [] }.freeze

      # @return [Hash] the fields that a response repeats
      attr_reader :settings

      def initialize(params)
        STATEFUL.each { refuse_state(params, _1) if params.to_h.key?(_1) }
        super(params, %w[input instructions max_output_tokens text include],
              { "background" => false, "truncation" => "disabled", "reasoning" => {} })
        @settings = repeated(params)
        # Whatever else a client may include belongs to items that are never written here.
        return unless params.optional("include", Array)&.include?("message.output_text.logprobs")

        params.refuse("include", "asks for logprobs, which are not supported; leave them out",
                      code: "unsupported_parameter")
      end

      private

      # JSON can spell half a character or an infinite number, and neither can be written back.
      def repeated(params)
        REPEATED.merge(params.to_h.slice(*REPEATED.keys)).tap { Wire.dump(_1) }
      end

      def refuse_state(params, name)
        params.refuse(name, "refers to something stored, and this server stores nothing; send " \
                            "the whole conversation as input", code: "unsupported_parameter")
      end

      def conversation(params)
        instructions = params.optional("instructions", String)
        system = instructions ? [{ "role" => "system", "content" => instructions }] : []
        system + turns(params)
      end

      def turns(params)
        input = params.required("input", String, Array)
        return [{ "role" => "user", "content" => input }] if input.is_a?(String)

        turns = params.objects("input").each_with_object([]) { |item, all| add(item, all) }
        turns.any? ? turns : params.refuse("input", "has no message; give at least one")
      end

      # A reasoning item is left out. It is another server's, which alone can read it.
      def add(item, turns)
        refuse_state(item, "id") if item.to_h["type"] == "item_reference"
        case item.one_of("type", ITEMS, default: "message")
        when "message" then turns << { "role" => role(item), "content" => text(item, "content") }
        when "function_call" then add_call(item, turns)
        when "function_call_output"
          turns << { "role" => "tool", "tool_call_id" => item.required("call_id", String),
                     "content" => text(item, "output") }
        end
      end

      # Templates take the text and the calls of one reply as one message.
      def add_call(item, turns)
        turns << { "role" => "assistant" } unless turns.dig(-1, "role") == "assistant"
        function = %w[name arguments].to_h { [_1, item.required(_1, String)] }
        (turns.last["tool_calls"] ||= []) <<
          { "id" => item.required("call_id", String), "type" => "function", "function" => function }
      end

      def text(item, name)
        content = item.required(name, String, Array)
        return content if content.is_a?(String)

        item.objects(name).map do |part|
          part.one_of("type", %w[input_text output_text])
          part.required("text", String)
        end.join
      end

      def max_tokens(params) = params.optional("max_output_tokens", Integer)

      def reply_format(params)
        [params.object("text").tap { _1.permit(%w[format], "verbosity" => "medium") }, "format"]
      end

      # This API has the fields of a function or a schema beside its type.
      def details(object, _type) = object
    end
    private_constant :ResponsesRequest
  end
end
