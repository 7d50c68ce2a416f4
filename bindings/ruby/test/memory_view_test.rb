# frozen_string_literal: true

require_relative "test_helper"
require_relative "view_exporter"

# Tensors from other libraries' MemoryViews, and views of tensors.
class MemoryViewTest < TanninTest
  def exporter(numbers, format, **layout)
    item_size = [0].pack(format).size
    ViewExporter.new(numbers.pack("#{format}*"), format, item_size:, **layout)
  end

  def test_every_numeric_format_is_read
    { %w[f e g d E G] => [:float32, [1.5, -300]],
      %w[c s s> i i! l l< l> l! q q> j] => [:int32, [100, -3]],
      %w[C S S> n v I L L!> N V Q J] => [:int32, [200, 3]] }.each do |formats, (dtype, numbers)|
      formats.each do |format|
        t = Tannin.tensor(exporter(numbers, format))
        assert_equal [dtype, numbers], [t.dtype, t.to_a], format
      end
    end
  end

  def test_strides_are_followed
    { { shape: [2, 3] } => [[0, 1, 2], [3, 4, 5]],
      { shape: [3, 2], strides: [1, 3] } => [[0, 3], [1, 4], [2, 5]],
      { shape: [2, 1, 2], strides: [-3, 99, 2], start: 3 } => [[[3, 5]], [[0, 2]]],
      { shape: [2, 2], strides: [0, -1], start: 5 } => [[5, 4], [5, 4]],
      { shape: [2, 0], strides: [7, 7] } => [[], []],
      { shape: [], start: 2 } => [2] }.each do |layout, expected|
      { "f" => 4, "q" => 8 }.each do |format, size|
        strides = layout[:strides]&.map { _1 * size }
        start = layout.fetch(:start, 0) * size
        source = exporter([*0..5], format, shape: layout[:shape], strides:, start:)
        assert_equal expected, Tannin.tensor(source).to_a
      end
    end
  end

  def test_a_view_takes_a_shape_and_a_type
    source = exporter([1, 2, 3, 4], "d", only_simple: true)
    assert_equal Tannin.tensor([[1, 2], [3, 4]], dtype: :float16),
                 Tannin.tensor(source, shape: [2, 2], dtype: :float16)
    assert_refused(Tannin::ShapeError, "[3]", "[4]") { Tannin.tensor(source, shape: 3) }
    assert_equal 2, source.releases
  end

  def test_values_that_do_not_fit_are_refused_with_their_index
    assert_refused(Tannin::DTypeError, "index 1", "int32") do
      Tannin.tensor(exporter([1, 2**31], "q"))
    end
    assert_refused(Tannin::DTypeError, "4294967295") { Tannin.tensor(exporter([(2**32) - 1], "L")) }
    assert_refused(Tannin::DTypeError, "1e300") { Tannin.tensor(exporter([1e300], "d")) }
    assert_equal [2**63], Tannin.tensor(exporter([2**63], "Q"), dtype: :float32).to_a
  end

  def test_views_that_are_not_of_numbers_or_do_not_add_up_are_refused
    read = ->(format, **layout) { Tannin.tensor(ViewExporter.new("x" * 8, format, **layout)) }
    assert_refused(Tannin::DTypeError, '"ff"') { read.call("ff", item_size: 8) }
    assert_refused(Tannin::InvalidArgumentError, "item size") { read.call("d", item_size: 4) }
    assert_refused(Tannin::InvalidArgumentError, "smaller") do
      read.call("f", item_size: 4, shape: [3])
    end
    assert_refused(Tannin::ShapeError, "negative") { read.call("f", item_size: 4, shape: [-1]) }
  end

  def test_a_pointer_offers_packed_bytes
    pointer = ViewExporter.pin([1, 2].pack("l*")).tap { _1.size = 8 }
    assert_equal [[1], [2]], Tannin.tensor(pointer, shape: [2, 1], dtype: :int32).to_a
    assert_equal [1, 2].pack("l*").unpack("f*"), Tannin.tensor(pointer).to_a
    assert_refused(Tannin::ShapeError, "has 8") { Tannin.tensor(pointer, shape: 3) }
  end

  def test_a_tensor_exports_its_format_shape_and_strides
    { float32: "f", int32: "l" }.each do |dtype, format|
      Fiddle::MemoryView.export(Tannin.parameter([[1, 2, 3], [4, 5, -6]], dtype:)) do |view|
        assert_equal [format, 4, 24, [2, 3], [12, 4], true],
                     %i[format item_size byte_size shape strides readonly?].map { view.send(_1) }
        assert_equal [2, -6], [view[0, 1], view[1, 2]]
      end
    end
    assert_equal 0, Fiddle::MemoryView.export(Tannin.tensor(1), &:ndim)
  end

  def test_a_view_keeps_its_values_through_writes_free_and_compaction
    assert_equal "[1.0, 1.0, 1.0]", assert_ruby("-rtannin", "-rfiddle", "-e", <<~RUBY)
      views = [proc { _1.assign(Tannin.zeros(2**20)) }, proc(&:free), proc {}].map do |change|
        w = Tannin.parameter(Tannin.ones(2**20))
        Fiddle::MemoryView.new(w).tap { change.call(w) }
      end
      GC.respond_to?(:compact) ? GC.compact : GC.start
      print views.map { _1[2**20 - 1] }
    RUBY
  end

  def test_read_only_bytes_export_a_view_that_outlives_the_block
    t = Tannin.tensor([1, 2], dtype: :float16)
    view = t.with_bytes { Fiddle::MemoryView.new(_1) }
    assert_equal t, t.with_bytes { Tannin.tensor(_1, dtype: :float16) }
    t.free
    assert_equal [0x3c00, 0x4000], view.to_s.unpack("S*")
  end

  def test_nothing_is_exported_that_would_be_misread_or_dangle
    refused = ->(object) { assert_raises(ArgumentError) { Fiddle::MemoryView.new(object) } }
    [Tannin.ones(1, dtype: :float16), Tannin.ones(1).tap(&:free)].each(&refused)
    refused.call(Tannin.ones(1).with_bytes(&:itself))
    Tannin.parameter([1]).with_writable_bytes(&refused)
  end

  def test_a_request_to_write_or_for_column_major_order_is_declined
    types = [ViewExporter::VALUE, Fiddle::TYPE_VOIDP, Fiddle::TYPE_INT]
    get, release = { get: types, release: types[1, 1] }.map do |name, arguments|
      address = Fiddle::Handle::DEFAULT["rb_memory_view_#{name}"]
      Fiddle::Function.new(address, arguments, Fiddle::TYPE_CHAR, need_gvl: true)
    end
    t = Tannin.parameter(Tannin.ones(2, 2))
    view = ViewExporter.pin("\0" * 256)
    answers = { writable: 1, column_major: 44, row_major: 28, any_order: 60 }.select do |_, flags|
      get.call(Fiddle.dlwrap(t), view, flags) == 1 && release.call(view)
    end
    assert_equal %i[row_major any_order], answers.keys
  end
end
