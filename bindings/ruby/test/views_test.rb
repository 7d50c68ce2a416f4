# frozen_string_literal: true

require_relative "test_helper"

# Views outside a block, which share memory and yet are values. Ruby's Arrays give what is expected.
class ViewsTest < TanninTest
  # Too large to be copied at once.
  ROWS = Array.new(96) { |row| Array.new(64) { |column| ((row * 31) + (column * 7)) % 23 } }.freeze
  # Each as an op, and the same for nested Arrays.
  VIEWS = {
    transposed: [:t.to_proc, :transpose.to_proc],
    rows: [-> { _1[10..] }, -> { _1[10..] }],
    inner: [-> { _1[3.., (1..).step(2)] }, ->(all) { all[3..].map { _1[(1..).step(2)] } }],
    reshaped: [-> { _1.reshape(-1, 32) }, -> { _1.flatten.each_slice(32).to_a }],
    twice: [-> { _1[5..].t[2..] }, -> { _1[5..].transpose[2..] }],
    repeated: [-> { _1[7].broadcast_to(40, 64) }, -> { [_1[7]] * 40 }]
  }.freeze

  def each_view(base) = VIEWS.each_value { |op, plain| yield op.call(base), plain.call(ROWS) }

  def pack(weight) = Tannin.compile { _1.linear(weight) }.tap { _1.call(Tannin.ones(1, 64)) }

  def test_ops_and_readers_see_the_values_of_any_type_packed_or_not
    %i[float32 float16 int32].product([false, true]) do |dtype, packed|
      base = Tannin.parameter(ROWS, dtype:)
      pack(base) if packed && dtype != :int32
      each_view(base) do |view, expected|
        assert_equal expected.map(&:sum), view.sum(1).to_a
        assert_equal expected.map { |row| row.map { _1 * 2 } }, (view + view).to_a
        assert_equal expected, view.to_a
      end
    end
  end

  def test_a_later_write_or_free_does_not_show
    base = Tannin.parameter(ROWS)
    views = []
    each_view(base) { |*pair| views << pair }
    Tannin.compile { base.copy!(base + 1) }.call
    base[0] = 9
    base.free
    views.each { |view, expected| assert_equal [expected] * 2, [(view * 1).to_a, view.to_a] }
  end

  def test_a_view_serves_as_an_argument_a_captured_weight_and_a_saved_tensor
    Dir.mktmpdir do |folder|
      each_view(Tannin.tensor(ROWS)) do |view, expected|
        Tannin.save("#{folder}/view.safetensors", { "view" => view })
        assert_equal expected, Tannin.load("#{folder}/view.safetensors")["view"].to_a
        sums = Tannin.compile { _1.linear(view) }.call(Tannin.ones(expected.first.size))
        assert_equal [expected.map(&:sum), expected],
                     [sums.to_a, Tannin.compile { _1 * 1 }.call(view).to_a]
      end
    end
  end

  def test_a_parameter_made_of_a_view_is_written_alone
    base = Tannin.tensor(ROWS)
    own = Tannin.parameter(base.t)
    own[0] = -1
    assert_equal [[-1] * 96, *ROWS.transpose.drop(1)], (own * 1).to_a
    assert_equal ROWS, base.to_a
  end

  def test_products_by_a_transpose_follow_the_weight_as_it_was
    weight = Tannin.parameter(ROWS)
    ones = Tannin.ones(1, 64)
    kept = weight.t
    3.times do |step|
      # The second product packs the weight.
      3.times { assert_equal [ROWS.map { _1.sum + (64 * step) }], ones.matmul(weight.t).to_a }
      assert_equal [ROWS.map(&:sum)], ones.matmul(kept).to_a
      weight.assign(weight + 1)
    end
  end

  def test_rows_of_a_quantized_tensor
    rows = Array.new(200) { [127, _1 % 100] * 16 } # With 127 as the greatest, each is exact.
    view = Tannin.tensor(rows).to(:q8_0)[(1..).step(1)]
    assert_equal [rows.drop(1)] * 2, [view.to(:float32).to_a, view.to_a]
  end

  def test_views_take_no_memory_and_dropped_ones_do_not_hoard_old_weights
    skip "memory is measured through Linux's /proc" unless File.exist?("/proc/self")
    peaks = assert_ruby("-rtannin", "-e", <<~'RUBY').split.map(&:to_i)
      peak = -> { File.read("/proc/self/status")[/VmHWM:\s*(\d+)/, 1].to_i >> 10 }
      w = Tannin.parameter(Tannin.ones(2048, 2048))
      before = peak.call
      Array.new(100) { [w.t, w[1..], w.reshape(-1)] }.then { puts peak.call - before }
      100.times { |step| w.t && (w[0] = step) }
      puts peak.call - before
      100.times { Tannin.ones(2048, 2048).tap { _1[0..9].sum.item }.free }
      puts peak.call - before
    RUBY
    assert_operator peaks[0], :<, 16
    assert_operator peaks[1], :<, 400, "100 old copies would take 1,600 MB"
    assert_operator peaks[2], :<, 400, "so would 100 freed bases"
  end
end
