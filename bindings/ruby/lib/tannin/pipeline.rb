# frozen_string_literal: true

require_relative "pretrained"

# Models for tasks.
module Tannin
  # A model and its tokenizer, ready for one task. Make one with {Tannin.pipeline}. Threads and
  # forked workers may share it, and a long call yields to Timeout and Ctrl-C.
  class Pipeline
    private_class_method :new

    # @api private
    attr_reader :source

    # @api private
    def initialize(source, **options)
      @source = source || self.class::DEFAULT_MODEL
      @native = Native::Pipeline.new(self.class::TASK, *Pretrained.arguments(@source, **options))
    end

    # @return [Proc] a lambda that does what +call+ does
    def to_proc = method(:call).to_proc

    def inspect = "#<#{self.class} #{@source}>"

    private

    def texts(list, name)
      return list.map { Utf8.from(_1) } if list.is_a?(Array)

      raise InvalidArgumentError,
            "#{name} must be an Array of Strings, not #{Native.describe(list)}"
    end

    # The block gets an Array, and gives a result for each item. One String gets its one result.
    def one_or_many(input) = input.is_a?(Array) ? yield(input) : yield([input])[0]
  end

  # @example
  #   embed = Tannin.pipeline("embedding")
  #   embed.call("one text").size # => 384
  # @param task [String, Symbol] +embedding+, +reranking+, +text-classification+, +ner+ or
  #   +question-answering+
  # @param source [String, Pathname, nil] a name on the hub, +owner/model/file.gguf+, a folder or a
  #   GGUF file; by default, a small model for the task
  # @param revision [String, nil] a branch, a tag or a commit on the hub
  # @param device [Symbol, nil] by default, the CPU
  # @param quantize [Symbol, nil] +:int8+, +:q8_0+ or +:q4_0+
  # @return [Pipeline]
  # @raise [FormatError] if the model is damaged, is for another task, or has what Tannin lacks
  def self.pipeline(task, source = nil, revision: nil, device: nil, quantize: nil)
    kinds = [Pipeline::Embedding, Pipeline::Reranking, Pipeline::TextClassification,
             Pipeline::Ner, Pipeline::QuestionAnswering].to_h { [_1::TASK, _1] }
    kind = kinds.fetch(task.to_s.tr("_", "-")) do
      raise InvalidArgumentError, "there is no task #{task.inspect}; use #{kinds.keys.join(", ")}"
    end
    kind.__send__(:new, source, revision:, device:, quantize:)
  end
end

require_relative "pipeline/tasks"
