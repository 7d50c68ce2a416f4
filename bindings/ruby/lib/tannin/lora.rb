# frozen_string_literal: true

require_relative "fine_tuning"
require_relative "llm"

module Tannin
  # Teaches a language model answers. It trains a small adapter, and the model's own weights, which
  # may be quantized, stay as they are.
  #
  # @example
  #   lora = Tannin::LoRA.new(llm)
  #   lora.train([{ role: "user", content: "Open when?" }, { role: "assistant", content: "At 9." }])
  #   lora.save("hours")
  #   Tannin::LLM.from_pretrained(source, adapter: "hours")
  class LoRA
    # @param llm [LLM] one with no adapter
    # @param alpha [Numeric, nil] the change is multiplied by this over the rank; by default, by 1
    # @param targets [Array<String>] the ends of layers' names, such as +v_proj+; by default, all
    #   but the head
    # @param lr [Numeric] for AdamW. Gradients are clipped to a norm of 1.
    def initialize(llm, rank: 8, alpha: nil, targets: [], lr: 1e-3)
      raise InvalidArgumentError, "expected an LLM, not #{Native.describe(llm)}" unless llm in LLM

      @source = llm.source
      names = Array(targets).map { Utf8.from(_1.to_s) }
      @native = Native::LoRA.new(llm.native, rank, alpha, names, lr, Generator.any_seed)
      @lr = lr
    end

    # @return [Numeric] the learning rate
    attr_reader :lr

    # Calls {train} on each conversation, in a new order for each epoch. It takes the other
    # keywords and the block of {Model#fit}.
    # @param data [Dataset, Array<Array<Hash>>] conversations
    # @param save_to [String, Pathname, nil] as for {save}, which it calls after each epoch
    # @return [Array<Float>] the mean loss of each epoch
    # @raise [InvalidArgumentError] for a wrong row, before any step; or if an epoch diverges, which
    #   is then not saved
    def fit(data, epochs: 10, schedule: :constant, save_to: nil, progress: nil, &block)
      epochs = FineTuning::Epochs.new(epochs:, batch_size: 1, schedule:, progress:)
      FineTuning::Adapter.new(self, data, save_to).fit(epochs, &block)
    end

    # Takes a step on each of the assistant's answers. The other messages are only read.
    # @param messages [Array<Hash>] as for {LLM#chat}
    # @return [Float] their mean loss, from before the steps
    def train(messages) = @native.train(Wire.dump(messages))

    # @return [Float] the mean loss of the assistant's answers
    def loss(messages) = @native.loss(Wire.dump(messages))

    # Raises what {train} would for these messages, as when they do not fit the context.
    # @return [nil]
    def check(messages) = @native.check(Wire.dump(messages))

    # Sets the learning rate.
    def lr=(rate)
      @native.set_lr(rate)
      @lr = rate
    end

    # @return [Integer] how many values it trains
    def numel = @native.numel

    # @return [LLM] the model with the adapter as it is now, which shares the model's weights
    def to_llm = LLM.__send__(:new, @native.to_llm, @source)

    # Writes PEFT's folder, or one file if +path+ ends in +.safetensors+. It replaces a file only if
    # that is an adapter.
    # @return [nil]
    def save(path) = @native.save(Files.path(path))

    def inspect = "#<#{self.class} of #{numel} values for #{@source}>"
  end
end
