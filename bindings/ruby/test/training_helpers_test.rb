# frozen_string_literal: true

require "json"
require_relative "test_helper"

# Initializers, against tests/fixtures/modules_pytorch.py; a scheduled run; and the tape calls.
class TrainingHelpersTest < TanninTest
  include Tannin::NN
  include Tannin::Optim::LRScheduler

  FACTS = Tannin::TensorFile.new("#{ROOT}/tests/fixtures/modules_pytorch.safetensors").metadata

  def setup = Tannin.manual_seed(0)

  def fact(name) = JSON.parse(FACTS[name])

  # The mean magnitude tells a uniform distribution from a normal one, by 7% of the deviation.
  def assert_spread(expected, weight, tolerance, name)
    own = [weight.mean, weight.std, (weight - weight.mean).abs.mean].map(&:item)
    expected.zip(own) do |wanted, value|
      assert_in_delta wanted, value, tolerance * expected[1], name
    end
  end

  def test_initializers_spread_values_as_pytorchs_do
    weight = Tannin.parameter(Tannin.zeros(400, 50, 3, 2))
    fact("init").each do |name, options, expected|
      assert_same weight, Init.public_send(:"#{name}!", weight, **options.transform_keys(&:to_sym))
      assert_spread(expected, weight, 0.015, name)
    end
    fact("gains").each { |name, gain| assert_in_delta gain, Init.calculate_gain(name), 1e-12 }
  end

  def test_new_layers_spread_their_weights_as_pytorchs_do
    layers = { "conv1d" => Conv1d.new(8, 4000, 3), "lstm" => LSTM.new(8, 1000),
               "gru" => GRU.new(8, 1200),
               "transpose" => ConvTranspose2d.new(8, 4000, 3, groups: 2) }
    fact("fresh").merge("transpose" => fact("fresh_transpose")).each do |name, spreads|
      spreads.zip(layers[name].parameters) do |expected, own|
        assert_spread(expected, own, 0.07, name)
      end
    end
  end

  def test_constants_reach_a_compiled_function_and_keep_the_type
    weight = Tannin.parameter([5, 5], dtype: :float16)
    sum = Tannin.compile { weight.sum }
    seen = [[:zeros!], [:ones!], [:constant!, 1.5]].map do |name, *value|
      Init.public_send(name, weight, *value) && sum.call.item
    end
    assert_equal [[0, 2, 3], :float16], [seen, Init.normal!(weight).dtype]
  end

  def test_a_seed_or_a_generator_repeats_the_values
    weight = Tannin.parameter(Tannin.zeros(3, 3))
    [-> { Tannin.manual_seed(1) && Init.xavier_uniform!(weight) },
     -> { Init.kaiming_normal!(weight, generator: Tannin::Generator.new(seed: 1)) }].each do |draw|
      assert_equal draw.call.to_a, draw.call.to_a
    end
  end

  def test_an_initializer_that_is_refused_changes_nothing
    weight = Tannin.parameter([[7]])
    counts = Tannin.parameter([1], dtype: :int32)
    { "whole Parameter" => -> { Init.zeros!(weight[0]) },
      "val" => -> { Init.constant!(weight, "1") },
      "b must" => -> { Init.uniform!(weight, a: 2) }, "std" => -> { Init.normal!(weight, std: -1) },
      "mode" => -> { Init.kaiming_normal!(weight, mode: :fan) },
      ":relu" => -> { Init.kaiming_uniform!(weight, nonlinearity: :gelu) },
      "two axes" => -> { Init.xavier_normal!(Tannin.parameter([1])) },
      "float" => -> { Init.uniform!(counts) }, "int32" => -> { Init.constant!(counts, 0.5) },
      "outside" => -> { Tannin.compile { Init.ones!(weight) }.call } }.each do |phrase, call|
      assert_refused(Tannin::Error, phrase, &call)
    end
    assert_equal [7, 1], [weight.item, counts.item]
  end

  # A new model's checkpoint, and a lambda that trains it for a step and gives the loss.
  def scheduled_run
    model = GRU.new(1, 2)
    optimizer = Tannin::Optim::AdamW.new(model.parameters)
    parts = [LinearLR.new(optimizer, total_iters: 3), CosineAnnealingLR.new(optimizer, 5)]
    scheduler = SequentialLR.new(optimizer, parts, [3])
    step = Tannin.compile { model.call(Tannin.ones(3, 1)).first.sum.tap { optimizer.minimize(_1) } }
    [Tannin::Checkpoint.new(model, optimizer:), -> { step.call.item.tap { scheduler.step } }]
  end

  def test_a_scheduled_run_resumes_bit_for_bit
    (saved, first), (loaded, second) = Array.new(2) { scheduled_run }
    2.times { first.call }
    Dir.mktmpdir do |folder|
      saved.save("#{folder}/run.safetensors")
      loaded.load("#{folder}/run.safetensors")
    end
    assert_equal Array.new(6) { first.call }, Array.new(6) { second.call }
  end

  def test_pytorchs_tape_calls_say_what_to_write_instead
    model = Linear.new(1, 1)
    [-> { model.weight.sum.backward(retain_graph: true) },
     -> { Tannin::Session.new.input([1]).backward },
     -> { Tannin.compile { model.weight.sum.backward }.call }, -> { model.zero_grad },
     -> { Tannin::Optim::SGD.new(model.parameters).zero_grad(set_to_none: true) }].each do |call|
      assert_refused(Tannin::TraceError, "Tannin.compile", "optimizer.minimize(loss)", &call)
    end
    assert_refused(Tannin::TraceError, "detach", "requires_grad!") { Tannin.no_grad { flunk } }
  end
end
