# frozen_string_literal: true

module Tannin
  module Hub
    # Checks every name that becomes part of a path, so that none can leave the cache.
    module Names
      # "--" stands for "/" in the cache, so the hub allows it in no name.
      WORD = /(?![\w.-]*(?:--|\.\.))\w[\w.-]{0,95}/
      SOURCE = %r{\A(?<model>#{WORD}(?:/#{WORD})?)(?:/(?<file>.+\.gguf))?\z}i
      EXTENSION = /\.(?:gguf|safetensors)\z/i
      COMMIT = /\A[0-9a-f]{40}\z/
      ETAG = /\A\w[\w.-]{0,127}\z/

      class << self
        # @return [Array(String, String), nil] the model and any GGUF file, unless it looks local
        def parse(source)
          source = utf8(source)
          model, file = SOURCE.match(source)&.captures if relative?(source)
          [model, file] if model && (file ? model.include?("/") : !EXTENSION.match?(model))
        end

        def revision(name)
          return utf8(name) if (name.is_a?(String) || name.is_a?(Symbol)) && relative?(utf8(name))

          raise InvalidArgumentError,
                "revision: must name a branch, a tag or a commit, not #{name.inspect[0, 80]}"
        end

        # Whether +name+ stays inside any folder that it is joined to.
        def relative?(name)
          return false unless name.is_a?(String) && name.valid_encoding?
          return false if name.empty? || name.match?(/[\\:[:cntrl:]]/)

          name.split("/", -1).none? { _1.match?(/\A\.{0,2}\z/) || _1.bytesize > 255 }
        end

        # Whatever the locale says.
        def utf8(text) = String.new(text.to_s, encoding: Encoding::UTF_8)
      end
    end
    private_constant :Names
  end
end
