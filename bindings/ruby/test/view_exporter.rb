# frozen_string_literal: true

require "fiddle"

# Offers a String through MemoryView in any layout, as another library's C extension would.
class ViewExporter
  attr_reader :releases

  # @param start [Integer] where the first item lies in +bytes+
  # @param only_simple [Boolean] whether to refuse a request that has any flag
  def initialize(bytes, format, item_size:, shape: nil, strides: nil, start: 0, only_simple: false)
    @memory = [bytes, "#{format}\0", shape&.pack("q*"), strides&.pack("q*")].map { _1 && pin(_1) }
    data, format, lengths, steps = @memory.map(&:to_i)
    # The fields of rb_memory_view_t after the first.
    @fields = [data + start, bytes.size, 1, format, item_size, 0, 0, shape&.size || 1, lengths,
               steps]
    @only_simple = only_simple
    @releases = 0
  end

  def fill(view, flags)
    return 0 if @only_simple && flags != 0

    view[0, 88] = [Fiddle.dlwrap(self), *@fields].pack("q*")
    1
  end

  def release = 1.tap { @releases += 1 }

  def self.pin(bytes)
    Fiddle::Pointer.malloc(bytes.size + 1, Fiddle::RUBY_FREE).tap { _1[0, bytes.size] = bytes }
  end

  def pin(bytes) = self.class.pin(bytes)

  VALUE = Fiddle::TYPE_UINTPTR_T
  CALLBACKS = {
    [Fiddle::TYPE_VOIDP, Fiddle::TYPE_INT] => ->(this, view, flags) { this.fill(view, flags) },
    [Fiddle::TYPE_VOIDP] => ->(this, _view) { this.release },
    [] => ->(_this) { 1 }
  }.map do |types, body|
    Fiddle::Closure::BlockCaller.new(Fiddle::TYPE_CHAR, [VALUE, *types]) do |object, *rest|
      body.call(Fiddle.dlunwrap(object), *rest)
    end
  end
  # A closure holds its own address, which a compaction would change.
  PINS = CALLBACKS.map { Fiddle::Pinned.new(_1) }
  ENTRY = pin(CALLBACKS.map(&:to_i).pack("Q*"))

  Fiddle::Function.new(Fiddle::Handle::DEFAULT["rb_memory_view_register"],
                       [VALUE, Fiddle::TYPE_VOIDP], Fiddle::TYPE_CHAR, need_gvl: true)
                  .call(Fiddle.dlwrap(self), ENTRY)
end
