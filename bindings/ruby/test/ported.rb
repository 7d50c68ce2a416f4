# frozen_string_literal: true

require "json"
require_relative "../../../examples/ruby/convnet"
require_relative "../../../examples/ruby/mixture_of_experts"

# The programs of tests/fixtures/ported_pytorch.py, for their test and their benchmark.
module Ported
  # The example, with its loss and its optimizer.
  class CNN < ConvNet
    def loss(images, labels) = call(images).cross_entropy(labels)

    def optimizer = Tannin::Optim::SGD.new(parameters, lr: 0.003, momentum: 0.9, weight_decay: 5e-4)
  end

  # Two layers that give the next character.
  class CharLSTM < Tannin::NN::Module
    include Tannin::NN

    def initialize(vocabulary, width, _length)
      super()
      @embedding = Embedding.new(vocabulary, width, padding_idx: 0)
      @lstm = LSTM.new(width, width, num_layers: 2, batch_first: true)
      @head = Linear.new(width, vocabulary)
    end

    def loss(tokens)
      output, = @lstm.call(@embedding.call(tokens[true, ...-1]))
      @head.call(output).flatten(0, 1).cross_entropy(tokens[true, 1..].flatten)
    end

    def optimizer = Tannin::Optim::RMSprop.new(parameters, lr: 2e-3, alpha: 0.95, max_norm: 0.25)
  end

  # A variational autoencoder.
  class VAE < Tannin::NN::Module
    include Tannin::NN

    def initialize(pixels, hidden, latent)
      super()
      @encoder = Sequential.new(Linear.new(pixels, hidden), ReLU.new)
      @mean, @log_var = Array.new(2) { Linear.new(hidden, latent) }
      @decoder = Sequential.new(Linear.new(latent, hidden), ReLU.new, Linear.new(hidden, pixels))
    end

    def loss(x, noise = nil)
      h = @encoder.call(x)
      mean, log_var = [@mean, @log_var].map { _1.call(h) }
      z = mean + ((0.5 * log_var).exp * (noise || Tannin.randn_like(mean)))
      error = @decoder.call(z).binary_cross_entropy_with_logits(x, reduction: :sum)
      (error - (0.5 * (1 + log_var - mean.square - log_var.exp).sum)) / x.size(0)
    end

    def optimizer = Tannin::Optim::Adam.new(parameters, lr: 1e-3)
  end

  # The example, with its optimizer.
  class MoE < MixtureOfExperts
    def optimizer = Tannin::Optim::AdamW.new(parameter_groups, lr: 3e-3)
  end

  # One of them, from the weights and with the batches that a file of the script has.
  class Run
    MODELS = { "cnn" => CNN, "lstm" => CharLSTM, "vae" => VAE, "moe" => MoE }.freeze

    attr_reader :step, :batches

    def initialize(path, name, device: :cpu)
      file = Tannin::TensorFile.new(path)
      @tensors = under("#{name}.", file.to_h)
      model = @model = MODELS.fetch(name).new(*JSON.parse(file.metadata[name]))
      model.load_state_dict(under("state.", @tensors))
      @batches = under("batches.", @tensors).sort.map { _1.last.unbind }.transpose
      optimizer = model.optimizer
      @step = Tannin.compile(device:) { |*batch| model.loss(*batch).tap { optimizer.minimize(_1) } }
    end

    # PyTorch's.
    def expected = @tensors["losses"]

    # Trains for as many steps, and then evaluates.
    def losses
      losses = batches.cycle.first(expected.numel - 1).map { step.call(*_1).item }
      Tannin.tensor(losses << @model.eval.loss(*batches.first).item).tap { @model.train }
    end

    private

    def under(prefix, tensors)
      tensors.select { |key, _| key.start_with?(prefix) }.transform_keys { _1[prefix.size..] }
    end
  end
end
