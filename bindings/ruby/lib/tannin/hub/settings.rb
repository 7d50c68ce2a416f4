# frozen_string_literal: true

module Tannin
  module Hub
    # The environment variables of huggingface_hub. They are read on each use, and an empty one is
    # unset.
    module Settings
      class << self
        def [](*names) = names.map { Names.utf8(ENV.fetch(_1, "")) }.find { !_1.empty? }

        def cache = path("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE") || File.join(home, "hub")

        def endpoint = self["HF_ENDPOINT"] || "https://huggingface.co"

        def offline? = on?("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE")

        def progress? = !on?("HF_HUB_DISABLE_PROGRESS_BARS")

        def seconds(name) = self[name].to_f.then { _1.positive? ? [_1, 86_400].min : 10 }

        def token
          return if on?("HF_HUB_DISABLE_IMPLICIT_TOKEN")

          token = (self["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"] || saved_token).b
          token = token.delete_prefix("\uFEFF".b).strip
          return if token.empty?
          return Names.utf8(token) if token.match?(/\A[!-~]+\z/)

          raise InvalidArgumentError, "the hub's token has a space, a line break or a character " \
                                      "that is not ASCII; correct HF_TOKEN or the token file"
        end

        private

        def on?(*names) = %w[1 on yes true].include?(self[*names]&.b&.downcase)

        def home
          path("HF_HOME") || File.join(path("XDG_CACHE_HOME") || expand("~/.cache"), "huggingface")
        end

        def path(*names) = self[*names]&.then { expand(_1) }

        def expand(path)
          path = path.b.gsub(/\$\w+|\$\{\w+\}/) { ENV.fetch(_1.delete("${}"), _1).b }
          Names.utf8(File.expand_path(path))
        rescue ArgumentError => e
          raise FileError, "the cache has no place (#{e.message}); set HF_HOME to a folder"
        end

        # A public model needs no token, so a file that cannot be read counts as none.
        def saved_token
          File.binread(path("HF_TOKEN_PATH") || File.join(home, "token"))
        rescue SystemCallError, FileError
          ""
        end
      end
    end
    private_constant :Settings
  end
end
