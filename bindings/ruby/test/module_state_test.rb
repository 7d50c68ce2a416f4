# frozen_string_literal: true

require_relative "test_helper"

# Setting, replacing, copying, loading and snapshotting a module's state.
class ModuleStateTest < TanninTest
  include Tannin::NN

  # A module as a user writes one.
  class Stack < Tannin::NN::Module
    attr_accessor :layers, :named, :gain, :scale, :last, :calls

    def initialize(layer)
      super()
      @layers = [layer]
      @named = {}
      @gain = Tannin.parameter([1])
      @scale = 1
      @calls = 0
    end

    def forward(x)
      @calls += 1
      [*layers, *named.values, *last].reduce(x * gain * scale) { |h, layer| layer.call(h) }
    end

    def fast = @fast ||= Tannin.compile { forward(_1) }
  end

  def linear(weight) = Linear.new(1, 1, bias: false).tap { _1.weight = [[weight]] }

  def one = Tannin.ones(1)

  def test_a_weight_that_is_set_stays_a_parameter_that_its_optimizer_trains
    layer = Linear.new(1, 1)
    sgd = Tannin::Optim::SGD.new(layer.parameters, lr: 1)
    step = Tannin.compile { sgd.minimize(layer.call(one).sum) }
    step.call
    layer.weight = Tannin.ones(1, 1) * 7
    layer.bias = Tannin.zeros(1)
    step.call
    assert_equal({ "weight" => [[6]], "bias" => [-1] }, layer.state_dict.transform_values(&:to_a))
  end

  def test_every_layers_weights_can_be_set_to_any_shape_or_type
    [Linear.new(1, 1, bias: false), Embedding.new(1, 1), Conv2d.new(1, 1, 1), LayerNorm.new(1),
     RMSNorm.new(1), MultiheadAttention.new(1, 1), Stack.new(nil)].each do |layer|
      names = %w[weight bias in_proj_weight in_proj_bias gain].select { layer.respond_to?(_1) }
      names.each { layer.public_send("#{_1}=", Tannin.full([3], 2, dtype: :float16)) }
      assert_equal [[2, 2, 2]] * names.size, layer.named_parameters.values_at(*names).map(&:to_a)
    end
  end

  def test_a_plain_tensor_in_a_layers_own_variable_is_a_parameter_and_frozen_stays_frozen
    layer = linear(1).requires_grad!(false)
    layer.weight = Tannin.ones(2, 1)
    refute_predicate layer.weight, :requires_grad?
    layer.instance_variable_set(:@weight, Tannin.ones(3, 1))
    assert_equal [[3, 1]], layer.parameters.map(&:shape)
    assert_refused(Tannin::TraceError, "weight=") { Tannin.compile { layer.weight = _1 }.call(one) }
  end

  def test_a_compiled_function_follows_each_change_of_a_member
    model = Stack.new(linear(2))
    f = Tannin.compile { model.call(_1) }
    { -> {} => 2, -> { model.layers[0].weight = Tannin.parameter([[7]]) } => 7,
      -> { model.layers[0].bias = one } => 8, -> { model.layers[0] = linear(3) } => 3,
      -> { model.layers << linear(2) } => 6, -> { model.layers = [] } => 1,
      -> { model.named[:a] = linear(5) } => 5, -> { model.named[:b] = linear(2) } => 10,
      -> { model.named[:a] = linear(1) } => 2, -> { model.last = linear(2) } => 4,
      -> { model.scale = 3 } => 12, -> { model = linear(9) } => 9 }.each do |change, expected|
      change.call
      2.times { assert_equal [expected], f.call(one).to_a }
    end
    assert_equal({ hits: 12, misses: 12, plans: 1 }, f.stats.except(:bytes))
  end

  def test_it_follows_a_member_that_it_reads_without_a_call_and_its_own_variables
    model = Stack.new(linear(2))
    w = [Tannin.parameter([1])]
    @w = Tannin.parameter([1])
    inner = Tannin.compile { _1 * w[0] * @w }
    f = Tannin.compile { inner.call(_1).linear(model.layers[0].weight) }
    { -> {} => 2, -> { model.layers[0].weight = Tannin.parameter([[7]]) } => 7,
      -> { model.layers = [linear(3)] } => 3, -> { w[0] = Tannin.parameter([2]) } => 6,
      -> { @w = Tannin.parameter([2]) } => 12 }.each do |change, expected|
      change.call
      assert_equal [expected], f.call(one).to_a
    end
  end

  # Its settings are in collections, and it has a method besides +forward+.
  class Mixer < Tannin::NN::Module
    attr_accessor :shares, :options, :mode, :beta, :log

    def initialize
      super
      @gain = Tannin.parameter([1])
      @shares = [1.0]
      @options = { factors: [1] }.freeze
      @mode = +"a"
      @beta = 1
      @log = []
    end

    def forward(x) = x * @gain * (shares.sum * options[:factors].sum * mode.size * beta)

    def loss(x) = forward(x).tap { log << x.shape }
  end

  def test_it_follows_settings_in_collections_and_those_of_a_module_that_it_does_not_call
    %i[call loss].each do |entry|
      model = Mixer.new
      f = Tannin.compile { model.public_send(entry, _1) }
      { -> {} => 1, -> { model.beta = 2 } => 2, -> { model.shares = [2.0] } => 4,
        -> { model.shares << 1.0 } => 6, -> { model.options[:factors][0] = 2 } => 12,
        -> { model.options = { factors: [3] } } => 18, -> { model.mode << "b" } => 36,
        -> { model.shares = [2.0, 1.0] } => 36 }.each do |change, expected|
        change.call
        2.times { assert_equal [expected], f.call(one).to_a }
      end
      assert_equal 7, f.stats[:misses]
    end
  end

  def test_a_collection_that_is_large_or_holds_itself_is_watched_only_for_replacement
    model = Mixer.new.tap { _1.shares = [1] * 5000 }
    model.log << model.log
    f = Tannin.compile { model.call(_1) }
    assert_equal [5000], f.call(one).to_a
    model.shares = [2] * 5000
    2.times { assert_equal [10_000], f.call(one).to_a }
    assert_equal 2, f.stats[:misses]
  end

  def test_what_the_block_does_not_depend_on_needs_no_new_trace
    model = Stack.new(linear(2))
    f = Tannin.compile { model.call(_1) }
    3.times do
      [1, 2].each { f.call(Tannin.ones(_1, 1)) }
      model.eval.train.layers[0].weight = Tannin.ones(1, 1)
    end
    assert_equal [2, 2], [f.stats[:misses], model.calls]
  end

  def test_an_optimizer_that_would_never_train_a_replacement_is_refused
    [-> { _1.layers[0].weight = Tannin.parameter([[7]]) }, -> { _1.last = linear(1) }].each do |set|
      model = Stack.new(linear(2)).tap { _1.last = linear(1) }
      sgd = Tannin::Optim::SGD.new(model.parameters)
      step = Tannin.compile { sgd.minimize(model.call(one).sum) }
      step.call
      set.call(model)
      assert_refused(Tannin::TraceError, "make the optimizer again") { step.call }
    end
  end

  def test_a_copy_keeps_its_values_its_ties_and_what_is_frozen
    model = Stack.new(linear(2)).eval
    model.named[:head] = linear(0).tap { _1.weight = model.layers[0].weight }
    model.gain.requires_grad = false
    [model.dup, model.clone].each do |copy|
      model.layers[0].weight.assign([[3]])
      assert_equal [4], copy.call(one).to_a
      assert_same copy.layers[0].weight, copy.named[:head].weight
      assert_equal [[true, false], false], [copy.parameters.map(&:requires_grad?), copy.training?]
    end
    assert_equal [9], model.call(one).to_a
  end

  def test_code_that_was_made_in_a_module_uses_the_copys_members
    model = Stack.new(linear(2))
    model.instance_eval { @layers << ->(x) { x * gain } }
    assert_equal [2], model.fast.call(one).to_a
    copy = model.dup.dup
    model.gain.assign([3])
    copy.gain.assign([2])
    assert_equal [[18], [8]], [model, copy].map { _1.fast.call(one).to_a }
  end

  def test_another_thread_sees_all_of_a_load_or_none
    model = Sequential.new(*(1..8).map { Linear.new(64, 64, bias: false) })
    states = [0, 1].map { |n| model.state_dict.transform_values { Tannin.full(_1.shape, n) } }
    corners = Tannin.compile { Tannin.cat(model.parameters.map { _1[0, 0..0] }) }
    model.load_state_dict(states[0])
    loader = Thread.new { 300.times { model.load_state_dict(states[_1 % 2]) && Thread.pass } }
    while loader.alive?
      assert_equal 1, corners.call.to_a.uniq.size
      Thread.pass
    end
    loader.join
  end

  # It runs a block when Marshal comes to it.
  Interruption = Struct.new(:action) do
    def marshal_dump = action.call && nil
    def marshal_load(_) = nil
  end

  def test_a_dump_is_of_the_moment_at_which_it_began
    first, last = [2, 3].map { linear(_1) }
    sgd = Tannin::Optim::SGD.new([first.weight, last.weight], lr: 1)
    step = Tannin.compile { sgd.minimize((first.weight + last.weight).sum) }
    model = Stack.new(first).tap { _1.layers.push(Interruption.new(step), last) }
    loaded = Marshal.load(Marshal.dump(model))
    assert_equal [[1, 1, 2], [1, 2, 3]], [model, loaded].map { _1.parameters.map(&:item).sort }
  end

  def test_a_dump_keeps_modes_and_ties_and_holds_each_weight_once
    layer = Linear.new(100, 100).requires_grad!(false)
    dump = Marshal.dump([Sequential.new(layer).eval, layer.weight])
    model, weight = Marshal.load(dump) # rubocop:disable Security/MarshalLoad
    assert_same weight, model.parameters.first
    assert_equal [layer.weight, false, false], [weight, weight.requires_grad?, model.training?]
    assert_operator dump.bytesize, :<, 42_000
  end

  def test_a_module_that_marshal_has_frozen_still_runs
    assert_equal [7], Marshal.load(Marshal.dump(linear(7)), freeze: true).call(one).to_a
  end

  def test_a_snapshot_is_of_one_moment_while_another_thread_trains
    model = Sequential.new(*(1..8).map { LayerNorm.new(100_000, bias: false) })
    sgd = Tannin::Optim::SGD.new(model.parameters, lr: 1)
    step = Tannin.compile { sgd.minimize(model.parameters.sum(&:sum)) }
    trainer = Thread.new { 100.times { step.call } }
    while trainer.alive?
      copies = [model.dup, Marshal.load(Marshal.dump(model))]
      [model.state_dict.values, *copies.map(&:parameters)].each do |values|
        assert_equal 1, values.map { _1[0].item }.uniq.size
      end
    end
    trainer.join
  end
end
