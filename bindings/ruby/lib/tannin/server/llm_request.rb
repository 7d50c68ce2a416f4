# frozen_string_literal: true

module Tannin
  class Server
    # From the body of a request to the arguments of {LLM#chat}. OpenAI has two APIs for that, and a
    # subclass says where its own keeps things: +conversation+, +max_tokens+, +reply_format+ and
    # +details+.
    class LLMRequest
      SAMPLING = { temperature: [Numeric], top_p: [Numeric], top_k: [Integer], min_p: [Numeric],
                   repetition_penalty: [Numeric], seed: [Integer], stop: [String, Array] }.freeze
      READ = %w[model stream stream_options tools tool_choice parallel_tool_calls
                chat_template_kwargs].freeze
      # These do not bear on the reply.
      IGNORED = %w[user metadata store service_tier safety_identifier prompt_cache_key
                   prompt_cache_retention prompt_cache_options].freeze
      KNOWN = (READ + IGNORED + SAMPLING.keys.map(&:name)).freeze
      NEUTRAL = { "top_logprobs" => 0, "frequency_penalty" => 0, "presence_penalty" => 0 }.freeze

      attr_reader :model, :messages, :tools, :options

      # @param known [Array<String>] the API's own fields
      # @param neutral [Hash] as for {Params#permit}
      def initialize(params, known, neutral)
        params.permit(KNOWN + known, NEUTRAL.merge(neutral))
        @model = params.required("model", String)
        @tools = Tools.new(params) { details(_1, "function") }
        @messages = @tools.instruct(conversation(params))
        @options = sampling(params).merge(constraints(*reply_format(params)))
        @stream = params.flag("stream")
      end

      def stream? = @stream

      private

      def role(message, *others)
        role = message.one_of("role", %w[system developer user assistant] + others)
        role == "developer" ? "system" : role
      end

      def sampling(params)
        own = SAMPLING.to_h { |name, kinds| [name, params.optional(name.name, *kinds)] }
        # Other servers take -1 for no limit.
        own[:top_k] = 0 if own[:top_k] == -1
        own.merge(max_tokens: max_tokens(params),
                  variables: params.optional("chat_template_kwargs", Hash)).compact
      end

      # @param name [String] the field of +holder+ that has the reply's format
      def constraints(holder, name)
        schema = schema(holder.object(name))
        tools = @tools.options
        return tools unless schema
        return { schema: } if tools.empty?

        holder.refuse(name, "decides the whole reply, so no tool could be called; leave it out, " \
                            'or give tool_choice "none"')
      end

      # RubyLLM puts +strict+ into the schema. Every schema is strict here.
      def schema(format)
        case format.one_of("type", %w[text json_object json_schema], default: "text")
        when "json_object" then { type: "object" }
        when "json_schema"
          details(format, "json_schema").required("schema", Hash).except("strict")
        end
      end
    end
    private_constant :LLMRequest
  end
end
