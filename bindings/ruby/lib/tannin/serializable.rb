# frozen_string_literal: true

module Tannin
  # JSON and YAML get an object's values, where they would take its +inspect+ or nothing at all. A
  # class that includes this provides +as_json+, which is also what Rails asks for.
  module Serializable
    # @return [String]
    def to_json(...)
      require "json" unless [].respond_to?(:to_json)
      as_json.to_json(...)
    end

    # For Psych.
    # @api private
    def encode_with(coder) = coder.represent_object(nil, as_json)
  end
  private_constant :Serializable
end
