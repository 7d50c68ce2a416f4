# frozen_string_literal: true

require_relative "fine_tuning"
require_relative "pretrained"

module Tannin
  # A pretrained encoder as a module to train. Its parameters have the names that +transformers+
  # gives them. It starts in evaluation mode, so call {train} to turn dropout on.
  #
  # @example
  #   model = Tannin::Model.from_pretrained(source, labels: %w[bug billing other]).train
  #   optimizer = Tannin::Optim::AdamW.new(model.parameters, lr: 5e-5)
  #   step = Tannin.compile { |batch, y| optimizer.minimize(model.call(**batch).cross_entropy(y)) }
  #   step.call(model.tokenize(["It crashes"]), Tannin.tensor([0], dtype: :int32))
  #   model.save_pretrained("tickets")
  class Model < NN::Module
    private_class_method :new

    # @param source [String, Pathname] as for {Tannin.pipeline}, like the last three keywords
    # @param labels [Array<String>, nil] makes it a classifier of texts. Its head is new, unless it
    #   has one for just these labels. {Tannin.manual_seed} governs the new values.
    # @return [Model]
    def self.from_pretrained(source, labels: nil, revision: nil, device: nil, quantize: nil)
      Setting.check("labels", labels, Array, "an Array") unless labels.nil?
      names = labels&.map { Utf8.from(_1.to_s) }
      arguments = Pretrained.arguments(source, revision:, device:, quantize:)
      new(Native::Model.new(*arguments, names, Generator.any_seed), device).eval
    end

    # @return [Tokenizer] the model's own
    attr_reader :tokenizer

    # @api private
    def initialize(native, device)
      super()
      @native = native
      @tokenizer = Tokenizer.__send__(:new, native.tokenizer)
      slots.zip(native.parameters(Parameter)) do |(part, name), parameter|
        parameter.requires_grad = false unless parameter.dtype == :float32
        parts = instance_variable_get(part) || instance_variable_set(part, {})
        parts[name] = device ? parameter.to(device) : parameter
      end
    end

    # @return [Array<String>] a name for each logit, or none if it has no head
    def labels = @native.labels

    # @param texts [Array<String>]
    # @param pairs [Array<String>, nil] a second text for each
    # @param max_length [Integer, nil] where texts are cut; by default, at the model's length
    # @return [Hash{Symbol => Tensor}] a padded batch, as keywords for {forward}
    def tokenize(texts, pairs = nil, max_length: nil)
      max_length ||= @native.max_length
      batch = tokenizer.tokenize_batch(texts, pairs, max_length:, padding: true)
      token_type_ids = batch.type_ids if tokenizer.type_ids?
      { input_ids: batch.ids, attention_mask: batch.attention_mask, token_type_ids: }
        .compact.transform_values { Tannin.tensor(_1, dtype: :int32) }
    end

    # @param input_ids int32 +[sequences, tokens]+, which may also be given first
    # @param attention_mask of that shape: 0 or false at padding
    # @param token_type_ids of that shape: 1 in the second text of a pair
    # @return the head's logits, for each sequence or token; with no head, the hidden states
    def forward(ids = nil, input_ids: ids, attention_mask: nil, token_type_ids: nil)
      inputs = [input_ids, attention_mask, token_type_ids]
      return trace(*inputs) if Trace.current

      once = Tannin.compile { |*traced| trace(*traced) }
      once.call(*inputs)
    ensure
      once&.free
    end

    # Trains a classifier of texts with a new AdamW, and with dropout. Frozen parameters stay as
    # they are. {Tannin.manual_seed} governs the order of the rows.
    # @param data [Dataset, Array<Array(String, String)>] texts, each with one of the {labels}
    # @param schedule [Symbol] +:constant+, or +:linear+ or +:cosine+, by which +lr+ falls to 0
    # @param progress [Boolean, nil] shows a bar on standard error; by default, if it is a terminal
    # @yieldparam epoch [Integer] from 1, as each ends
    # @yieldparam loss [Float] its mean
    # @return [Array<Float>] the mean loss of each epoch
    # @raise [InvalidArgumentError] for a wrong row, before any step; or if training diverges
    def fit(data, epochs: 4, lr: 1e-4, batch_size: 8, schedule: :constant, progress: nil, &block)
      epochs = FineTuning::Epochs.new(epochs:, batch_size:, schedule:, progress:)
      FineTuning::Classifier.new(self, data).fit(epochs, lr, &block)
    end

    # @param data as for {fit}
    # @return [Float] the share of the texts whose likeliest label is the one given
    def accuracy(data) = FineTuning::Classifier.new(self, data).accuracy

    # Writes one folder, which {Tannin.pipeline} and +transformers+ both load.
    # @param folder [String, Pathname] which is made if need be
    # @return [nil]
    def save_pretrained(folder)
      Trace.forbid("save_pretrained")
      @native.save(weights, Files.path(folder))
    end

    def inspect
      "#<#{self.class} with #{parameters.sum(&:numel)} weights#{" for #{labels}" if labels.any?}>"
    end

    private

    # The variable and the key of each parameter, which make its name.
    def slots = @native.names.map { _1.split(".", 2) }.map { |part, name| [:"@#{part}", name] }

    def weights = slots.map { |part, name| instance_variable_get(part).fetch(name) }

    def trace(*inputs)
      dropout = Generator.native(Tannin.default_generator) if training?
      Trace.current.apply(:model, [*inputs, weights, @native, dropout])
    end
  end
end
