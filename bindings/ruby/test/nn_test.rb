# frozen_string_literal: true

require_relative "test_helper"

# What every module does: its names, its state and its modes.
class NNTest < TanninTest
  include Tannin::NN

  # It holds its members in every way that one can.
  class Model < Tannin::NN::Module
    attr_reader :stack, :gain, :head

    def initialize
      super
      @gain = Tannin.parameter([2])
      @stack = [Tannin::NN::Linear.new(2, 2), [Tannin::NN::Dropout.new]]
      @head = Tannin::NN::Linear.new(2, 2, bias: false).tap { _1.weight = @stack[0].weight }
      @extra = { bias: Tannin.parameter([0, 0]), constant: Tannin.ones(2), owner: self }
    end
  end

  def setup = @model = Model.new

  def test_parameters_are_named_by_their_paths_and_a_shared_one_is_listed_once
    names = %w[gain stack.0.weight stack.0.bias extra.bias]
    assert_equal names, @model.named_parameters.keys
    assert_equal [*names, "head.weight"].sort, @model.state_dict.keys.sort
    assert_equal [4, 4], [@model.parameters.size, @model.modules.size]
    assert_equal <<~TEXT.chomp, @model.inspect
      #<NNTest::Model with 9 weights (gain: [1], extra.bias: [2])>
        stack.0: Linear(weight: [2, 2], bias: [2])
        stack.1.0: Dropout(p: 0.5)
        head: Linear(weight: the same as stack.0.weight)
        extra.owner: the same as the root
    TEXT
  end

  def test_a_state_dict_keeps_its_values_and_loads_from_a_file_in_another_type
    state = @model.state_dict
    @model.gain.assign([5])
    Dir.mktmpdir do |folder|
      halves = state.except("stack.0.weight").transform_values { _1.to(:float16) }
      Tannin.save("#{folder}/m.safetensors", halves)
      report = @model.load_state_dict(Tannin.load("#{folder}/m.safetensors"))
      assert_equal({ missing_keys: [], unexpected_keys: [] }, report)
      assert_equal [[2], halves["head.weight"].to_a], [@model.gain.to_a, @model.head.weight.to_a]
    end
  end

  def test_a_state_dict_that_does_not_fit_changes_nothing
    before = @model.state_dict
    other = Model.new.state_dict.merge("gain" => Tannin.tensor([7]))
    [[other.except("extra.bias").merge(more: Tannin.ones(1)), 'missing: "extra.bias"', '"more"'],
     [other.merge("extra.bias" => Tannin.ones(3)), "extra.bias", "[3]", "[2]"],
     [other.merge("extra.bias" => Tannin.ones(2).tap(&:free)), "extra.bias", "free"],
     [other.merge("extra.bias" => [1, 1]), "extra.bias", "Tannin.tensor"],
     [other.merge("head.weight" => Tannin.ones(2, 2)), "one parameter"]].each do |state, *phrases|
      assert_refused(Tannin::Error, *phrases) { @model.load_state_dict(state) }
      assert_equal before, @model.state_dict
    end
  end

  def test_a_load_that_is_not_strict_reports_what_it_passed_over
    swapped = { "extra.bias": @model.stack[0].bias, "stack.0.bias": @model.parameters.last }
    expected = swapped.values.map(&:to_a)
    report = @model.load_state_dict(swapped.merge(more: Tannin.ones(1)), strict: false)
    assert_equal %w[gain stack.0.weight head.weight], report[:missing_keys]
    assert_equal %w[more], report[:unexpected_keys]
    assert_equal expected, @model.state_dict.values_at("extra.bias", "stack.0.bias").map(&:to_a)
  end

  def test_a_compiled_function_follows_the_mode_with_one_trace_for_each
    inner = Tannin.compile { |x| @model.stack[1][0].call(x) }
    outer = Tannin.compile { |x| inner.call(x).max }
    seen = %i[train eval train eval].map do |mode|
      @model.public_send(mode)
      outer.call(Tannin.ones(99)).item
    end
    assert_equal [2, 1, 2, 1], seen
    assert_equal({ hits: 2, misses: 2, plans: 2 }, outer.stats.except(:bytes))
  end

  def test_traces_for_each_mode_count_towards_the_capacity
    f = Tannin.compile(plan_capacity: 1) { |x| @model.training? ? x : -x }
    seen = [true, false, true].map { @model.train(_1) && f.call(1.0).item }
    assert_equal [[1, -1, 1], 1], [seen, f.stats[:plans]]
  end

  def test_attention_drops_weights_only_in_training_mode
    layer = MultiheadAttention.new(4, 2, dropout: 0.5)
    f = Tannin.compile { |x| layer.call(x) }
    x = Tannin.randn(9, 4)
    refute_equal f.call(x), f.call(x)
    layer.eval
    assert_equal f.call(x), f.call(x)
  end

  def test_evaluation_shares_the_weights_that_training_writes_and_frozen_layers_stay
    model = Sequential.new(Linear.new(2, 8), :tanh, Linear.new(8, 1))
    x = Tannin.tensor([[0, 1], [1, 0]])
    loss = Tannin.compile { model.call(x).mse_loss(Tannin.tensor([[3], [-3]])) }
    optimizer = Tannin::Optim::AdamW.new(model.parameters, lr: 0.1)
    step = Tannin.compile { optimizer.minimize(loss.call) }
    step.call
    before = [loss.call.item, model[0].requires_grad!(false).state_dict]
    5.times { step.call }
    assert_operator loss.call.item, :<, before.first
    assert_equal before.last, model[0].state_dict
  end

  def test_what_a_replay_would_not_repeat_is_refused_inside_a_block
    [-> { @model.eval }, -> { @model.state_dict }, -> { @model.load_state_dict({}) },
     -> { @model.requires_grad!(false) }, -> { Linear.new(1, 1) }].each do |once|
      assert_refused(Tannin::TraceError, "outside the block") { Tannin.compile(&once).call }
    end
  end

  def test_a_layer_that_is_given_no_tensor_says_how_to_make_one
    layers = [Linear.new(2, 2), Conv2d.new(1, 1, 1), Dropout.new, Dropout.new.eval,
              LayerNorm.new(2), RMSNorm.new(2), MultiheadAttention.new(2, 1), Embedding.new(2, 2)]
    layers.product([[[1, 0]], nil]) do |layer, input|
      assert_refused(Tannin::InvalidArgumentError, "Tannin.tensor") { layer.call(input) }
    end
  end

  def test_bad_settings_are_refused_by_name
    { "in_features" => -> { Linear.new(0, 1) }, "bias" => -> { Linear.new(1, 1, bias: 0) },
      "num_heads" => -> { MultiheadAttention.new(6, 4) }, "0 to 1" => -> { Dropout.new(p: 2) },
      "groups" => -> { Conv2d.new(4, 3, 1, groups: 2) }, "size" => -> { LayerNorm.new([2, 2]) },
      "kernel_size" => -> { Conv2d.new(1, 1, [1, 2, 3]) }, "mode" => -> { @model.train(nil) },
      "layer 0" => -> { Sequential.new([@model]) } }.each do |phrase, make|
      assert_refused(Tannin::InvalidArgumentError, phrase, &make)
    end
  end
end
