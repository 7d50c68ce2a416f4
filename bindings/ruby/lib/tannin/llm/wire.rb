# frozen_string_literal: true

require "json"

module Tannin
  # Messages, options and replies on their way to and from the core, as JSON.
  module Wire
    DEPTH = 100

    class << self
      def dump(value) = JSON.generate(plain(value, DEPTH), max_nesting: false)

      # @return [Hash] the fields of an {LLM::Reply}
      def reply(json)
        fields = JSON.parse(json, max_nesting: false).transform_keys(&:to_sym)
        fields.merge(finish_reason: fields[:finish_reason].to_sym,
                     tool_calls: fields[:tool_calls].map { _1.transform_keys(&:to_sym) })
      end

      private

      # Ruby's JSON would write any other object as its +to_s+.
      def plain(value, depth)
        refuse("something nested over #{DEPTH} deep") if depth.negative?
        case value
        when Hash then value.to_h { |key, own| [Utf8.from(key.to_s), plain(own, depth - 1)] }
        when Array then value.map { plain(_1, depth - 1) }
        else scalar(value)
        end
      end

      def scalar(value)
        case value
        in nil | true | false | Integer then value
        in String | Symbol then Utf8.from(value.to_s)
        in Numeric if value.real? && value.finite? then value.to_f
        else refuse(Native.describe(value))
        end
      end

      def refuse(what)
        raise InvalidArgumentError, "messages and options are made of Hashes, Arrays, Strings, " \
                                    "finite numbers, true, false and nil, not #{what}"
      end
    end
  end
  private_constant :Wire
end
