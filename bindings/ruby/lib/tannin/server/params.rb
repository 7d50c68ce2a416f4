# frozen_string_literal: true

module Tannin
  class Server
    # A JSON object of a request. Null stands for an absent value, and a refusal names the field.
    class Params
      BOOLEAN = [TrueClass, FalseClass].freeze
      KINDS = { String => "a string", Integer => "an integer", Numeric => "a number",
                Array => "an array", Hash => "an object", TrueClass => "true",
                FalseClass => "false" }.freeze

      def self.parse(bytes)
        new(JSON.parse(Utf8.from(bytes.b).delete_prefix("\uFEFF")))
      rescue JSON::ParserError
        raise Failure, "the body is not valid JSON, or is nested over 100 deep"
      end

      # @param path [String, nil] where the object is in the body
      def initialize(fields, path = nil)
        unless fields.is_a?(Hash)
          raise Failure.new("#{path || "the body"} must be a JSON object", param: path)
        end

        @fields = fields.compact
        @path = path
      end

      def to_h = @fields

      # @param kinds [Array<Class>] those that it may have
      def optional(name, *kinds)
        value = @fields[name]
        return value if value.nil? || kinds.any? { value.is_a?(_1) }

        refuse(name, "must be #{KINDS.values_at(*kinds).join(" or ")}")
      end

      def required(name, *kinds) = optional(name, *kinds) || refuse(name, "is required")

      def flag(name) = optional(name, *BOOLEAN)

      def one_of(name, choices, default: nil)
        value = @fields.fetch(name, default)
        choices.include?(value) ? value : refuse(name, "must be one of #{choices.join(", ")}")
      end

      # @return [Params] an empty one if it is absent
      def object(name) = Params.new(@fields.fetch(name, {}), path(name))

      # @return [Array<Params>]
      def objects(name)
        (optional(name, Array) || []).map.with_index do |fields, at|
          Params.new(fields, "#{path(name)}[#{at}]")
        end
      end

      # Refuses any other field, since to ignore it could give an answer that was not asked for.
      # @param neutral [Hash] fields that are taken only with the value that changes nothing
      def permit(names, neutral = {})
        name, = @fields.except(*names).find { |key, value| neutral[key] != value }
        return unless name

        cure = "leave it out#{", or give #{neutral[name].to_json}" if neutral.key?(name)}"
        refuse(name[0, 64], "is not supported; #{cure}", code: "unsupported_parameter")
      end

      def refuse(name, reason, code: nil)
        raise Failure.new("#{path(name)} #{reason}", param: path(name), code:)
      end

      private

      def path(name) = [*@path, name].join(".")
    end
    private_constant :Params
  end
end
