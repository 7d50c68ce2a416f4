# frozen_string_literal: true

module Tannin
  class Server
    # A request's tools, and its choice among them. A call that is required is written under a
    # schema, so any model makes a valid one.
    class Tools
      NO_PARAMETERS = { "type" => "object", "additionalProperties" => false }.freeze
      INSTRUCTION = 'Reply with a call of one of these functions, as {"name": ..., "arguments": ' \
                    "{...}}.\n"

      # @yieldparam tool [Params] a tool or a choice of one
      # @yieldreturn [Params] the fields of its function
      def initialize(params, &details)
        @details = details
        @offered = params.objects("tools").map { details_of(_1) }
        @functions = @offered.to_h { function(_1) }
        @is_single = params.flag("parallel_tool_calls") == false
        @choice = choice(params)
        @forced = forced(params)
      end

      # Whether the reply's text is a call, and so is not for the user.
      def forced? = !@forced.nil?

      # @return [Hash] keywords of {LLM#chat}
      def options
        return {} if @choice == "none" || @offered.empty?
        return { schema: } if forced?

        { tools: @offered.map { { type: "function", function: _1.to_h.except("type") } } }
      end

      # A template would ask for calls in the model's own format, which is not the schema's. So the
      # functions of a required call are described in the system message.
      # @return [Array<Hash>] the messages
      def instruct(messages)
        return messages if !forced? || messages.empty?

        request = INSTRUCTION + JSON.generate(@forced.values, max_nesting: false)
        case messages
        in [first, *rest] if first["role"] == "system" && first["content"].is_a?(String)
          [first.merge("content" => "#{first["content"]}\n\n#{request}"), *rest]
        else [{ "role" => "system", "content" => request }, *messages]
        end
      end

      # @return [Array<Hash>] the +:name+ and +:arguments+ of each, the latter as JSON
      def calls(reply)
        return reply.finish_reason == :length ? [] : [forced_call(reply.text)] if forced?

        calls = @is_single ? reply.tool_calls.first(1) : reply.tool_calls
        calls.map { { name: _1[:name], arguments: JSON.generate(_1[:arguments]) } }
      end

      private

      def details_of(tool)
        tool.one_of("type", %w[function])
        @details.call(tool)
      end

      def function(own)
        parameters = own.optional("parameters", Hash) || NO_PARAMETERS
        [own.required("name", String),
         own.to_h.merge("parameters" => parameters).except("strict", "type")]
      end

      def choice(params)
        return :named if params.optional("tool_choice", String, Hash).is_a?(Hash)

        params.one_of("tool_choice", %w[none auto required], default: "auto")
      end

      # @return [Hash, nil] by name, the functions that the reply must choose from
      def forced(params)
        return unless [:named, "required"].include?(@choice)

        params.refuse("tool_choice", "requires a call, so give tools") if @functions.empty?
        return @functions if @choice == "required"

        @functions.slice(details_of(params.object("tool_choice")).one_of("name", @functions.keys))
      end

      def schema
        each = @forced.map.with_index do |(name, function), at|
          own = { "type" => "object" }.merge(function["parameters"].except("$id", "strict"))
          arguments = moved(own, "#/anyOf/#{at}/properties/arguments")
          { type: "object", properties: { name: { const: name }, arguments: },
            required: %w[name arguments], additionalProperties: false }
        end
        { anyOf: each }
      end

      # The part of a schema, with each +$ref+ pointing below its new +root+.
      def moved(part, root, key = nil)
        case [key, part]
        in ["$ref", String] then part.sub(/\A#/, root)
        in [_, Array] unless key == "enum" then part.map { moved(_1, root) }
        in [_, Hash] then part.to_h { |name, own| [name, moved(own, root, name)] }
        else part
        end
      end

      def forced_call(text)
        call = JSON.parse(text, max_nesting: false)
        { name: call["name"], arguments: JSON.generate(call["arguments"], max_nesting: false) }
      end
    end
    private_constant :Tools
  end
end
