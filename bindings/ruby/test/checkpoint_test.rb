# frozen_string_literal: true

require_relative "test_helper"

# Saving a run, and going on with it.
class CheckpointTest < TanninTest
  # A model with dropout, on random batches, that accumulates two of them for each update.
  class Run
    include Tannin::NN

    attr_reader :model, :optimizer, :checkpoint

    def initialize(seed, width: 8)
      Tannin.manual_seed(seed)
      @model = Sequential.new(Linear.new(3, width), :gelu, Dropout.new, Linear.new(width, 3))
      @optimizer = Tannin::Optim::AdamW.new(model.parameters, lr: 0.1)
      @checkpoint = Tannin::Checkpoint.new(model, optimizer:)
      @accumulate = Tannin.compile do |x|
        model.call(x).mse_loss(x).tap { optimizer.accumulate(_1) }
      end
    end

    def losses(batches)
      batches.map do |batch|
        loss = @accumulate.call(Tannin.randn(4, 3, generator: Tannin.default_generator))
        optimizer.step if batch.odd?
        optimizer.lr *= 0.9
        loss.tobytes
      end
    end
  end

  # A run with a buffer, parameter groups, a scheduler that counts epochs, and a loader.
  class FullRun
    attr_reader :model, :optimizer, :loader

    def initialize(seed, scheduled: true, split: 1)
      Tannin.manual_seed(seed)
      @model = Tannin::NN::Linear.new(3, 3).tap { _1.register_buffer(:seen, 0) }
      groups = [{ params: model.parameters.take(split), lr: seed * 0.1, momentum: 0.5 },
                { params: model.parameters.drop(split), centered: true }]
      @optimizer = Tannin::Optim::RMSprop.new(groups)
      @scheduler = (Tannin::Optim::LRScheduler::StepLR.new(optimizer, 2) if scheduled)
      rows = Tannin.arange(21).sin.view(7, 3)
      @loader = Tannin::DataLoader.new(rows, batch_size: 3, shuffle: true)
      @step = Tannin.compile do |x|
        model.buffers.first.add!(x.size(0))
        model.call(x).mse_loss(x).tap { optimizer.minimize(_1) }
      end
    end

    def checkpoint = Tannin::Checkpoint.new(model, optimizer:, loader:)

    # The losses up to the end of the fourth epoch. The block is called after each step.
    def finish
      (loader.epoch...4).flat_map do
        losses = loader.map { |x| @step.call(x).item.tap { yield if block_given? } }
        losses.tap { @scheduler.step }
      end
    end
  end

  def setup
    @folder = Dir.mktmpdir
    @path = "#{@folder}/run.safetensors"
  end

  def teardown = FileUtils.remove_entry(@folder)

  def test_an_optimizer_that_has_the_weights_in_another_order_is_refused
    named = { a: Tannin.parameter([1]), b: Tannin.parameter([2]) }
    saved, other = [named.values, named.values.reverse].map do |weights|
      Tannin::Checkpoint.new(named, optimizer: Tannin::Optim::AdamW.new(weights))
    end
    Dir.mktmpdir do |folder|
      saved.save("#{folder}/run")
      assert_refused(Tannin::InvalidArgumentError, '["b","a"]') { other.load("#{folder}/run") }
    end
  end

  def test_so_is_another_order_of_parameters_that_are_saved_elsewhere
    named = { a: Tannin.parameter([1]), b: Tannin.parameter([2]), c: Tannin.parameter([3]) }
    saved, other = [named, named.slice(:a, :c, :b)].map do |weights|
      Tannin::Checkpoint.new(named.slice(:a), optimizer: Tannin::Optim::AdamW.new(weights))
    end
    saved.save(@path)
    assert_empty saved.load(@path)
    assert_refused(Tannin::InvalidArgumentError, '["a","c","b"]') { other.load(@path) }
  end

  def test_a_resumed_run_goes_on_bit_for_bit_even_between_two_accumulations
    first = Run.new(1)
    first.losses(0..4)
    first.checkpoint.save(@path, metadata: { batch: "5", "note" => "größer" })
    expected = [first.losses(5..11), first.model.state_dict, 6]

    second = Run.new(2)
    assert_equal({ "batch" => "5", "note" => "größer" }, second.checkpoint.load(@path))
    assert_equal expected, [second.losses(5..11), second.model.state_dict, second.optimizer.steps]
  end

  def test_groups_a_scheduler_buffers_and_a_loader_resume_from_any_step
    first = FullRun.new(1)
    losses = first.finish { first.checkpoint.save("#{@path}#{first.optimizer.steps}") }
    (1..12).each do |steps|
      second = FullRun.new(2).tap { _1.checkpoint.load("#{@path}#{steps}") }
      assert_equal [losses.drop(steps), first.model.state_dict],
                   [second.finish, second.model.state_dict]
    end
  end

  # The file was saved after step 4 of the test above. It must never be written again.
  def test_a_checkpoint_of_version_3_still_resumes
    run = FullRun.new(2)
    run.checkpoint.load("#{ROOT}/tests/fixtures/checkpoint_v3.safetensors")
    # The file's loader has a seed of 64 bits, which a new one would fold.
    whole = FullRun.new(1)
    whole.loader.instance_variable_set(:@seed, run.loader.instance_variable_get(:@seed))
    assert_close whole.finish.drop(4), Tannin.tensor(run.finish)
  end

  def test_a_run_with_other_groups_or_without_a_saved_part_is_refused
    run = FullRun.new(1).tap { _1.checkpoint.save(@path) }
    no_loader = Tannin::Checkpoint.new(run.model, optimizer: run.optimizer)
    { "groups of [1,1], and this one groups of [2,0]" => FullRun.new(2, split: 2).checkpoint,
      "with a scheduler" => FullRun.new(2, scheduled: false).checkpoint,
      "with a loader" => no_loader }.each do |phrase, own|
      assert_refused(Tannin::InvalidArgumentError, phrase) { own.load(@path) }
    end
    assert_empty Tannin::Checkpoint.new(run.model).load(@path)
    FullRun.new(2, scheduled: false).checkpoint.save(@path)
    assert_refused(Tannin::InvalidArgumentError, "no scheduler") { run.checkpoint.load(@path) }
  end

  def test_the_weights_load_without_the_rest_and_as_a_plain_file
    saved = Run.new(1).tap { _1.checkpoint.save(@path) }.model.state_dict
    model = Run.new(2).model
    Tannin::Checkpoint.new(model.named_parameters, generator: nil).load(@path)
    assert_equal saved, model.state_dict
    assert_equal saved, Tannin.load(@path).slice(*saved.keys)
  end

  def test_a_file_that_does_not_fit_changes_nothing
    Run.new(1, width: 9).checkpoint.save(@path)
    run = Run.new(2)
    before = run.model.state_dict
    assert_refused(Tannin::ShapeError, "0.weight", "[9, 3]") { run.checkpoint.load(@path) }
    Tannin.save(@path, before)
    assert_refused(Tannin::FormatError, "no checkpoint") { run.checkpoint.load(@path) }
    assert_refused(Tannin::FileError, "absent") { run.checkpoint.load("#{@folder}/absent") }
    assert_equal before, run.model.state_dict
  end

  def test_bad_arguments_are_refused_and_write_no_file
    run = Run.new(1)
    [{ epoch: 3 }, { epoch: "\xff" }, { "tannin.epoch" => "3" }].each do |metadata|
      assert_refused(Tannin::InvalidArgumentError, "epoch") do
        run.checkpoint.save(@path, metadata:)
      end
    end
    assert_refused(Tannin::InvalidArgumentError, "Parameters") do
      Tannin::Checkpoint.new(run.model.state_dict)
    end
    assert_refused(Tannin::TraceError) { Tannin.compile { run.checkpoint.save(@path) }.call }
    assert_empty Dir.children(@folder)
  end
end
