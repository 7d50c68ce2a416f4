# frozen_string_literal: true

require "fiddle"
require "timeout"
require_relative "test_helper"

# Parameters, and the bytes that tensors lend.
class ParameterTest < TanninTest
  def test_a_write_reaches_neither_the_source_nor_a_copy
    source = Tannin.tensor([1, 2])
    w = Tannin.parameter(source)
    copies = [w.dup, w.clone, Tannin.parameter(w)]
    assert_same w, w.assign([3, 4])
    assert_equal [[3, 4], [[1, 2]]], [w.to_a, [source, *copies].map(&:to_a).uniq]
    copies.each { _1.assign(Tannin.tensor([5, 6], dtype: :int32)) }
    assert_equal [[3, 4], [5, 6]], [w.assign(w).to_a, copies.last.to_a]
    refute_respond_to source, :assign
  end

  def test_freeing_one_name_leaves_the_others
    [Tannin.tensor([1, 2]), Tannin.parameter([1, 2])].each do |x|
      others = [x.to(:ref), x.to(:cpu), Tannin.tensor(x), Tannin.tensor(x, device: :ref)]
      2.times { others.each(&:free) }
      assert_equal [[1, 2], false, [true]], [x.to_a, x.freed?, others.map(&:freed?).uniq]
      assert_refused(Tannin::HandleError, "freed") { others.first + 1 }
      last = x.to(:ref)
      x.free
      assert_equal [[1, 2], true], [last.to_a, x.freed?]
    end
  end

  def test_a_parameter_on_another_device_is_the_same_parameter
    w = Tannin.parameter([1])
    w.requires_grad = false
    moved = w.to(:ref)
    refute_predicate moved, :requires_grad?
    moved.assign([2]).requires_grad = true
    assert_equal [[2], true], [w.to_a, w.requires_grad?]
  end

  def test_a_copy_is_as_frozen_as_its_original_and_a_tensor_of_it_stays_as_it_was
    w = Tannin.parameter([1])
    before = Tannin.tensor(w)
    copies = [true, false].map do |trained|
      w.requires_grad = trained
      [w.dup, w.clone, Marshal.load(Marshal.dump(w))]
    end
    assert_equal [[true] * 3, [false] * 3], copies.map { _1.map(&:requires_grad?) }
    w.assign([2])
    assert_equal [1], before.to_a
  end

  def test_a_refused_write_changes_nothing
    w = Tannin.parameter([1, 2], dtype: :int32)
    assert_refused(Tannin::ShapeError, "[2]", "[3]") { w.assign([1, 2, 3]) }
    assert_refused(Tannin::DTypeError, "data[1]") { w.assign([5, 0.5]) }
    assert_refused(Tannin::InvalidArgumentError) { Tannin::Parameter.new([1]) }
    assert_equal [1, 2], w.to_a
  end

  def test_readers_never_see_half_a_write
    w = Tannin.parameter(Tannin.zeros(200_000))
    values = [0, 1].map { Tannin.full(200_000, _1) }
    writer = Thread.new { 50.times { w.assign(values[_1 % 2]) } }
    assert_includes values, w.dup while writer.alive?
    writer.join
  end

  def test_lent_bytes_are_the_tensors_own
    t = Tannin.tensor([1, 2, 3])
    address = t.with_bytes do |bytes|
      assert_equal [12, false], [bytes.size, bytes.writable?]
      assert_equal [[2, 3], [2]], [nil, 4].map { bytes.get(size: _1, offset: 4).unpack("f*") }
      assert_equal [1, 2, 3].pack("f*"), Fiddle::Pointer.new(bytes.address)[0, 12]
      assert_refused(Tannin::StateError, "read-only") { bytes.set("abcd") }
      bytes.address
    end
    assert_equal [address] * 2, [t, t.dup].map { _1.with_bytes(&:address) }
  end

  def test_lent_bytes_keep_their_values_through_a_write_and_a_free
    w = Tannin.parameter([1, 2])
    w.with_bytes do |bytes|
      w.assign([3, 4]).free
      assert_equal [1, 2], bytes.get.unpack("f*")
    end
  end

  def test_writable_bytes_change_the_parameter_in_place_and_no_copy_of_it
    w = Tannin.parameter([1, 2, 3])
    assert_equal w.with_bytes(&:address), w.with_writable_bytes(&:address)
    before = w.dup
    w.with_writable_bytes do |bytes|
      bytes.set([8].pack("f"), offset: 4)
      Fiddle::Pointer.new(bytes.address)[8, 4] = [9].pack("f")
    end
    assert_equal [[1, 8, 9], [1, 2, 3]], [w.to_a, before.to_a]
  end

  def test_ranges_outside_the_bytes_are_refused
    Tannin.parameter([1, 2]).with_writable_bytes do |bytes|
      assert_refused(Tannin::InvalidArgumentError, "the 8") { bytes.set("abcd", offset: 5) }
      assert_refused(Tannin::InvalidArgumentError, "offset 9") { bytes.get(offset: 9) }
      assert_refused(Tannin::InvalidArgumentError) { bytes.get(size: 2**62, offset: 2**62) }
      assert_refused(Tannin::InvalidArgumentError, "String") { bytes.set([1]) }
      assert_equal [1, 2], bytes.get.unpack("f*")
    end
    assert_refused(Tannin::InvalidArgumentError, "tobytes") { Tannin.ones(1).with_bytes }
  end

  def test_the_loan_ends_however_the_block_does
    w = Tannin.parameter([1])
    %i[with_bytes with_writable_bytes].each do |lend|
      escaped = [w.send(lend) { _1 }, w.send(lend) { break _1 }]
      escaped << catch { |tag| w.send(lend) { throw tag, _1 } }
      assert_raises(IOError) { w.send(lend) { (escaped << _1) && raise(IOError) } }
      escaped.product([[:size], [:address], [:get], [:set, ""]]) do |bytes, call|
        assert_refused(Tannin::HandleError, "ended") { bytes.send(*call) }
      end
      assert_equal [2], w.assign([2]).to_a
    end
  end

  def test_the_writing_thread_is_refused_rather_than_left_waiting_for_itself
    # Work on one so large is done on another thread.
    [Tannin.parameter([1]), Tannin.parameter(Tannin.zeros(2**26))].each do |w|
      Timeout.timeout(60) do
        w.with_writable_bytes do
          assert_refused(Tannin::StateError, "writing") { w.tobytes }
          assert_refused(Tannin::StateError, "writing") { w.with_writable_bytes(&:size) }
          assert_includes w.inspect, "Tannin::Parameter"
        end
      end
    end
  end

  def test_other_threads_wait_for_the_block_and_can_be_interrupted
    w = Tannin.parameter([1])
    reader, writer = w.with_writable_bytes do |bytes|
      threads = [proc { w.item }, proc { w.with_writable_bytes(&:get) }, proc { w.item }]
      threads.map! { Thread.new(&_1) }
      Thread.pass until threads.all?(&:stop?)
      assert threads.pop.kill.join(60)
      bytes.set([2].pack("f"))
      threads
    end
    assert_equal [2, [2].pack("f")], [reader.value, writer.value]
  end
end
