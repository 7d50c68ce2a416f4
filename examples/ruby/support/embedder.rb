# frozen_string_literal: true

require_relative "../models/bert"
require_relative "pooling"

# Sentences to vectors of length 1, as sentence-transformers makes them.
class Embedder
  BATCH = 32

  def initialize(checkpoint)
    model = Model.load(checkpoint, "bert" => Bert)
    pooling = Pooling.new(checkpoint)
    trained = checkpoint.optional("sentence_bert_config.json")&.dig("max_seq_length")
    @checkpoint = checkpoint
    @max_tokens = [trained, model.max_positions].grep(Integer).grep(2..).min
    @function = Tannin.compile { |ids, lengths| pooling.call(model.hidden(ids, lengths), lengths) }
  end

  # A sentence is cut at the length that the model was trained for.
  # @return [Tannin::Tensor] +[sentences, width]+
  def call(sentences)
    rows = sentences.map { tokens(_1) }
    # Sentences of like length share a batch, so that little of it is padding.
    order = rows.each_index.sort_by { rows[_1].size }
    batches = order.each_slice(BATCH).map { batch(rows.values_at(*_1)) }
    Tannin.cat(batches)[order.each_index.sort_by { order[_1] }]
  end

  # @param rows [Array<Array<Integer>>] token ids
  def batch(rows)
    longest = rows.map(&:size).max
    padded = rows.map { _1 + ([0] * (longest - _1.size)) }
    @function.call(*[padded, rows.map(&:size)].map { Tannin.tensor(_1, dtype: :int32) })
  end

  private

  # The last is the mark that ends a sentence, so it stays.
  def tokens(sentence)
    *ids, last = @checkpoint.tokenizer.encode(sentence)
    ids.first(@max_tokens - 1) << last
  end
end
