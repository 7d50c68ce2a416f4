# frozen_string_literal: true

require_relative "test_helper"

# What a module saves but does not train.
class ModuleBuffersTest < TanninTest
  # It counts its calls.
  class Counter < Tannin::NN::Module
    attr_accessor :calls, :scale

    def initialize
      super
      @weight = Tannin.parameter([2])
      register_buffer("calls", [0])
      register_buffer(:scale, [3], persistent: false)
    end

    def forward(x) = (x * @weight * @scale).tap { @calls.add!(1) }
  end

  def setup = @model = Tannin::NN::Sequential.new(Counter.new)

  def names(model) = [model.named_parameters, model.named_buffers, model.state_dict].map(&:keys)

  def test_buffers_are_saved_and_copied_but_are_no_parameters
    [@model, @model.dup, Marshal.load(Marshal.dump(@model))].each do |model|
      assert_equal [%w[0.weight], %w[0.calls 0.scale], %w[0.weight 0.calls]], names(model)
      assert model.requires_grad!.buffers.none?(&:requires_grad?)
    end
    @model.dup.call(Tannin.ones(1))
    assert_equal 0, @model[0].calls.item
    assert_match(/with 1 weights.*calls: \[1\]/m, @model.inspect)
  end

  def test_a_training_step_updates_them_and_a_state_dict_or_a_checkpoint_brings_them_back
    optimizer = Tannin::Optim::SGD.new(@model.parameters, lr: 0.5)
    step = Tannin.compile { optimizer.minimize(@model.call(Tannin.ones(1)).sum) }
    2.times { step.call }
    copies = Array.new(2) { Tannin::NN::Sequential.new(Counter.new) }
    copies.first.load_state_dict(@model.state_dict)
    Dir.mktmpdir do |folder|
      Tannin::Checkpoint.new(@model).save("#{folder}/run")
      Tannin::Checkpoint.new(copies.last).load("#{folder}/run")
    end
    copies.each { assert_equal [-1, 2], _1.state_dict.values.map(&:item) }
    assert_refused(Tannin::InvalidArgumentError, 'missing: "0.calls"') do
      @model.load_state_dict(@model.state_dict.except("0.calls"))
    end
  end

  def test_a_buffer_that_is_set_stays_a_buffer
    counter = @model[0]
    counter.calls = nil
    assert_equal %w[0.weight], @model.state_dict.keys
    counter.calls = [1, 2]
    counter.instance_variable_set(:@scale, Tannin.ones(2))
    assert_equal [%w[0.weight], %w[0.calls 0.scale], %w[0.weight 0.calls]], names(@model)
    assert @model.buffers.none?(&:requires_grad?)
    assert_refused(Tannin::InvalidArgumentError, '"a.b"') { counter.register_buffer("a.b", 1) }
  end
end
