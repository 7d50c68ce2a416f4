# frozen_string_literal: true

require_relative "test_helper"

# Shuffling and batching.
class DataLoaderTest < TanninTest
  ROWS = Tannin.arange(10, dtype: :int32)

  def loader(data = ROWS, **options) = Tannin::DataLoader.new(data, **options)

  def test_batches_come_in_order_and_in_the_form_of_the_data
    assert_equal [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]], loader(batch_size: 4).map(&:to_a)
    assert_equal [3, 2], [false, true].map { loader(batch_size: 4, drop_last: _1).each.size }
    assert_equal 2, loader(batch_size: 4, drop_last: true).count
    data = { x: Tannin.ones(10, 2, 3, dtype: :float16), later: ROWS > 0, id: ROWS }
    batch = loader(data, batch_size: 2).first
    assert_equal [[2, 2, 3], [false, true]], [batch[:x].shape, batch[:later].to_a]
    assert_equal %i[bool int32], batch.values_at(:later, :id).map(&:dtype)
  end

  def test_each_epoch_is_a_new_order_of_all_the_rows_that_the_seed_repeats
    epochs = lambda do |**options|
      pairs = loader([ROWS, ROWS * 2], batch_size: 3, shuffle: true, **options)
      Array.new(3) { pairs.flat_map { |x, y| x.to_a.tap { assert_equal (x * 2).to_a, y.to_a } } }
    end
    orders = epochs.call(seed: 1)
    assert_equal [[ROWS.to_a], 3], [orders.map(&:sort).uniq, orders.uniq.size]
    assert_equal orders, epochs.call(seed: 1)
    refute_equal orders, epochs.call(seed: 2)
    assert_equal(*Array.new(2) { Tannin.manual_seed(5) && epochs.call })
  end

  def test_a_pass_that_is_left_early_counts_as_an_epoch
    left, whole = Array.new(2) { loader(batch_size: 5, shuffle: true, seed: 1) }
    left.first
    whole.to_a
    assert_equal [whole.to_a, 2], [left.to_a, left.epoch]
  end

  def test_no_seed_gives_two_epochs_one_order
    [0, 1, 1 << 32, (1 << 62) + 5, (1 << 64) - 1].each do |seed|
      rows = loader(batch_size: 10, shuffle: true, seed:)
      assert_equal 4, Array.new(4) { rows.map(&:to_a) }.uniq.size
    end
  end

  def test_a_pass_inside_another_leaves_the_position_that_a_checkpoint_saves
    rows, resumed = Array.new(2) { loader(batch_size: 4, shuffle: true, seed: 1) }
    checkpoint = ->(own) { Tannin::Checkpoint.new({ w: Tannin.parameter(1) }, loader: own) }
    Dir.mktmpdir do |folder|
      seen = rows.each_with_index.map do |batch, index|
        assert_equal [3, [4]], [rows.count, rows.first.shape]
        checkpoint.call(rows).save("#{folder}/run") if index.zero?
        batch
      end
      checkpoint.call(resumed).load("#{folder}/run")
      assert_equal [seen.drop(1), 1, 1], [resumed.to_a, resumed.epoch, rows.epoch]
    end
  end

  def test_replicas_share_equally_the_batches_of_one_process
    shares = Array.new(3) { loader(batch_size: 2, shuffle: true, num_replicas: 3, rank: _1) }
    whole = loader(batch_size: 6, shuffle: true, seed: 0).map(&:to_a)
    batches = shares.map { _1.map(&:to_a) }.transpose
    assert_equal [whole.first, whole.last.first(3)], batches.map { _1.transpose.flatten }
  end

  def test_bad_data_and_settings_are_refused
    assert_refused(Tannin::ShapeError, "[[10], [9]]") { loader([ROWS, ROWS[1..]]) }
    assert_refused(Tannin::ShapeError, "[[]]") { loader(ROWS.sum) }
    assert_refused(Tannin::InvalidArgumentError, "tensors") { loader([[1, 2], [3, 4]]) }
    { "batch_size" => { batch_size: 0 }, "seed" => { seed: -1 }, "shuffle" => { shuffle: 1 },
      "rank" => { rank: 1 }, "no batch" => { batch_size: 11, drop_last: true } }.each do |word, bad|
      assert_refused(Tannin::InvalidArgumentError, word) { loader(**bad) }
    end
    assert_refused(Tannin::TraceError, "outside") { Tannin.compile { loader.first }.call }
  end
end
