# frozen_string_literal: true

require "timeout"
require_relative "test_helper"

# Devices, buffers, and weights that sessions share.
class BufferTest < TanninTest
  def product(session, weight, x)
    input = session.input([x.size])
    y = input.matmul(weight)
    session.realize(y).upload(input, x).compute.download(y).to_a
  end

  def test_devices_describe_the_back_ends_and_stand_for_their_names
    devices = Tannin.devices
    assert_equal Tannin.backends, devices.map(&:name)
    cpu = devices.first
    assert_equal %i[host host], [cpu.buffer_type, Tannin::Buffer.new(1, type: cpu).type]
    assert_includes 1..cpu.total_bytes, cpu.free_bytes
    refute_empty cpu.description
    assert_equal :ref, Tannin::Session.new(device: devices[1]).device
  end

  def test_a_buffer_starts_as_zeros_and_takes_byte_ranges
    %i[host pinned_host].each do |type|
      buffer = Tannin::Buffer.new(6, type:).set("abc", offset: 2)
      assert_equal [type, 6, "\0\0abc\0"], [buffer.type, buffer.size, buffer.get]
      assert_equal ["c\0", "ab"], [buffer.get(offset: 4), buffer.get(offset: 2, size: 2)]
    end
  end

  def test_allocating_weights_keeps_their_values_and_skips_the_placed
    session = Tannin::Session.new
    a, placed, b = Array.new(3) { session.weight([2]) }
    assert_nil session.placement(a)
    own = Tannin::Buffer.new(12)
    buffer = session.upload(b, [1, 2]).place(placed, own, offset: 4).allocate_weights
    placements = [a, placed, b].map { session.placement(_1) }
    assert_equal [[buffer, 0], [own, 4], [buffer, 64]], placements
    assert_equal [128, session.buffer_type], [buffer.size, buffer.type]
    assert_equal [1, 2], buffer.get(offset: 64, size: 8).unpack("f*")
    assert_equal 2, [own, buffer, session.placement(a).first].uniq.size
  end

  def test_back_ends_share_a_weight_which_outlives_its_first_session
    cpu, ref = %i[cpu ref].map { Tannin::Session.new(device: _1) }
    w, same = [cpu, ref].map { _1.weight([2, 2]) }
    buffer = cpu.upload(w, [1, 2, 3, 4]).allocate_weights(type: :pinned_host)
    ref.place(same, buffer)
    assert_equal [[31, 42]] * 2, [product(cpu, w, [1, 10]), product(ref, same, [1, 10])]
    buffer.set([5].pack("f"), offset: 4)
    assert_equal [31, 45], product(cpu, w, [1, 10])
    cpu.free
    assert_equal [31, 45], product(ref, same, [1, 10])
  end

  def test_a_borrowed_string_is_read_only
    [2, 2048].each do |count|
      buffer = Tannin::Buffer.borrow((1..count).to_a.pack("f*").freeze)
      session = Tannin::Session.new
      w = session.weight([1, 2])
      session.place(w, buffer, offset: buffer.size - 8)
      assert_equal [:borrowed, [count - 1, count]], [buffer.type, product(session, w, [1])]
      assert_refused(Tannin::InvalidArgumentError, "read-only") { buffer.set("x") }
      assert_refused(Tannin::InvalidArgumentError, "read-only") { session.upload(w, [0, 0]) }
    end
  end

  def test_borrowed_bytes_hold_under_gc_stress_compaction_and_interning
    assert_equal "[[1.0, 1024.0, 100000.0]]", assert_ruby("-rtannin", "-e", <<~RUBY)
      GC.auto_compact = true if GC.respond_to?(:compact)
      session = Tannin::Session.new
      # On a thread that ends, so that no stack remembers the Strings or their buffers.
      sums = Thread.new do
        [1, 1024, 100_000].map do |count|
          bytes = ([1] * (count + 1)).pack("f*").byteslice(4..).freeze
          w = session.weight([count])
          session.place(w, Tannin::Buffer.borrow(bytes))
          -bytes
          w.sum
        end
      end.value
      plan = session.plan(*sums)
      GC.stress = true
      print(Array.new(5) do
        GC.compact if GC.respond_to?(:compact)
        [4, 4100, 400_004].each { "x" * _1 }
        plan.run
        sums.map { session.download(_1).item }
      end.uniq)
    RUBY
  end

  def test_borrowing_copies_nothing_and_unused_memory_is_collected
    skip "peak memory is read from /proc" unless File.exist?("/proc/self/status")
    peak = assert_ruby("-rtannin", "-e", <<~RUBY)
      bytes = ("x" * (16 << 20)).freeze
      kept = Array.new(50) { Tannin::Buffer.borrow(bytes) }
      50.times { Tannin::Buffer.borrow(("y" * bytes.size).freeze) }
      50.times { Tannin::Buffer.new(bytes.size).set(bytes) }
      print File.read("/proc/self/status")[/VmHWM:\\s*(\\d+)/, 1] if kept.size == 50
    RUBY
    assert_operator Integer(peak), :<, 500_000
  end

  def test_other_threads_run_during_a_large_copy
    buffer = Tannin::Buffer.new(1 << 20)
    [-> { buffer.get }, -> { buffer.set("x" * buffer.size) }].each do |call|
      # It reads as sleeping only while it is in the call, and has given up the GVL.
      thread = Thread.new { loop { call.call } }
      Timeout.timeout(60) { Thread.pass until thread.status == "sleep" }
    ensure
      thread.kill.join
    end
    assert_equal "x", buffer.get(size: 1)
  end

  def test_bad_buffer_calls_are_refused
    buffer = Tannin::Buffer.new(8)
    session = Tannin::Session.new
    w = session.weight([2], name: "w")
    bad = Tannin::InvalidArgumentError
    assert_refused(bad, "size") { Tannin::Buffer.new(-1) }
    assert_refused(Tannin::OutOfMemoryError) { Tannin::Buffer.new(2**60) }
    assert_refused(Tannin::BackendError, ":pinned_host", "CPU") { Tannin::Buffer.new(1, type: :x) }
    assert_refused(bad, "freeze") { Tannin::Buffer.borrow(+"abcd") }
    assert_refused(bad, "String") { Tannin::Buffer.borrow(nil) }
    assert_refused(bad, "past the end") { buffer.set("abc", offset: 6) }
    assert_refused(bad, "past the end") { buffer.get(offset: 9) }
    assert_refused(bad, "String") { buffer.set([1]) }
    assert_refused(bad, "Buffer.borrow") { session.place(w, "12345678") }
    assert_refused(bad, "'w'", "past the end") { session.place(w, buffer, offset: 4) }
    assert_refused(bad, "not a weight") { session.place(session.input([2]), buffer) }
    assert_nil session.placement(w)
  end
end
