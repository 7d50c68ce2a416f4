# frozen_string_literal: true

require "json"
require "tannin"
require_relative "gguf"
require_relative "text"

# A model's files: its settings, weights, tokenizer and chat template.
class Checkpoint
  # The files are not those of a model that the examples can run.
  class Unusable < StandardError; end

  class << self
    # @param source [String] a folder, a GGUF file, or on the hub "owner/model" or
    #   "owner/model/file.gguf"
    def open(source)
      path = Tannin::Hub.resolve(source)
      File.directory?(path) ? new(source) { local(path, _1) } : gguf(path)
    end

    private

    def gguf(path) = new(path) { local(File.dirname(path), _1) }.extend(GGUF)

    def local(folder, name) = File.join(folder, name).then { _1 if File.file?(_1) }
  end

  # @yieldparam name [String] of a file, whose path the block gives if there is one
  def initialize(source, &find)
    @source = source
    @find = find
  end

  # @return [Hash{String => Object}]
  def config = @config ||= json(file("config.json"))

  # @return [Hash{String => Tannin::Tensor}]
  def weights
    index = @find.call("model.safetensors.index.json") unless @find.call("model.safetensors")
    json(index).fetch("weight_map", {}).values.uniq.each { file(_1) } if index
    Tannin.load(index || file("model.safetensors"))
  end

  # @return [Tannin::Tokenizer]
  def tokenizer = @tokenizer ||= Tannin::Tokenizer.from_file(file("tokenizer.json"))

  # @return [String, nil] in Jinja
  def chat_template
    template = optional("tokenizer_config.json")&.dig("chat_template")
    (template || @find.call("chat_template.jinja")&.then { Text.read(_1) })&.to_s
  end

  # The settings in a file that a model may lack.
  # @return [Hash, Array, nil] of the class +kind+
  def optional(name, kind = Hash) = @find.call(name)&.then { json(_1, kind) }

  # Which values of a query or a key turn together.
  def rope_pairing = :halves

  def refuse(problem) = raise(Unusable, "#{@source} #{problem}")

  private

  def file(name) = @find.call(name) || refuse("has no #{name}")

  def json(path, kind = Hash)
    JSON.parse(Text.read(path)).tap { raise JSON::ParserError unless _1.is_a?(kind) }
  rescue JSON::ParserError
    wanted = kind == Hash ? "object" : "list"
    raise Unusable, "#{path} is not a JSON #{wanted}; replace it, or delete it from the cache"
  end
end
