# frozen_string_literal: true

require_relative "errors"
require_relative "utf8"
require_relative "hub/names"
require_relative "hub/settings"
require_relative "hub/cache"
require_relative "hub/manifest"
require_relative "hub/resolver"

module Tannin
  # Fetches models from the Hugging Face hub, into the cache that Python's huggingface_hub uses.
  module Hub
    # Ruby's HTTP and TLS take 10 MB and tens of milliseconds, which a cached model does without.
    autoload :Fetch, File.join(__dir__, "hub/fetch")
    private_constant :Fetch

    class << self
      # @param source [String, Pathname] a folder or a GGUF file; or, as a String, "owner/model" or
      #   "owner/model/file.gguf" on the hub
      # @param revision [String, nil] a branch, tag or commit; by default, "main"
      # @param weights [Boolean] false for only the settings and the tokenizer
      # @param refresh [Boolean] whether to ask the hub where a cached branch points now
      # @return [String] a local folder, or the path of a GGUF file
      def resolve(source, revision: nil, weights: true, refresh: false)
        path = path_of(source)
        return path if File.exist?(path)

        model, gguf = Names.parse(path) if source.is_a?(String)
        raise FileError, absent(path, source) unless model

        manifest = gguf ? Manifest::GGUF.new(model, gguf) : Manifest::Folder.new(model, weights)
        Resolver.new(manifest, Names.revision(revision || "main")).call(refresh:)
      end

      private

      def path_of(source)
        File.path(source)
      rescue TypeError, ArgumentError, EncodingError
        raise InvalidArgumentError,
              "a model is a name on the hub, a folder or a GGUF file, not #{source.inspect[0, 80]}"
      end

      def absent(path, source)
        shown = Utf8.bytes?(path) ? Names.utf8(path) : path
        problem = "there is no folder or file #{shown.inspect}"
        problem += " in #{Dir.pwd.inspect}" unless File.absolute_path?(path)
        return "#{problem}; expand the ~ with File.expand_path" if path.start_with?("~")
        return "#{problem}; give a name on the hub as a String" unless source.is_a?(String)

        "#{problem}; a name on the hub looks like owner/model or owner/model/file.gguf"
      end
    end
  end
end
