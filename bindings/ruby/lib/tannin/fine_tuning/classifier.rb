# frozen_string_literal: true

module Tannin
  module FineTuning
    # Trains and grades a {Model} on texts and their labels.
    class Classifier
      GRADED_AT_ONCE = 16

      def initialize(model, data)
        @model = model
        @ids = model.labels.each_with_index.to_h
        if @ids.size < 2
          raise InvalidArgumentError, "a classifier needs at least 2 labels, and the model has " \
                                      "#{model.labels}; give from_pretrained more as labels:"
        end

        @rows = Dataset.from(data).labeled { |text, label| [text, id(label)] }
      end

      def fit(epochs, lr)
        optimizer = Optim::AdamW.new(@model.parameters.select(&:requires_grad?), lr:)
        descend = Tannin.compile { |x, y| loss(x, y).tap { optimizer.minimize(_1) } }
        epochs.run(@rows, step(descend, optimizer, lr)) do |epoch, loss|
          check(epoch)
          yield epoch, loss if block_given?
        end
      ensure
        descend&.free
      end

      def accuracy
        forward = Tannin.compile { |x| logits(x).argmax(-1) }
        batches = @rows.sort_by { |text, _| text.size }.each_slice(GRADED_AT_ONCE)
        batches.sum { count_right(forward, _1) }.fdiv(@rows.size)
      ensure
        forward&.free
      end

      private

      def id(label)
        @ids.fetch(label) do
          raise InvalidArgumentError, "the model has no label #{label}; use one of #{@ids.keys}"
        end
      end

      def count_right(forward, rows)
        x, y = tensors(rows)
        in_mode(false) { forward.call(x) }.to_a.zip(y.to_a).count { |got, wanted| got == wanted }
      end

      def step(descend, optimizer, lr)
        lambda do |rows, share|
          optimizer.lr = lr * share
          in_mode(true) { descend.call(*tensors(rows)).item }
        end
      end

      # A step's loss is from before its update, so it cannot tell that the last one overflowed.
      def check(epoch)
        x, y = tensors(@rows.first(1))
        FineTuning.diverged(epoch) unless in_mode(false) { loss(x, y) }.item.finite?
      end

      def tensors(rows)
        texts, ids = rows.transpose
        [@model.tokenize(texts), Tannin.tensor(ids, dtype: :int32)]
      end

      def loss(x, y) = logits(x).cross_entropy(y)

      def logits(batch)
        logits = @model.call(**batch)
        return logits if logits.shape.size == 2

        raise InvalidArgumentError, "the model's head labels tokens, and not texts; give " \
                                    "from_pretrained the labels: of the texts"
      end

      def in_mode(training)
        before = @model.training?
        @model.train(training)
        yield
      ensure
        @model.train(before)
      end
    end
  end
end
