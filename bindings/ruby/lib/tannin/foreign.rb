# frozen_string_literal: true

module Tannin
  # Other libraries' arrays. None of those libraries is loaded until a tensor is to become one.
  module Foreign
    NUMO_DIRECTIVES = {
      SFloat: "f", DFloat: "d", Int8: "c", Int16: "s", Int32: "l", Int64: "q",
      UInt8: "C", UInt16: "S", UInt32: "L", UInt64: "Q"
    }.transform_keys { "Numo::#{_1}" }.freeze
    # The types that bytes may hold but a tensor does not, each with its directive and its size.
    PACKED = { "uint8" => ["C", 1], "int8" => ["c", 1], "uint16" => ["S", 2], "int16" => ["s", 2],
               "int64" => ["q", 8], "float64" => ["d", 8] }.freeze

    class << self
      # A tensor from anything but an Array or a Tensor.
      def read(data, shape, dtype)
        case data
        when Numeric then Native.from_nested(data, shape, dtype)
        when String then from_string(data, shape, dtype)
        when *loaded("Numo::NArray") then from_numo(data, shape, dtype)
        # Matrix and Vector both include this, and a program's own classes of those names do not.
        when *loaded("ExceptionForMatrix") then from_matrix(data, shape, dtype)
        else from_view(data, shape, dtype)
        end
      end

      def from_bytes(bytes, shape, dtype)
        directive, size = PACKED[dtype.to_s] if (dtype in Symbol | String) && (bytes in String)
        return Native.from_bytes(bytes, shape, dtype) unless directive

        Native.from_packed(bytes, directive, [bytes.bytesize / size], shape, nil)
      end

      def to_matrix(tensor)
        rows, columns = shape = tensor.shape
        raise ShapeError, "a Matrix has two axes, but the shape is #{shape}" if shape.size != 2

        library("matrix", "matrix") unless defined?(::ExceptionForMatrix)
        rows.zero? ? ::Matrix.empty(0, columns) : ::Matrix.rows(tensor.to_a, false)
      end

      def to_numo(tensor)
        library("numo/narray", "numo-narray") unless defined?(::Numo::NArray)
        type, dtype = tensor.dtype == :int32 ? [::Numo::Int32, :int32] : [::Numo::SFloat, :float32]
        return type.cast(tensor.item) if tensor.ndim.zero?

        type.from_binary(Tannin.tensor(tensor, dtype:).tobytes, tensor.shape)
      end

      private

      def loaded(name) = Object.const_defined?(name) ? [Object.const_get(name)] : []

      def library(path, gem)
        require path
      rescue LoadError
        raise StateError, "this needs the #{gem} gem; install it, or add it to the Gemfile"
      end

      # Text is not taken for packed values, whatever its length.
      def from_string(data, shape, dtype)
        return from_bytes(data, shape, dtype) if data.encoding == Encoding::BINARY

        raise DTypeError, "data is a String of #{data.encoding} text; packed values are a binary " \
                          "String, as from pack(\"f*\"), or go through Tannin.frombuffer"
      end

      def from_numo(data, shape, dtype)
        directive = NUMO_DIRECTIVES.values_at(*data.class.ancestors.map(&:name)).compact.first
        raise DTypeError, "data is a #{data.class}; cast it to Numo::SFloat first" unless directive

        # Numo aborts if it is asked for the bytes of a view that has no axes.
        data = data.dup if data.shape.empty?
        Native.from_packed(data.to_binary, directive, data.shape, shape, dtype)
      end

      def from_matrix(data, shape, dtype)
        shape ||= [data.row_count, data.column_count] if data.is_a?(::Matrix)
        Native.from_nested(data.to_a, shape, dtype)
      end

      def from_view(data, shape, dtype)
        return Native.from_view(data, shape, dtype) if Native.memory_view?(data)

        raise DTypeError, "data is #{Native.describe(data)}; pass numbers in Arrays, a packed " \
                          "String, a Matrix, a Vector, or an object that offers MemoryView"
      end
    end
  end
  private_constant :Foreign
end
