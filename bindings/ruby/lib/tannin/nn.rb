# frozen_string_literal: true

require_relative "nn/module"
require_relative "nn/state"
require_relative "nn/setup"
require_relative "nn/init"
require_relative "nn/layers"
require_relative "nn/conv"
require_relative "nn/norms"
require_relative "nn/activations"
require_relative "nn/pooling"
require_relative "nn/cells"
require_relative "nn/recurrent"
require_relative "nn/multihead_attention"
require_relative "nn/transformer"
require_relative "nn/tape"

module Tannin
  # Layers. Their weights have PyTorch's names, layouts and initial distributions, so that its state
  # dicts load.
  module NN
  end
end
