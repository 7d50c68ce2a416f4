# frozen_string_literal: true

module Tannin
  class Pipeline
    # Texts to the vectors that sentence-transformers makes.
    class Embedding < Pipeline
      TASK = "embedding"
      DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"

      # A text is cut at the model's length. Its vector is the same whatever is beside it.
      # @param input [String, Array<String>]
      # @param prompt [String, nil] goes before each text, in place of the model's default one
      # @param prompt_name [String, Symbol, nil] one of the model's own prompts, such as +:query+
      # @param tensor [Boolean] gives a {Tensor}
      # @return [Array<Float>, Array<Array<Float>>, Tensor] a vector, or one for each text
      def call(input, prompt: nil, prompt_name: nil, tensor: false)
        if prompt && prompt_name
          raise InvalidArgumentError, "give prompt: or prompt_name:, not both"
        end

        prompt = prompt_name ? @native.prompt(prompt_name) : prompt && Utf8.from(prompt)
        one_or_many(input) do |list|
          vectors = @native.embed(texts(list, "input"), prompt)
          Setting.boolean("tensor", tensor) ? vectors : vectors.to_a.tap { vectors.free }
        end
      end

      # @param input [String, Array<String>]
      # @return [Integer] the tokens of all the texts, as they are cut, and with no prompt
      def count_tokens(input)
        @native.count_tokens(texts(input.is_a?(Array) ? input : [input], "input"))
      end

      # @return [Integer] the length of a vector
      def dimensions = @native.dimensions
    end

    # Orders documents by how well they answer a query.
    class Reranking < Pipeline
      TASK = "reranking"
      DEFAULT_MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"

      # @param query [String]
      # @param documents [Array<String>]
      # @param top_k [Integer, nil] how many to give; by default, all
      # @param return_documents [Boolean] adds each one's +:text+
      # @return [Array<Hash>] +{ doc_id:, score: }+, best first
      def call(query, documents, top_k: nil, return_documents: false)
        Setting.integer("top_k", top_k, 0) if top_k
        ranked = @native.rank(Utf8.from(query), texts(documents, "documents"))
        ranked.first([top_k, ranked.size].compact.min).map do |doc_id, score|
          return_documents ? { doc_id:, score:, text: documents[doc_id] } : { doc_id:, score: }
        end
      end
    end

    # A label for each text.
    class TextClassification < Pipeline
      TASK = "text-classification"
      DEFAULT_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"

      # @param input [String, Array<String>]
      # @param text_pair [String, Array<String>, nil] a second text for each, as entailment needs
      # @param top_k [Integer, nil] other than 1, gives a list of so many labels, or with nil of all
      # @return [Hash, Array] +{ label:, score: }+, or one for each text
      def call(input, text_pair: nil, top_k: 1)
        count = [Setting.integer("top_k", top_k || labels.size, 0), labels.size].min
        one_or_many(input) do |list|
          @native.classify(texts(list, "input"), pairs(text_pair, list), count).map do |ranked|
            found = ranked.map { |index, score| { label: labels[index], score: } }
            top_k == 1 ? found.first : found
          end
        end
      end

      # @return [Array<String>]
      def labels = @labels ||= @native.labels.each(&:freeze).freeze

      private

      def pairs(given, list)
        return [] if given.nil?

        given = [given] unless given.is_a?(Array)
        return texts(given, "text_pair") if given.size == list.size

        raise InvalidArgumentError, "text_pair has #{given.size} texts; give one for each of " \
                                    "the #{list.size}"
      end
    end

    # Finds named entities, in a text of any length.
    class Ner < Pipeline
      TASK = "ner"
      DEFAULT_MODEL = "dslim/bert-base-NER"

      # @param input [String, Array<String>]
      # @return [Array] +{ entity_group:, score:, word:, start:, end: }+ for each run of whole
      #   words, where <tt>text[start...end] == word</tt>; or such a list for each text
      def call(input)
        groups = @native.labels
        one_or_many(input) do |list|
          list.map { Utf8.indexed(_1) }.zip(list).map do |indexed, text|
            @native.recognize(*indexed).map do |group, score, start, stop|
              { entity_group: groups[group].dup, score:, word: text[start...stop], start:,
                end: stop }
            end
          end
        end
      end
    end

    # Finds the answer to a question, in a context of any length.
    class QuestionAnswering < Pipeline
      TASK = "question-answering"
      DEFAULT_MODEL = "distilbert/distilbert-base-cased-distilled-squad"

      # The two Strings may be given in order, or by name.
      # @return [Hash] +{ answer:, score:, start:, end: }+, where
      #   <tt>context[start...end] == answer</tt>
      def call(first = nil, second = nil, question: first, context: second)
        found = @native.answer(Utf8.from(question), *Utf8.indexed(context))
        score, start, stop = found
        { answer: context[start...stop], score:, start:, end: stop }
      end
    end
  end
end
