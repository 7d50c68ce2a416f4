# frozen_string_literal: true

require_relative "tannin/errors"
require_relative "tannin/library"
require_relative "tannin/setting"
require_relative "tannin/creation"
require_relative "tannin/lineage"
require_relative "tannin/serializable"
require_relative "tannin/tensor"
require_relative "tannin/parameter"
require_relative "tannin/ops"
require_relative "tannin/buffer"
require_relative "tannin/device"
require_relative "tannin/reports"
require_relative "tannin/files"
require_relative "tannin/owner"
require_relative "tannin/ffn"
require_relative "tannin/session"
require_relative "tannin/backtrace"
require_relative "tannin/recording"
require_relative "tannin/trap"
require_relative "tannin/trace"
require_relative "tannin/traced"
require_relative "tannin/eager"
require_relative "tannin/function"
require_relative "tannin/reads"
require_relative "tannin/flag"
require_relative "tannin/generator"
require_relative "tannin/gradients"
require_relative "tannin/optim"
require_relative "tannin/nn"
require_relative "tannin/data_loader"
require_relative "tannin/checkpoint"
require_relative "tannin/distributed"
require_relative "tannin/tokenizer"
require_relative "tannin/pipeline"
require_relative "tannin/model"

# Neural networks as graphs that are realized once and then replayed.
module Tannin
  private_constant :Native

  autoload :Dataset, File.join(__dir__, "tannin/dataset")
  autoload :Hub, File.join(__dir__, "tannin/hub")
  autoload :LLM, File.join(__dir__, "tannin/llm")
  autoload :LoRA, File.join(__dir__, "tannin/lora")
  autoload :Server, File.join(__dir__, "tannin/server")

  # @return [Array<Symbol>] the names that +device:+ accepts on this machine
  def self.backends = Native.backend_names.map { _1.downcase.to_sym }

  # @return [Array<Device>] the back ends with their memory, in the order of {backends}
  def self.devices = Native.devices.map { Device.new(*_1) }
end
