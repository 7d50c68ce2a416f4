# frozen_string_literal: true

require "pp" # rubocop:disable Lint/RedundantRequireStatement
require_relative "test_helper"

# Tensors as Ruby values: to and from Arrays, compared, shown, dumped and freed.
class TensorValuesTest < TanninTest
  def test_every_kind_of_float_agrees_with_pack_and_unpack
    random = Random.new(1)
    odd = [0.0, -0.0, 1e-45, 1e-300, -3.4e38, Float::INFINITY, 7, -(2**62), 2**62, 1/3r]
    [0, 1, 127, 128, 129, 1000].each do |count|
      data = Array.new(count) { random.rand < 0.3 ? odd.sample(random:) : random.rand - 0.5 }
      packed = data.pack("f*")
      assert_equal packed, Tannin.tensor(data).tobytes
      assert_equal packed * 2, Tannin.tensor([[data], [data]]).tobytes
      assert_equal packed, Tannin.frombuffer(packed).to_a.pack("f*")
      assert_equal [[packed.unpack("f*")]] * 2, Tannin.tensor(packed * 2, shape: [2, 1, count]).to_a
    end
  end

  def test_a_bad_item_far_into_a_row_is_refused_with_its_position
    data = Array.new(3) { Array.new(300, 1.5) }
    data[1][7] = 1/2r
    data[2][299] = "2"
    assert_refused(Tannin::DTypeError, "data[2][299]", "String") { Tannin.tensor(data) }
    assert_refused(Tannin::ShapeError, "data[1] is an Array of 1") { Tannin.tensor([[], [1]]) }
  end

  def test_an_array_that_a_number_changes_while_it_is_read_is_refused
    %i[clear pop].product([true, false]) do |change, outer|
      data = Array.new(2) { Array.new(100, 1.5) }
      victim, name = outer ? [data, "data"] : [data[0], "data[0]"]
      data[0][50] = Class.new(Numeric) { define_method(:to_f) { victim.send(change) && 1.0 } }.new
      assert_refused(Tannin::StateError, "#{name} changed") { Tannin.tensor(data) }
    end
  end

  def test_conversions_hold_under_gc_stress_and_compaction
    assert_equal "true", assert_ruby("-rtannin", "-e", <<~RUBY)
      GC.auto_compact = true if GC.respond_to?(:compact)
      # These results are all objects on the heap.
      rows = [[-0.0, Float::INFINITY, -Float::INFINITY] * 45]
      GC.stress = true
      results = [Tannin.tensor(rows).to_a, Tannin.tensor([[1/2r, 2**64], [3/4r, 1]]).to_a]
      GC.stress = false
      print results.eql?([rows, [[0.5, 2.0**64], [0.75, 1.0]]])
    RUBY
  end

  def test_strides_count_bytes
    assert_equal [48, 16, 4], Tannin.zeros(2, 3, 4).strides
    assert_equal [6, 2], Tannin.zeros(2, 3, dtype: :float16).strides
    assert_empty Tannin.tensor(1).strides
  end

  def test_equality_is_that_of_numbers
    assert_equal Tannin.tensor([0.0]), Tannin.parameter([-0.0])
    refute_equal Tannin.tensor([1, 2]), Tannin.tensor([1, 2 + 1e-6])
    refute_equal(*Array.new(2) { Tannin.tensor([Float::NAN]) })
    refute_operator Tannin.tensor([1]), :==, [1.0]
  end

  def test_closeness_is_relative_to_the_other_value
    t = Tannin.tensor([100, 0])
    assert t.allclose?([100.0005, 1e-9])
    assert t.allclose?(Tannin.tensor([200, 0], dtype: :int32), rtol: 0.5)
    assert t.allclose?([100, 1], atol: 1)
    refute t.allclose?([50, 0], rtol: 0.5)
    refute t.allclose?([100, 1e-7])
    refute t.allclose?([[100, 0]])
    assert_refused(Tannin::DTypeError, "rtol") { t.allclose?(t, rtol: "1") }
  end

  def test_every_way_to_make_a_tensor_takes_a_device
    made = { tensor: [[1]], parameter: [[1]], frombuffer: [[1].pack("f")], zeros: [1], ones: [1],
             full: [1, 2], arange: [1], rand: [1], randn: [1] }
    made.each do |name, arguments|
      assert_equal :cpu, Tannin.send(name, *arguments).device
      assert_equal :ref, Tannin.send(name, *arguments, device: "REF").device
      assert_refused(Tannin::BackendError, "tpu") { Tannin.send(name, *arguments, device: :tpu) }
    end
  end

  def test_a_device_stays_with_copies_and_conversions
    t = Tannin.ones(2, device: Tannin.devices.find { _1.name == :ref })
    copies = [t.dup, t.clone, Tannin.parameter(t), Tannin.tensor(t, shape: [2, 1], dtype: :int32)]
    assert_equal [:ref], copies.map(&:device).uniq
    assert_equal %i[cpu ref], [Tannin.tensor(t, device: :cpu).device, t.device]
    assert_equal "#<Tannin::Tensor float32 [2] ref [1.0, 1.0]>", t.inspect
  end

  def test_inspect_shows_the_device_and_the_corners
    big = Tannin.tensor(Tannin.arange(1_000_000), shape: [1000, 1000], dtype: :int32)
    assert_equal <<~TEXT.chomp, big.inspect
      #<Tannin::Tensor int32 [1000, 1000] cpu
        [[     0,      1,      2, ...,    997,    998,    999],
         [  1000,   1001,   1002, ...,   1997,   1998,   1999],
         [  2000,   2001,   2002, ...,   2997,   2998,   2999],
         ...,
         [997000, 997001, 997002, ..., 997997, 997998, 997999],
         [998000, 998001, 998002, ..., 998997, 998998, 998999],
         [999000, 999001, 999002, ..., 999997, 999998, 999999]]>
    TEXT
    assert_equal "#<Tannin::Parameter float16 [2] ref [0.33325,     NaN]>",
                 Tannin.parameter([1/3r, Float::NAN], dtype: :float16, device: :ref).inspect
    assert_equal "#<Tannin::Tensor float32 [] cpu 0.1>", Tannin.tensor(0.1).inspect
    assert_equal "#<Tannin::Tensor float32 [9, 0] cpu>", Tannin.zeros(9, 0).inspect
    assert_operator Tannin.zeros([5] * 8).inspect.scan("0.0").size, :<=, 256
  end

  def test_marshal_keeps_the_class_the_type_and_the_values
    tensors = [Tannin.tensor(2.5), Tannin.zeros(0, 3), Tannin.arange(3, dtype: :bfloat16),
               Tannin.parameter([[1], [2]], dtype: :int32, device: :ref)]
    loaded = Marshal.load(Marshal.dump(tensors))
    assert_equal [tensors, tensors.map(&:class)], [loaded, loaded.map(&:class)]
    assert_equal [[[3], [4]], :cpu], [loaded.last.assign([[3], [4]]).to_a, loaded.last.device]
  end

  # The file must never be written again: every release has to load it.
  def test_a_dump_in_the_first_format_loads
    dump = File.binread("#{__dir__}/fixtures/tensors-1.marshal")
    loaded = Marshal.load(dump) # rubocop:disable Security/MarshalLoad
    assert_equal([[Tannin::Tensor, :float32, [2, 2], [[1.5, -2], [0.25, 1024]]],
                  [Tannin::Parameter, :int32, [2], [-7, (2**31) - 1]],
                  [Tannin::Tensor, :float16, [], [1]],
                  [Tannin::Tensor, :bfloat16, [1, 1], [[-2]]]],
                 loaded.map { [_1.class, _1.dtype, _1.shape, _1.to_a] })
  end

  def test_a_damaged_or_newer_dump_is_refused
    dump = Tannin.ones(2, 1)._dump(-1)
    damaged = Array.new(dump.size) { dump[0, _1] } + ["#{dump}x", dump.sub("32", "33")]
    damaged += [[-1], [2**62], [1] * 9].map { [1, "int32", _1.size, *_1].pack("S Z* C q*") }
    damaged.each do |bad|
      assert_refused(Tannin::FormatError, "damaged") { Tannin::Tensor._load(bad) }
    end
    newer = [2].pack("S") + dump[2..]
    assert_refused(Tannin::FormatError, "format 2", "upgrade") { Tannin::Tensor._load(newer) }
  end

  def test_a_freed_tensor_refuses_every_use_of_its_values
    t = Tannin.parameter([[1]])
    copy = t.dup
    refute_predicate t, :freed?
    assert_equal [nil, nil, true], [t.free, t.free, t.freed?]
    uses = [*%i[to_a item tobytes dup].map(&:to_proc), Marshal.method(:dump), proc { _1 == copy },
            proc { _1.assign(copy) }, proc { copy.assign(_1) }, proc { _1.with_bytes(&:size) },
            proc { Tannin.tensor(_1, dtype: :int32) }, proc { Tannin::FFN.new(_1, _1) }]
    uses.each { |use| assert_refused(Tannin::HandleError, "freed") { use.call(t) } }
    assert_equal "#<Tannin::Parameter float32 [1, 1] cpu (freed)>", t.inspect
    assert_equal [[1]], copy.to_a
  end

  def test_a_free_during_other_threads_reads_gives_whole_values_or_an_error
    t = Tannin.ones(300_000)
    expected = [1].pack("f") * 300_000
    started = Queue.new
    readers = Array.new(3) do
      Thread.new do
        started << true while t.tobytes == expected
      rescue Tannin::HandleError
        :freed
      end
    end
    10.times { started.pop }
    t.free
    assert_equal [:freed] * 3, readers.map(&:value)
  end

  def test_free_gives_memory_back_with_no_collection
    skip "memory is read from /proc" unless File.exist?("/proc/self/status")
    output = assert_ruby("-rtannin", "-robjspace", "-e", <<~RUBY)
      GC.disable
      bytes = "x" * (16 << 20)
      kept = Array.new(20) { Tannin.frombuffer(bytes).tap(&:free) }
      puts File.read("/proc/self/status")[/VmHWM:\\s*(\\d+)/, 1], ObjectSpace.memsize_of(kept.last)
    RUBY
    peak, size = output.split.map { Integer(_1) }
    assert_operator peak, :<, 150_000
    assert_operator size, :<, 1000
  end

  def test_inspect_does_not_pad_a_rounded_number_with_zeros
    shown = [123_456, -100_001, 100_000].map { Tannin.tensor(_1).inspect[/\S+(?=>)/] }
    assert_equal %w[1.2346e+05 -1.0000e+05 100000.0], shown
  end
end
