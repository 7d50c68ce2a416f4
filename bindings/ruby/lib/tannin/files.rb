# frozen_string_literal: true

require_relative "read_ahead"
require_relative "tensor_file"

# Loading and saving tensors.
module Tannin
  class << self
    # Opens a safetensors, GGUF or npy file, or the index of a sharded safetensors model, whatever
    # it is called. Only the header is read now, and each tensor when it is first used.
    #
    # float64 becomes +:float32+, and the other integers become +:int32+. A tensor of an unsupported
    # type, or with a value that does not fit, raises a {DTypeError} when it is used.
    #
    # The file may meanwhile be removed, or replaced as {save} does it. If it is written in place, a
    # tensor that has yet to be read raises a {FileError} when it is used.
    #
    # @param path [String, Pathname]
    # @return [Hash{String => Tensor}] in the file's order. The one tensor of an npy file has the
    #   file's name, without its extension.
    # @raise [FileError] if the file is missing or cannot be read
    # @raise [FormatError] if it is damaged, or is something else
    def load(path) = TensorFile.new(path).to_h

    # Writes tensors to a file, with the values that they have at one moment. If that fails or is
    # interrupted, the old file is as it was. The new one keeps its owner, group and permissions.
    #
    # @param path [String, Pathname]
    # @param tensors [Hash{String, Symbol => Tensor}, Tensor] one alone gets the file's name. The
    #   braces of a Hash may be left out if its keys are Strings.
    # @param format [Symbol, nil] +:safetensors+, +:gguf+ or +:npy+; by default, the extension's
    # @param metadata [Hash] Strings for safetensors. GGUF also takes numbers, +true+, +false+, and
    #   Arrays of one kind of value. npy takes none.
    # @param metadata_types [Hash] GGUF's type for some keys, as from {TensorFile#metadata_types}.
    #   By default a Float is +:float32+, an Integer +:uint32+, and Integers in an Array +:int32+,
    #   or the next type that holds them. ggml reads no Array of Arrays, so that has no default.
    # @return [nil]
    def save(path, tensors = nil, format: nil, metadata: {}, metadata_types: {}, **named)
      path = Files.path(path)
      tensors = { File.basename(path, ".*").scrub => tensors } if tensors.is_a?(Ops)
      tensors = Files.tensors(Files.either(tensors, named))
      Native.save(path, tensors, Files.metadata(metadata, metadata_types), format)
    end
  end

  # The arguments of loading and saving, as the extension takes them.
  module Files
    class << self
      def path(value)
        File.path(value)
      rescue TypeError, ArgumentError, EncodingError => e
        raise InvalidArgumentError, "expected a path (#{e.message})", cause: nil
      end

      # Ruby passes a Hash without braces as keywords. Symbols are kept for options.
      def either(tensors, keywords)
        unknown = tensors ? keywords.keys : keywords.keys.grep(Symbol)
        if unknown.any?
          raise InvalidArgumentError, "unknown keyword #{unknown.first.inspect}; use format:, " \
                                      "metadata: or metadata_types:, and put tensors in braces"
        end
        return tensors || keywords if tensors || keywords.any?

        raise InvalidArgumentError, "give the tensors to save, in a Hash"
      end

      def tensors(hash)
        pairs(hash, "tensors").each do |name, tensor|
          Reads.check(tensor, "Tannin.save")
          next if tensor.is_a?(Tensor)

          raise InvalidArgumentError, "#{name.inspect} is #{Native.describe(tensor)}, not a " \
                                      "tensor; make one with Tannin.tensor"
        end
      end

      def metadata(hash, types)
        types = pairs(types, "metadata_types").to_h
        pairs(hash, "metadata").map do |key, value|
          [key, value.is_a?(Symbol) ? value.name : value, types[key]]
        end
      end

      def strings(hash)
        pairs(hash, "metadata").map do |key, value|
          text = value.encode("UTF-8") if value.is_a?(String) && value.valid_encoding?
          [key, text || raise(EncodingError)]
        rescue EncodingError
          raise InvalidArgumentError, "the metadata #{key.inspect} must be a String of valid " \
                                      "text; convert it, as with to_s or to_json", cause: nil
        end
      end

      private

      def pairs(hash, what)
        return hash.to_h.map { |key, value| [key_text(key), value] } if hash in Hash | nil

        raise InvalidArgumentError, "#{what} must be a Hash, not #{Native.describe(hash)}"
      end

      def key_text(key)
        text = key.to_s if key in String | Symbol
        text = text&.encoding == Encoding::BINARY ? text.dup.force_encoding("UTF-8") : text
        return text if text&.valid_encoding?

        raise InvalidArgumentError, "a name must be a String or a Symbol of valid text, " \
                                    "not #{text&.inspect || Native.describe(key)}"
      end
    end
  end
  private_constant :Files
end
