# frozen_string_literal: true

module Tannin
  class Server
    # From the body of a chat completion to the arguments of {LLM#chat}.
    class ChatRequest
      SAMPLING = { temperature: [Numeric], top_p: [Numeric], top_k: [Integer], min_p: [Numeric],
                   repetition_penalty: [Numeric], seed: [Integer], stop: [String, Array] }.freeze
      READ = %w[model messages stream stream_options max_tokens max_completion_tokens tools
                tool_choice parallel_tool_calls response_format chat_template_kwargs].freeze
      # These do not bear on the reply.
      IGNORED = %w[user metadata store service_tier safety_identifier prediction prompt_cache_key
                   prompt_cache_retention prompt_cache_options].freeze
      KNOWN = (READ + IGNORED + SAMPLING.keys.map(&:name)).freeze
      NEUTRAL = { "n" => 1, "logprobs" => false, "top_logprobs" => 0, "logit_bias" => {},
                  "frequency_penalty" => 0, "presence_penalty" => 0,
                  "modalities" => ["text"] }.freeze

      attr_reader :model, :messages, :tools, :options

      def initialize(params)
        params.permit(KNOWN, NEUTRAL)
        @model = params.required("model", String)
        @tools = Tools.new(params)
        @messages = @tools.instruct(params.objects("messages").map { message(_1) })
        @options = combine(params, sampling(params), @tools.options)
        @stream = params.flag("stream")
        @usage = params.object("stream_options").flag("include_usage")
      end

      def stream? = @stream

      def stream_usage? = @usage

      private

      # The core reads the rest of OpenAI's shape.
      def message(own)
        role = own.one_of("role", %w[system developer user assistant tool])
        own.to_h.merge("role" => role == "developer" ? "system" : role)
      end

      def sampling(params)
        own = SAMPLING.to_h { |name, kinds| [name, params.optional(name.name, *kinds)] }
        # Other servers take -1 for no limit.
        own[:top_k] = 0 if own[:top_k] == -1
        own.merge(max_tokens: params.optional("max_completion_tokens", Integer) ||
                              params.optional("max_tokens", Integer),
                  variables: params.optional("chat_template_kwargs", Hash)).compact
      end

      def combine(params, sampling, tools)
        schema = schema(params.object("response_format"))
        return sampling.merge(tools) unless schema
        return sampling.merge(schema:) if tools.empty?

        params.refuse("response_format", "decides the whole reply, so no tool could be called; " \
                                         'leave it out, or give tool_choice "none"')
      end

      # RubyLLM puts +strict+ into the schema. Every schema is strict here.
      def schema(format)
        case format.one_of("type", %w[text json_object json_schema], default: "text")
        when "json_object" then { type: "object" }
        when "json_schema" then format.object("json_schema").required("schema",
                                                                      Hash).except("strict")
        end
      end
    end
    private_constant :ChatRequest
  end
end
