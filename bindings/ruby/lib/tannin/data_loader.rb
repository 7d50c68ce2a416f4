# frozen_string_literal: true

module Tannin
  # Batches of the rows of some tensors. Each pass is an epoch, in an order that depends only on the
  # seed and the epoch's number, so a {Checkpoint} can hold the position in it.
  #
  # @example
  #   loader = Tannin::DataLoader.new([images, labels], batch_size: 64, shuffle: true)
  #   3.times { loader.each { |x, y| step.call(x, y) } }
  class DataLoader
    include Enumerable

    # @return [Integer] how many passes have ended, or were left for another
    attr_reader :epoch

    # @param data [Tensor, Array<Tensor>, Hash{Object => Tensor}] all of one length along the first
    #   axis. A batch has the same form.
    # @param drop_last [Boolean] leaves out a last batch that is short, and so a second trace
    # @param seed [Integer, nil] by default one from Ruby's own generator, so {Tannin.manual_seed}
    #   governs it; or with several replicas, 0
    # @param num_replicas [Integer] how many processes share the rows. All get as many, so up to
    #   +num_replicas - 1+ rows are left out of each epoch.
    # @param rank [Integer] which of those processes this is
    def initialize(data, batch_size: 1, shuffle: false, drop_last: false, seed: nil,
                   num_replicas: 1, rank: 0)
      @data = data.is_a?(Tensor) ? data : data.dup
      @rows = count_rows
      @batch_size = Setting.integer("batch_size", batch_size, 1)
      @shuffle = Setting.boolean("shuffle", shuffle)
      @drop_last = Setting.boolean("drop_last", drop_last)
      share(num_replicas, rank)
      @seed = checked_seed(seed || (shuffle && num_replicas == 1 ? Generator.any_seed : 0))
      @epoch = @used = 0
    end

    # Yields the batches of the next epoch. After {Checkpoint#load}, it yields those that were left
    # of the saved one.
    # @return [self, Enumerator]
    def each
      return enum_for(:each) { size } unless block_given?

      Trace.forbid("a loader's each")
      pass do
        begin_pass.drop(@used / @replicas).each_slice(@batch_size) do |rows|
          # A checkpoint that the block saves goes on after this batch.
          @used += rows.size * @replicas
          yield batch(rows)
        end
        end_pass
      end
      self
    end

    # @return [Integer] the number of batches in an epoch
    def size = (rows_per_rank + @batch_size - 1) / @batch_size
    alias length size

    def inspect = "#<#{self.class} of #{size} batches, in epoch #{epoch}>"

    private

    def count_rows
      tensors = Gradients.list(@data, "data")
      lengths = tensors.map { _1.shape.first if _1.is_a?(Tensor) }
      return lengths.first if lengths.first && lengths.uniq.one?

      raise ShapeError, "the data have shapes #{tensors.map(&:shape)}; give Tensors with one row " \
                        "for each sample, along the first axis"
    end

    def share(replicas, rank)
      @replicas = Setting.integer("num_replicas", replicas, 1)
      @rank = Setting.check("rank", Setting.integer("rank", rank), 0...replicas,
                            "from 0 to #{replicas - 1}")
      return if size.positive?

      raise InvalidArgumentError, "#{@rows} rows make no batch of #{@batch_size} for #{replicas} " \
                                  "replicas; give more rows, or a smaller batch without drop_last"
    end

    # It is folded to 32 bits. Ruby drops the top word of a seed if that is 1, so a longer one would
    # give epoch 1 the order of epoch 0. A checkpoint's seed is used as it was saved.
    def checked_seed(seed)
      Setting.check("seed", Setting.integer("seed", seed), 0...(1 << 64), "from 0 to 2**64 - 1")
      seed.divmod(1 << 32).reduce(:^)
    end

    def rows_per_rank = (@rows / @replicas).then { @drop_last ? _1 - (_1 % @batch_size) : _1 }

    # A pass inside another, such as an evaluation in the middle of an epoch, leaves the position
    # as it was.
    def pass
      outer = @fiber
      position = [@epoch, @used] if outer.equal?(@fiber = Fiber.current)
      yield
    ensure
      @fiber = (outer if position)
      @epoch, @used = position if position
    end

    # This rank's rows, in order. A pass that was left halfway is not taken up again.
    def begin_pass
      end_pass if @used.positive? && !@resumed
      @resumed = false
      order = (0...@rows).to_a
      order.shuffle!(random: Random.new((@epoch << 64) | @seed)) if @shuffle
      Array.new(rows_per_rank) { order[(_1 * @replicas) + @rank] }
    end

    def end_pass
      @epoch += 1
      @used = 0
    end

    def batch(rows)
      index = Tannin.tensor(rows, dtype: :int32)
      Gradients.map(@data, "data") { |tensors| tensors.map { _1.index_select(0, index) } }
    end

    def state
      { "seed" => [@seed].pack("Q<").unpack("l<2"), "epoch" => @epoch, "rows_used" => @used }
        .transform_values { Tannin.parameter(_1, dtype: :int32) }
    end

    def restore(state)
      @seed = state["seed"].to_a.pack("l<2").unpack1("Q<")
      @epoch, @used = state.values_at("epoch", "rows_used").map { [_1.item, 0].max }
      @resumed = true
    end
  end
end
