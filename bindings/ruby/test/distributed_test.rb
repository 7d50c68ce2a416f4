# frozen_string_literal: true

require "json"
require_relative "test_helper"

# Data-parallel training, on ranks that meet in this machine's shared memory.
class DistributedTest < TanninTest
  # A container may have only root.
  LOCAL = { "OMPI_MCA_plm" => "isolated", "OMPI_MCA_pml" => "ob1", "OMPI_MCA_btl" => "self,vader",
            "OMPI_MCA_btl_vader_single_copy_mechanism" => "none",
            "OMPI_MCA_oob_tcp_if_include" => "127.0.0.0/8", "OMPI_ALLOW_RUN_AS_ROOT" => "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM" => "1", "TANNIN_NUM_THREADS" => "1" }.freeze

  # With an argument it is one of several ranks, and each of those begins with other weights.
  TRAIN = <<~RUBY
    world = Tannin::Distributed.init if ARGV.any?
    rank, ranks = world ? [world.rank, world.world_size] : [0, 1]
    Tannin.manual_seed(rank)
    model = Tannin::NN::Sequential.new(Tannin::NN::Linear.new(3, 8), :tanh, Tannin::NN::Linear.new(8, 2))
    optimizer = Tannin::Optim::SGD.new(model.parameters, lr: 0.1, momentum: 0.9, max_norm: 0.5)
    x = Tannin.randn(44, 3, seed: 1)
    loader = Tannin::DataLoader.new([x, (x.sum(1) > 0).int], batch_size: 8 / ranks, shuffle: true,
                                    seed: 2, num_replicas: ranks, rank:)
    world&.broadcast(model)
    backward = Tannin.compile { |rows, y| model.call(rows).cross_entropy(y).tap { optimizer.accumulate(_1) } }
    losses = loader.cycle(3).map do |rows, y|
      loss = backward.call(rows, y)
      world&.average_gradients(optimizer)
      optimizer.step
      (world ? world.all_reduce(loss, op: :mean) : loss).item
    end
    File.write("rank\#{rank}-of-\#{ranks}", (losses + model.parameters.flat_map { _1.to_a.flatten }).inspect)
  RUBY

  def setup = @folder = Dir.mktmpdir

  def teardown = FileUtils.remove_entry(@folder)

  def launch(script, *arguments, ranks: 2)
    mpirun = ranks ? %W[mpirun --oversubscribe --bind-to none --timeout 60 -n #{ranks}] : []
    Open3.capture2e(LOCAL, *mpirun, RbConfig.ruby, "-w", "-I#{ROOT}/bindings/ruby/lib", "-rtannin",
                    "-e", script, *arguments, chdir: @folder)
  rescue Errno::ENOENT
    skip "Open MPI is not installed; scripts/setup.sh mpi installs it"
  end

  def assert_launched(...)
    output, status = launch(...)
    assert_predicate status, :success?, output
    output
  end

  def result(name) = JSON.parse(File.read("#{@folder}/#{name}"))

  def test_two_ranks_match_one_process_on_the_doubled_batch
    assert_launched(TRAIN, "parallel")
    assert_launched(TRAIN, ranks: nil)
    alone = result("rank0-of-1")
    assert_operator alone[17], :<, alone[0] / 2
    assert_equal result("rank0-of-2"), result("rank1-of-2")
    assert_close alone, Tannin.tensor(result("rank0-of-2"))
    assert_launched(TRAIN, "parallel", ranks: nil)
    assert_equal alone, result("rank0-of-1")
  end

  def test_values_are_combined_and_a_weight_that_one_rank_reaches_is_updated_on_all
    output = assert_launched(<<~RUBY)
      world = Tannin::Distributed.init
      own = Tannin.tensor([1, -2], dtype: :int32) * (world.rank + 1)
      reduced = %i[sum mean max min].map { world.all_reduce(own, op: _1).to_a }
      weights = Array.new(3) { Tannin.parameter([8]) }
      optimizer = Tannin::Optim::SGD.new(weights, lr: 0.5, weight_decay: 1)
      Tannin.compile { optimizer.accumulate(weights[world.rank].sum * (4 * world.rank)) }.call
      world.average_gradients(optimizer)
      optimizer.step
      sent = world.broadcast(Tannin.parameter(own), src: 1).to_a
      world.barrier
      p [*reduced, weights.map(&:item), sent] if world.rank == 1
    RUBY
    assert_equal [[3, -6], [1.5, -3], [2, -2], [1, -4], [4, 3, 8], [2, -4]], JSON.parse(output)
  end

  def test_ranks_that_fall_out_of_step_end_with_the_cause_and_do_not_hang
    { "world.all_reduce(Tannin.ones(1 + world.rank))" => "other shapes",
      "world.barrier if world.rank == 1" => "as many batches",
      "world.rank == 1 ? raise('no data') : world.barrier" => "no data" }.each do |line, phrase|
      output, status = launch("world = Tannin::Distributed.init; #{line}")
      refute_predicate status, :success?
      assert_includes output, phrase
      refute_includes output, "time limit"
    end
  end

  def test_without_the_library_the_error_says_how_to_get_it
    env = { "TANNIN_MPI_LIBRARY" => "#{@folder}/libmpi.so" }
    output, = ruby("-rtannin", "-e", "Tannin::Distributed.init", env:)
    assert_match(/needs Open MPI.*libmpi.so; install it.*Tannin::BackendError/, output)
    assert_refused(Tannin::StateError, "init first") { Tannin::Distributed.rank }
  end
end
