# frozen_string_literal: true

module Tannin
  # The keywords that every loader of a model takes.
  module Pretrained
    # @return [Array] the model's path, its device and its type, as the native loaders take them
    def self.arguments(source, revision: nil, device: nil, quantize: nil)
      # A wrong keyword is refused before any download.
      Native::Session.new(device ||= :cpu).free
      unless [nil, :int8, :q8_0, :q4_0].include?(quantize)
        raise InvalidArgumentError, "quantize must be nil, :int8, :q8_0 or :q4_0, not " \
                                    "#{Native.describe(quantize)}; GGUF files have the other types"
      end

      [Files.path(Hub.resolve(source, revision:)), device, quantize == :int8 ? :q8_0 : quantize]
    end
  end
  private_constant :Pretrained
end
