# frozen_string_literal: true

module Tannin
  # The header of any file that {Tannin.load} takes. It needs no closing.
  class TensorFile
    # What the header says of one tensor.
    #
    # @!attribute [r] name
    #   @return [String]
    # @!attribute [r] shape
    #   @return [Array<Integer>] outermost axis first, in every format
    # @!attribute [r] dtype
    #   @return [Symbol, nil] the type that it loads as, or +nil+ if it cannot be read
    # @!attribute [r] stored_type
    #   @return [String] the type in the file, such as "float32", "int64" or "F8_E4M3"
    class Info < Record
      fields :name, :shape, :dtype, :stored_type
    end

    # A tensor that is listed, but cannot be read. Asking for its values says why.
    module Unreadable
      %i[dtype nbytes strides].each { |name| define_method(name) { tobytes } }

      def inspect = "#<#{self.class} #{shape} #{readable { tobytes }}>"
      alias to_s inspect
    end

    # How many tensors one native call makes. Interrupts are served between calls.
    BATCH = 4096
    private_constant :Unreadable, :BATCH

    # @param path [String, Pathname]
    # @raise [FileError, FormatError] as {Tannin.load} does
    def initialize(path)
      @path = Files.path(path)
      @native = Native::TensorFile.open(@path)
      @infos = @native.count.times.to_h do |index|
        name, shape, dtype, stored_type = @native.info(index)
        [name.freeze, Info.new(name:, shape: shape.freeze, dtype:, stored_type:)]
      end
    end

    # @return [Symbol] +:safetensors+, +:gguf+ or +:npy+
    def format = @native.format

    # @return [Array<String>] the names of the tensors, in the file's order
    def names = @infos.keys

    # @param name [String, Symbol]
    # @return [Info, nil] +nil+ if no tensor has that name
    def info(name) = @infos[name.to_s]

    # @return [Hash{String => Object}] Strings from safetensors. GGUF also has numbers, +true+,
    #   +false+ and Arrays, and its strings that are not UTF-8 come as binary Strings.
    def metadata = @metadata ||= @native.metadata.to_h.freeze

    # What {Tannin.save} needs to write the {metadata} again with the same types.
    # @return [Hash{String => Symbol, Array}] the type of each value, or of the values in an Array:
    #   +:string+, +:bool+, +:float32+, +:float64+, or an integer's, from +:uint8+ to +:int64+.
    #   Where the Arrays within an Array differ in type, it is an Array of their types.
    def metadata_types = @native.metadata_types.to_h

    # @return [Hash{String => Tensor}] new tensors, as from {Tannin.load}
    def to_h
      tensors = (0...@infos.size).step(BATCH).flat_map { @native.tensors(_1, BATCH) }
      @infos.each_value.zip(tensors).to_h do |info, tensor|
        [info.name, info.dtype ? tensor : tensor.extend(Unreadable)]
      end
    end

    def inspect = "#<#{self.class} #{@path.inspect} #{format}, #{@infos.size} tensors>"
  end
end
