# frozen_string_literal: true

require "fiddle"
require "tannin/library"

# The calls of the +toy+ gem's ggml shim, made on Tannin's C library. They are read from
# +tannin_toy.h+, which documents each; docs/toy.md has the rest.
#
# A handle is an Integer, and NULL is +nil+. An array of doubles or of longs is an Array, which a
# call that gives values fills in place, with NaN if it fails. Like C, a call that fails raises
# nothing, and leaves its reason in +tnn_last_error+.
module TinyNN
  # One function of the C library, made from its declaration.
  # @api private
  class Call
    NUMBERS = { "int" => Fiddle::TYPE_INT, "long" => Fiddle::TYPE_LONG, "void" => Fiddle::TYPE_VOID,
                "size_t" => -Fiddle::TYPE_LONG, "double" => Fiddle::TYPE_DOUBLE }.freeze
    ARRAYS = { "const double *" => "d", "double *" => "d", "const long *" => "q",
               "long *" => "q" }.freeze
    TEXT = "const char *"
    LIBRARY = Fiddle.dlopen(Tannin.library_path)

    # The names, results and parameters that a header declares.
    def self.declared_in(header)
      text = File.read(File.join(Tannin.include_path, header), encoding: "UTF-8")
      text.scan(/^(\w[\w ]* \*?)(tnn_\w+)\(([^)]*)\);/).to_h do |result, name, parameters|
        [name, [result.strip, parameters.split(",").map { _1.strip.sub(/ ?\w+\z/, "") } - [""]]]
      end
    end

    def initialize(name, result, parameters)
      @result = result
      @parameters = parameters
      @array = parameters.index { ARRAYS.key?(_1) }
      @handles = parameters.each_index.select { handle?(parameters[_1]) }
      @texts = parameters.each_index.select { parameters[_1] == TEXT }
      @gives_handle = handle?(result)
      @function = bind(name)
    end

    # It changes +arguments+ to what C takes.
    def call(arguments)
      unless arguments.size == @parameters.size
        raise ArgumentError, "wrong number of arguments to #{@function.name} " \
                             "(given #{arguments.size}, expected #{@parameters.size})"
      end

      @handles.each { arguments[_1] ||= 0 }
      @texts.each { arguments[_1] &&= terminated(arguments[_1]) }
      @array ? call_with_array(arguments) : result(@function.call(*arguments))
    end

    private

    def bind(name)
      # Giving up the lock of the VM would cost more than a call on one value does.
      brief = name.match?(/\Atnn_scratch_[gs]et/)
      returned, *types = [@result, *@parameters].map { fiddle_type(_1) }
      Fiddle::Function.new(LIBRARY[name], types, returned, name:, need_gvl: brief)
    end

    def handle?(type) = type != TEXT && !NUMBERS.key?(type) && !ARRAYS.key?(type)

    # A handle goes as a number, for which Fiddle makes no object.
    def fiddle_type(type)
      handle?(type) ? Fiddle::TYPE_UINTPTR_T : NUMBERS.fetch(type, Fiddle::TYPE_VOIDP)
    end

    # The lengths that follow an array say how much of it C uses.
    def call_with_array(passed)
      array, *lengths = passed.drop(@array)
      return read_into(array, *passed.take(@array)) if lengths.empty?

      count = lengths.map { [_1, 0].max }.inject(:*)
      bytes = passed[@array] = pack(array, @parameters[@array], count)
      status = @function.call(*passed)
      fill(array, count, status.zero? && bytes) if array && fills?
      status
    end

    # The readers of files take their count first, and say how many values there were.
    def read_into(array, *others, count)
      bytes = pack(array, @parameters.last, [count, 0].max)
      read = @function.call(*others, count, bytes)
      array[0, read] = bytes.unpack("#{ARRAYS[@parameters.last]}#{read}") if read.positive?
      read
    end

    def fills? = @parameters[@array] == "double *"

    # toy ignores the status, so a failure must not leave values that look right.
    def fill(array, count, bytes)
      array[0, count] = bytes ? bytes.unpack("d*") : Array.new(count, Float::NAN)
    end

    def pack(array, type, count)
      return if array.nil?
      raise ArgumentError, "#{count} values are needed, not #{array.size}" if array.size < count

      if type == "const long *" && array.first(count).any? { _1.bit_length > 63 }
        raise RangeError, "an integer does not fit a long"
      end

      (type == "double *" ? array.first(count).map(&:to_f) : array).pack("#{ARRAYS[type]}#{count}")
    end

    def terminated(text) = "#{text.respond_to?(:to_path) ? text.to_path : text.to_str}\0"

    def result(value)
      return value.nonzero? if @gives_handle
      return value unless value.is_a?(Fiddle::Pointer)

      value.to_s.force_encoding(Encoding::UTF_8) unless value.null?
    end
  end

  # The calls of toy that +tannin.h+ has, with the same arguments.
  SHARED = %w[last_error session_new session_free backend_name input_2d_f32 set_output
              tensor_set_name tensor_dtype matmul add sub mul div scale neg exp log sqrt tanh
              sigmoid softplus silu gelu softmax layer_norm rms_norm get_rows set_rows cast detach
              realize compute].map { "tnn_#{_1}" }.freeze
  private_constant :Call, :SHARED

  declared = Call.declared_in("tannin.h").slice(*SHARED).merge(Call.declared_in("tannin_toy.h"))
  declared.each do |name, (result, parameters)|
    function = Call.new(name, result, parameters)
    define_singleton_method(name) { |*arguments| function.call(arguments) }
  end

  # toy's own file opens this module again, and declares its calls to the Spinel compiler. Here they
  # are bound already, so there is nothing to link.
  class << self
    private

    def ffi_lib(_name) = nil
    def ffi_cflags(_flags) = nil

    def ffi_func(name, *_types)
      return if respond_to?(name)

      define_singleton_method(name) do |*|
        raise NotImplementedError, "Tannin leaves out #{name}; docs/toy.md lists such calls"
      end
    end
  end
end

# toy's tokenizer declares some of the same calls again, in a module of this name.
GgufKV = TinyNN
