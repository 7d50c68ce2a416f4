# frozen_string_literal: true

module Tannin
  module Hub
    # Which of a model's files loading needs. Some name others, so +gather+ yields one name at a
    # time, and the block gives the path of that file or nil. +anchors+ are the files of which a
    # model must have at least one.
    module Manifest
      # A model lacks a file that it cannot do without.
      class Incomplete < FileError; end

      def self.json(path, kind, name = path)
        require "json"
        text = Names.utf8(File.binread(path)).delete_prefix("\uFEFF")
        JSON.parse(text, allow_nan: true).tap { raise JSON::ParserError unless _1.is_a?(kind) }
      rescue JSON::ParserError, EncodingError
        raise FormatError, "#{name} is not a JSON #{kind == Hash ? "object" : "list"}; delete " \
                           "#{path} to fetch it again, or choose another revision:"
      end

      # A model as transformers or sentence-transformers saves it.
      class Folder
        CONFIG = "config.json"
        WEIGHTS = "model.safetensors"
        INDEX = "model.safetensors.index.json"
        VOCABULARIES = %w[tokenizer.json vocab.txt vocab.json].freeze
        OPTIONAL = %w[generation_config.json tokenizer_config.json special_tokens_map.json
                      added_tokens.json merges.txt chat_template.jinja chat_template.json
                      additional_chat_templates/tool_use.jinja].freeze
        SENTENCE_CONFIGS = %w[bert roberta distilbert camembert albert xlm-roberta xlnet]
                           .map { "sentence_#{_1}_config.json" }.freeze
        PATH = /"path"\s*:\s*"([^"]*)"/

        attr_reader :model

        def initialize(model, weights)
          @model = model
          @weights = weights
        end

        def anchors = @weights ? [CONFIG] : [CONFIG, *VOCABULARIES]

        # The names that {Hub.resolve} joins to the snapshot's folder.
        def entry = []

        def gather(&)
          raise Incomplete, no_anchor unless anchors.any?(&)

          [*VOCABULARIES, *OPTIONAL].each(&)
          gather_modules(&)
          gather_weights(&) if @weights
        end

        def no_anchor
          "#{model} has no #{CONFIG}; check the name and the revision, or, if it holds GGUF " \
            "files, name one: #{model}/FILE.gguf"
        end

        private

        # sentence-transformers reads its other files only if there is a modules.json.
        def gather_modules(&)
          path = yield "modules.json"
          return unless path

          yield "config_sentence_transformers.json"
          SENTENCE_CONFIGS.find(&)
          module_folders(path).product([CONFIG, WEIGHTS]) { yield _1.join("/") }
        end

        def module_folders(path)
          folders = module_paths(path).uniq - ["", "."]
          folders.each { refuse("modules.json", _1, "folder") unless Names.relative?(_1) }
        end

        # Loading the JSON library takes several times as long as all the rest of a cached model's
        # resolve, so it is left for a file that has escapes.
        def module_paths(path)
          text = File.binread(path)
          return text.scan(PATH).map { Names.utf8(_1.first) } unless text.include?("\\")

          modules = Manifest.json(path, Array, "modules.json of #{model}")
          modules.grep(Hash).filter_map { _1["path"] }
        end

        def gather_weights
          return if yield WEIGHTS

          index = yield INDEX
          raise Incomplete, no_weights unless index

          shards(index).each do |name|
            yield(name) || raise(Incomplete, "#{model} has no #{name}, which its index names; " \
                                             "choose another revision:")
          end
        end

        def shards(index)
          map = Manifest.json(index, Hash, "#{INDEX} of #{model}")["weight_map"]
          names = map.is_a?(Hash) && !map.empty? ? map.values.uniq : [nil]
          names.each do |name|
            next if Names.relative?(name) && name.end_with?(".safetensors")

            refuse(INDEX, name, "safetensors file")
          end
        end

        def refuse(file, name, kind)
          raise FormatError, "#{file} of #{model} names #{name.inspect[0, 80]}, which is no " \
                             "#{kind} inside the model; choose another model or revision:"
        end

        def no_weights
          "#{model} has no safetensors weights, and a pickle such as pytorch_model.bin is never " \
            "opened; give a revision: that has them, refresh: true if they are new, or a folder " \
            "that save_pretrained wrote"
        end
      end

      # A GGUF file, with its other parts if it is split.
      class GGUF
        PART = /-\d{5}-of-(\d{5})(\.gguf)\z/i

        attr_reader :model

        def initialize(model, file)
          @model = model
          @file = file
          @split = PART.match(file)
        end

        def anchors = [part(1)]

        def entry = anchors

        def gather
          1.upto([@split ? @split[1].to_i : 1, 1].max) do |number|
            yield(part(number)) || raise(Incomplete, lacks(part(number)))
          end
        end

        def no_anchor = lacks(part(1))

        private

        def part(number)
          return @file unless @split

          "#{@split.pre_match}-#{number.to_s.rjust(5, "0")}-of-#{@split.captures.join}"
        end

        def lacks(name)
          "#{model} has no #{name}; check the names and the revision, or give refresh: true if " \
            "the file is new"
        end
      end
    end
    private_constant :Manifest
  end
end
