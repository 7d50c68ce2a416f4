# frozen_string_literal: true

require "json"
require_relative "test_helper"

# Modules of every kind, against tests/fixtures/modules_pytorch.py.
class NNModulesTest < TanninTest
  include Tannin::NN

  FILE = Tannin::TensorFile.new("#{ROOT}/tests/fixtures/modules_pytorch.safetensors")
  TENSORS = FILE.to_h

  def leaves(results) = results.is_a?(Array) ? results.flat_map { leaves(_1) } : [results]

  def joined(parts) = Tannin.cat(parts.map { _1.reshape(-1) })

  def load_state(layer, name, shapes)
    assert_equal shapes.keys, layer.state_dict.keys, name
    values = TENSORS["#{name}.state"].to_a
    state = shapes.transform_values { Tannin.tensor(values.shift(_1.reduce(1, :*)), shape: _1) }
    layer.load_state_dict(state)
  end

  def assert_all_close(key, parts)
    assert joined(parts).allclose?(TENSORS[key], rtol: 1e-5, atol: 1e-5), key
  end

  # Eagerly, and compiled for each device with the gradients of the inputs and the parameters.
  def assert_like_pytorch(name, layer, &run)
    run ||= ->(own, *inputs) { own.call(*inputs) }
    facts = JSON.parse(FILE.metadata[name.to_s])
    load_state(layer, name, facts["state"])
    inputs = TENSORS.values_at(*facts["inputs"])
    results = leaves(run.call(layer, *inputs))
    assert_equal facts["shapes"], results.map(&:shape), name
    assert_all_close("#{name}.out", results)
    Tannin.backends.each do |device|
      load_state(layer, name, facts["state"])
      out, *gradients = Tannin.compile(device:) do |*given|
        all = joined(leaves(run.call(layer, *given)))
        wanted = given.select { _1.dtype == :float32 } + layer.parameters
        [all, *Tannin.grad((all * Tannin.arange(all.numel).cos).sum, wanted)]
      end.call(*inputs)
      assert_all_close("#{name}.out", [out])
      assert_all_close("#{name}.grad", gradients)
    end
  end

  def encoder(**options)
    TransformerEncoderLayer.new(4, 2, dim_feedforward: 3, dropout: 0, **options)
  end

  def test_activations_have_pytorchs_defaults
    %i[ReLU ReLU6 LeakyReLU PReLU ELU GELU SiLU Mish Sigmoid LogSigmoid Tanh Hardtanh Hardsigmoid
       Hardswish Softplus GLU Softmax Identity Flatten].each do |name|
      assert_like_pytorch(name, Tannin::NN.const_get(name).new)
    end
    assert_equal [0.25], PReLU.new.weight.to_a
  end

  def test_activations_follow_their_settings
    { leaky_relu: LeakyReLU.new(negative_slope: 0.2), prelu: PReLU.new(num_parameters: 3),
      elu: ELU.new(alpha: 0.5, inplace: false), gelu: GELU.new(approximate: "tanh"),
      hardtanh: Hardtanh.new(min_val: -3, max_val: 0.5), glu: GLU.new(dim: 0),
      softplus: Softplus.new(beta: 2, threshold: 2), softmax: Softmax.new(dim: 1),
      log_softmax: LogSoftmax.new(dim: -1), log_softmax_matrix: LogSoftmax.new,
      flatten: Flatten.new(start_dim: 0, end_dim: 1),
      unflatten: Unflatten.new(-1, [2, -1]) }.each do |name, layer|
      assert_like_pytorch(name, layer)
    end
  end

  def test_pooling_gives_pytorchs_values_and_breaks_ties_as_it_does
    { max_pool1d: MaxPool1d.new(3, stride: 2, padding: 1), avg_pool1d: AvgPool1d.new(2),
      max_pool2d: MaxPool2d.new(2, ceil_mode: false), global_avg: AdaptiveAvgPool2d.new(1),
      avg_pool2d: AvgPool2d.new([3, 2], stride: [2, 1], padding: [1, 0]),
      adaptive_max1d: AdaptiveMaxPool1d.new(1), adaptive_avg1d: AdaptiveAvgPool1d.new(9),
      adaptive_max2d: AdaptiveMaxPool2d.new([3, 2]),
      adaptive_avg2d: AdaptiveAvgPool2d.new([nil, 4]) }.each do |name, layer|
      assert_like_pytorch(name, layer)
    end
  end

  def test_conv1d
    layer = Conv1d.new(4, 2, 3, stride: 2, padding: 2, dilation: 2, groups: 2)
    assert_like_pytorch(:conv1d, layer)
    assert_like_pytorch(:conv1d_plain, Conv1d.new(3, 2, 2, bias: false, padding_mode: "zeros"))
  end

  def test_a_convolution_is_padded_by_name
    assert_like_pytorch(:conv1d_same, Conv1d.new(4, 2, 4, padding: :same, dilation: 3))
    assert_like_pytorch(:conv2d_same, Conv2d.new(2, 2, [3, 2], padding: "same", dilation: [2, 1]))
    assert_like_pytorch(:conv2d_valid, Conv2d.new(2, 1, 3, stride: 2, padding: "valid"))
    x = Tannin.ones(1, 3)
    results = (%w[same valid] * 2).map { x.conv1d(Tannin.ones(1, 1, 2), padding: _1).to_a }
    assert_equal [[[2, 2, 1]], [[2, 2]]] * 2, results
  end

  def test_upsample
    assert_like_pytorch(:upsample, Upsample.new(scale_factor: 2))
    layer = Upsample.new(size: [4, 7], mode: "bilinear", align_corners: true)
    assert_like_pytorch(:upsample_bilinear, layer)
  end

  def test_smooth_l1_loss
    assert_like_pytorch(:smooth_l1, Identity.new) do |_, x|
      each = [0, 2.5].map { x[0].smooth_l1_loss(x[1], reduction: :none, beta: _1) }
      [x[0].smooth_l1_loss(x[1]), *each]
    end
  end

  def test_binary_cross_entropy_is_bounded_at_zero_and_one_as_pytorchs_is
    assert_like_pytorch(:binary_cross_entropy, Identity.new) do |_, x|
      %i[none mean sum].map { x.binary_cross_entropy(TENSORS["truths"], reduction: _1) }
    end
    assert_like_pytorch(:binary_cross_entropy_target, Identity.new) do |_, x|
      (x[0].view_as(x[1].t) / 10).sigmoid.binary_cross_entropy(x[1].t.sigmoid)
    end
    # A replay takes each call's own target: -ln 0.25, and then -ln 0.75.
    losses = [1, 0].map { Tannin.tensor([0.25]).binary_cross_entropy(Tannin.tensor([_1])) }
    assert_close [1.386294, 0.287682], Tannin.stack(losses)
    outside = Tannin.tensor([-0.5, 1.5]).binary_cross_entropy(Tannin.ones(2), reduction: :none)
    assert_equal [true, true], outside.isnan.to_a
  end

  def test_instance_norm
    assert_like_pytorch(:instance_norm, InstanceNorm2d.new(2))
    assert_like_pytorch(:instance_norm_one, InstanceNorm2d.new(2, eps: 0.5, affine: true))
  end

  def test_dropout2d_drops_whole_channels_and_other_ones_on_each_call
    assert_like_pytorch(:dropout2d_eval, Dropout2d.new.eval)
    assert_like_pytorch(:dropout2d_all, Dropout2d.new(p: 1))
    layer = Dropout2d.new(p: 0.75, generator: Tannin::Generator.new(seed: 0))
    [layer, Tannin.compile(&layer)].each do |f|
      first, second = Array.new(2) { f.call(Tannin.ones(20, 50, 2, 3)).view(1000, 6).to_a }
      assert_equal [[0] * 6, [4] * 6], first.uniq.sort
      assert_in_delta 750, first.count([0] * 6), 50
      refute_equal first, second
    end
  end

  def test_the_padding_row_starts_as_zeros_and_gets_no_gradient
    layer = Embedding.new(5, 2, padding_idx: -2)
    assert_equal [3, [0, 0]], [layer.padding_idx, layer.call(Tannin.tensor(3, dtype: :int32)).to_a]
    assert_like_pytorch(:embedding, layer)
  end

  def test_batch_norm_keeps_pytorchs_statistics_in_training_mode_and_uses_them_after
    { batch_norm1d: BatchNorm1d.new(4), batch_norm2d: BatchNorm2d.new(2),
      batch_norm_signal: BatchNorm1d.new(4, eps: 0.1, momentum: 0.5, affine: false),
      batch_norm_eval: BatchNorm2d.new(2).eval }.each do |name, layer|
      assert_like_pytorch(name, layer) { |own, x| [own.call(x), *own.buffers.map(&:float)] }
    end
    assert_like_pytorch(:batch_norm_untracked, BatchNorm2d.new(2, track_running_stats: false).eval)
  end

  def test_an_input_that_batch_norm_refuses_leaves_its_statistics_alone
    layer = BatchNorm1d.new(2)
    { [3, 2, 1, 1] => "[batch, features] or", [3, 5] => "channels", [1, 2] => "larger batch" }
      .each do |shape, cure|
        assert_refused(Tannin::ShapeError, cure) { layer.call(Tannin.rand(shape)) }
      end
    assert_equal BatchNorm1d.new(2).state_dict, layer.state_dict
    assert_refused(Tannin::InvalidArgumentError, "momentum") { BatchNorm2d.new(2, momentum: nil) }
  end

  def test_group_norm_and_transposed_convolutions
    assert_like_pytorch(:group_norm, GroupNorm.new(2, 4))
    assert_like_pytorch(:group_norm_plain, GroupNorm.new(1, 2, eps: 0.5, affine: false))
    assert_like_pytorch(:conv_transpose, ConvTranspose2d.new(2, 3, 2, bias: false))
    settings = { stride: 2, padding: [1, 0], output_padding: 1, groups: 2, dilation: [1, 2] }
    assert_like_pytorch(:conv_transpose_grouped, ConvTranspose2d.new(2, 4, [3, 2], **settings))
    assert_refused(Tannin::InvalidArgumentError, "multiple") { GroupNorm.new(3, 4) }
  end

  def test_lstm
    assert_like_pytorch(:lstm, LSTM.new(4, 2))
    assert_like_pytorch(:lstm_one, LSTM.new(4, 2, bias: false, batch_first: true))
    deep = LSTM.new(4, 2, num_layers: 2, bidirectional: true, dropout: 0.5).eval
    assert_like_pytorch(:lstm_deep, deep) { |layer, x, h, c| layer.call(x, hx: [h, c]) }
  end

  def test_gru
    assert_like_pytorch(:gru, GRU.new(4, 2, batch_first: true))
    one = GRU.new(4, 2, num_layers: 4, bias: false)
    assert_like_pytorch(:gru_one, one) { |layer, x, h| layer.call(x, h[true, 0]) }
    assert_like_pytorch(:gru_deep, GRU.new(4, 2, num_layers: 2, bidirectional: true))
  end

  def test_rnn
    assert_like_pytorch(:rnn, RNN.new(4, 2, batch_first: true))
    deep = RNN.new(4, 2, num_layers: 2, nonlinearity: "relu", bidirectional: true)
    assert_like_pytorch(:rnn_deep, deep)
    assert_like_pytorch(:rnn_cell, RNNCell.new(4, 2)) { |cell, x| cell.call(x, cell.call(x)) }
  end

  def test_cells_take_one_step_from_zeros_or_from_a_state
    assert_like_pytorch(:lstm_cell, LSTMCell.new(4, 2)) { |cell, x| cell.call(x, cell.call(x)) }
    assert_like_pytorch(:gru_cell, GRUCell.new(4, 2, bias: false)) do |cell, x|
      cell.call(x[1], hx: cell.call(x[0]))
    end
  end

  def test_recurrent_dropout_is_only_between_layers
    layer = GRU.new(4, 2, num_layers: 2, dropout: 1)
    x = TENSORS["batch"]
    (output, h), (other_output, other_h) = [x, -x].map { layer.call(_1) }
    assert_equal [output, output[-1]], [other_output, h[1]]
    refute_equal h[0], other_h[0]
    refute_equal 0, output.abs.min.item
  end

  def test_a_recurrent_weight_is_read_and_written_by_its_name_in_any_copy
    layer = Marshal.load(Marshal.dump(LSTM.new(1, 1, bias: false, bidirectional: true))).dup
    weight = layer.weight_hh_l0_reverse
    layer.weight_hh_l0_reverse = Tannin.ones(4, 1)
    layer.bias_ih_l0 = Tannin.zeros(4)
    assert_equal [[1]] * 4, weight.to_a
    assert_same layer.bias_ih_l0, layer.named_parameters.fetch("bias_ih_l0")
    assert_raises(NoMethodError) { layer.weight_ih_l1 }
  end

  def test_transformer_layers_read_masks_as_pytorch_does
    assert_like_pytorch(:encoder, encoder) do |layer, x, src_mask, src_key_padding_mask|
      layer.call(x, src_mask:, src_key_padding_mask:)
    end
    assert_like_pytorch(:encoder_scores, encoder(activation: PReLU.new)) do |layer, x, src_mask|
      layer.call(x, src_mask:)
    end
    plain = encoder(bias: false)
    assert_like_pytorch(:encoder_one, plain) { |layer, x| layer.call(x, is_causal: true) }
    first = encoder(activation: "gelu", layer_norm_eps: 0.1, batch_first: true, norm_first: true)
    assert_like_pytorch(:encoder_first, first) do |layer, x, padding|
      layer.call(x, src_key_padding_mask: Tannin.where(padding, -Float::INFINITY, 0.0))
    end
    stack = TransformerEncoder.new(encoder, 2, norm: LayerNorm.new(4))
    assert_like_pytorch(:encoder_stack, stack) do |layer, x, mask, src_key_padding_mask|
      layer.call(x, mask:, src_key_padding_mask:)
    end
  end

  def decoder(**options)
    TransformerDecoderLayer.new(4, 2, dim_feedforward: 3, dropout: 0, **options)
  end

  def test_decoders_attend_to_a_memory_of_another_length
    assert_like_pytorch(:decoder, decoder) do |layer, x, memory, *masks|
      tgt_mask, own, other = masks
      layer.call(x, memory, tgt_mask:, tgt_key_padding_mask: own, memory_key_padding_mask: other)
    end
    one = decoder(activation: :gelu, batch_first: true, norm_first: true, bias: false)
    assert_like_pytorch(:decoder_one, one) do |layer, x, memory|
      layer.call(x, memory[true, 0], memory_mask: memory[true, 1, ...3].t)
    end
    stack = TransformerDecoder.new(decoder, 2, norm: LayerNorm.new(4))
    assert_like_pytorch(:decoder_stack, stack) do |layer, x, memory|
      layer.call(x, memory, tgt_is_causal: true)
    end
  end

  def test_a_transformer_layer_drops_both_of_its_parts_only_in_training_mode
    layer = encoder(dropout: 1, norm_first: true)
    x = TENSORS["batch"]
    assert_equal x, layer.call(x)
    refute_equal x, layer.eval.call(x)
  end

  def test_unsupported_options_and_bad_settings_are_refused_by_name
    [[ReLU, [], { inplace: true }], [Tanh, [], { other: 1 }], [GELU, [], { approximate: :fast }],
     [Softplus, [], { beta: 0 }], [Hardtanh, [], { max_val: -2 }], [ELU, [], { alpha: "1" }],
     [MaxPool2d, [2], { ceil_mode: true }], [MaxPool1d, [2], { dilation: 2 }],
     [AvgPool2d, [2], { count_include_pad: false }], [AvgPool1d, [2], { padding: 2 }],
     [AvgPool2d, [2], { stride: [1, 2, 3] }], [AdaptiveMaxPool2d, [1], { return_indices: true }],
     [Conv1d, [1, 1, 1], { padding: "full" }], [Conv1d, [1, 1, 1], { padding_mode: :reflect }],
     [Conv2d, [1, 1, 1], { stride: 2, padding: :same }], [Conv2d, [1, 1, 1], { padding: [1, -1] }],
     [Conv2d, [1, 1, 1], { padding_mode: :reflect }], [Upsample, [], { size: 2, scale_factor: 2 }],
     [Embedding, [2, 2], { padding_idx: 2 }], [Embedding, [2, 2], { max_norm: 1 }],
     [LSTM, [2, 2], { proj_size: 1 }], [GRU, [2, 2], { num_layers: 0 }],
     [Flatten, [], { start_dim: nil }], [RNN, [2, 2], { nonlinearity: :gelu }],
     [InstanceNorm2d, [2], { track_running_stats: true }],
     [TransformerEncoderLayer, [4, 2], { activation: :tanh }]].each do |kind, sizes, option|
      name = option.keys.first.name
      assert_refused(Tannin::InvalidArgumentError, name) { kind.new(*sizes, **option) }
    end
  end

  def test_inputs_that_do_not_fit_are_refused_with_what_would
    x, h = TENSORS.values_at("batch", "h")
    { "[length, batch, 3]" => -> { LSTM.new(3, 2).call(x) },
      "at least 1" => -> { GRU.new(4, 2).call(x[0...0]) },
      "[1, 2, 2]" => -> { GRU.new(4, 2).call(x, h) },
      "[h, c]" => -> { LSTM.new(4, 2).call(x, h) },
      "give [3, 2]" => -> { GRUCell.new(4, 2).call(x[true, 0], h) },
      "twice" => -> { GRU.new(4, 2).call(x, h, hx: h) },
      "[2, 3]" => -> { encoder.call(x, src_key_padding_mask: TENSORS["later"]) },
      "bool" => -> { encoder.call(x, src_mask: TENSORS["later"].to(:int32)) },
      "two axes" => -> { encoder.call(x[0, 0]) },
      "one batch" => -> { decoder.call(x, x[true, ..0]) },
      "height, width]" => -> { Dropout2d.new.call(x) },
      "2 channels" => -> { InstanceNorm2d.new(2).call(Tannin.ones(1, 4, 2, 2)) },
      "give it as [3, 2, 4]" => -> { x.binary_cross_entropy(x[0]) },
      "axis 1" => -> { PReLU.new(num_parameters: 4).call(x) },
      "even" => -> { GLU.new(dim: 0).call(x) },
      "too few" => -> { MaxPool2d.new(1).call(x[0, 0]) } }.each do |phrase, call|
      assert_refused(Tannin::Error, phrase, &call)
    end
    [ReLU.new, Flatten.new, AvgPool1d.new(1), Conv1d.new(1, 1, 1), LSTM.new(1, 1),
     encoder].each do |layer|
      assert_refused(Tannin::InvalidArgumentError, "Tannin.tensor") { layer.call([[1]]) }
    end
  end

  def test_inspect_shows_the_tree
    linear = Linear.new(2, 3, bias: false)
    inner = Sequential.new(:relu, MaxPool2d.new(2), linear, -> { _1 })
    assert_equal <<~TEXT.chomp, Sequential.new(linear, inner, Conv1d.new(1, 1, 3)).inspect
      #<Tannin::NN::Sequential with 10 weights>
        0: Linear(weight: [3, 2])
        1: Sequential
          0: :relu
          1: MaxPool2d(kernel_size: [2, 2], stride: [2, 2], padding: [0, 0])
          2: the same as 0
          3: Proc
        2: Conv1d(weight: [1, 1, 3], bias: [1], stride: 1, padding: 0, dilation: 1, groups: 1)
    TEXT
  end
end
