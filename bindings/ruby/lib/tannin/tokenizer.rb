# frozen_string_literal: true

require_relative "utf8"

module Tannin
  # Text to token ids and back, as a model's files say. Threads and forked workers may share one,
  # and a long call yields to Timeout and Ctrl-C.
  #
  # @example
  #   tokenizer = Tannin::Tokenizer.from_pretrained("distilbert/distilgpt2")
  #   tokenizer.encode("Hello world") # => [15496, 995]
  #   tokenizer.decode([15496, 995])  # => "Hello world"
  class Tokenizer
    # Arrays with an item for each token. For a batch, each has such an Array for each row.
    # +offsets+ are pairs such that <tt>text[start...end]</tt> is where the token came from.
    # +word_ids+ and +sequence_ids+ are nil for padding and for the special tokens round a text.
    Encoding = Struct.new(:ids, :type_ids, :attention_mask, :offsets, :word_ids, :sequence_ids)

    private_class_method :new

    class << self
      # The tokenizer that +AutoTokenizer+ of +transformers+ would load.
      # @param source [String, Pathname] a name on the hub, a folder or a GGUF file
      # @param revision [String, nil] a branch, a tag or a commit on the hub
      # @return [Tokenizer]
      # @raise [FormatError] if a file is damaged, or has a setting that is not supported
      def from_pretrained(source, revision: nil)
        path = Hub.resolve(source, revision:, weights: false)
        new(Native::Tokenizer.from_pretrained(Files.path(path)))
      end

      # @param path [String, Pathname] of a +tokenizer.json+, which is taken as it is
      # @return [Tokenizer]
      # @raise [FileError] if the file is missing or cannot be read
      # @raise [FormatError] if it is damaged, or is something else
      def from_file(path) = new(Native::Tokenizer.from_file(Files.path(path)))

      # @param json [String] the text of a +tokenizer.json+
      # @return [Tokenizer]
      def from_str(json)
        return new(Native::Tokenizer.from_json(json)) if json.is_a?(String)

        raise FormatError, "a value of class #{json.class} is not the text of a tokenizer.json"
      end
    end

    # @api private
    def initialize(native)
      @native = native
    end

    # The ids of a text, or of a pair. It never pads, and truncates only to +max_length+.
    # @param text [String] in any encoding; a binary one is read as UTF-8
    # @param pair [String, nil] a second text, such as the document for a query
    # @param add_special_tokens [Boolean] adds what the model expects round a text, such as +[CLS]+
    # @param max_length [Integer, nil] the most tokens; the longer text of a pair is cut first
    # @return [Array<Integer>]
    # @raise [InvalidArgumentError] if a text has over 64 MiB
    # @raise [OutOfMemoryError] if the memory that it may take is not free
    def encode(text, pair = nil, add_special_tokens: true, max_length: nil)
      texts = input(Utf8.from(text), (Utf8.from(pair) unless pair.nil?))
      @native.encode(texts, add_special_tokens, max_length)
    end

    # As {#encode}, with each token's type and its offsets in the text.
    # @return [Encoding]
    def tokenize(text, pair = nil, add_special_tokens: true, max_length: nil)
      fields = @native.tokenize([input(text, pair)], add_special_tokens, max_length, nil)
      Encoding.new(*fields.map(&:first))
    end

    # As {#tokenize}, with a row for each text.
    # @param texts [Array<String>]
    # @param pairs [Array<String>, nil] a second text for each
    # @param padding [Boolean, :max_length] true pads to the longest row
    # @return [Encoding]
    def tokenize_batch(texts, pairs = nil, add_special_tokens: true, max_length: nil,
                       padding: false)
      check_batch(texts, pairs)
      # A missing second text would otherwise make a row with no pair.
      inputs = texts.zip(pairs || []).map { |text, pair| input(text, pair, paired: pairs) }
      length = padded_length(padding, max_length)
      Encoding.new(*@native.tokenize(inputs, add_special_tokens, max_length, length))
    end

    # Slides over all of a long text, with a row for each window.
    # @param first [String, nil] a text such as a question, which goes ahead of each window
    # @param max_length [Integer] the most tokens in a row
    # @param stride [Integer] how many tokens two neighbours share
    # @return [Encoding]
    def windows(text, max_length:, stride: 0, first: nil, padding: false)
      texts = first.nil? ? input(text, nil) : input(first, text, paired: true)
      Encoding.new(*@native.windows(texts, max_length, stride, padded_length(padding, max_length)))
    end

    # An id that has no token, as in a model with a padded vocabulary, is skipped.
    # @param ids [Array<Integer>, Tensor]
    # @return [String] in UTF-8
    def decode(ids, skip_special_tokens: true) = @native.decode(list(ids), skip_special_tokens)

    # Decodes ids as they come, and holds back a token until the character that it ends in is whole.
    # @param ids [#each] Integers, such as those of an Enumerator that runs a model
    # @param after [Array<Integer>] a prompt that they continue, so a first word keeps its space
    # @yieldparam text [String] what follows the text so far
    # @return [nil, Enumerator<String>] an Enumerator if there is no block
    def decode_stream(ids, skip_special_tokens: true, after: [])
      unless ids.respond_to?(:each)
        raise InvalidArgumentError, "ids must be Enumerable, not a value of class #{ids.class}"
      end
      return enum_for(__method__, ids, skip_special_tokens:, after:) unless block_given?

      stream = @native.decode_stream(skip_special_tokens, list(after))
      show = ->(text) { yield text unless text.empty? }
      ids.each { show.call(stream.push(_1)) }
      show.call(stream.flush)
      nil
    end

    # @param token [String] as the vocabulary spells it
    # @return [Integer, nil]
    def token_to_id(token) = @native.token_to_id(Utf8.from(token))

    # @return [String, nil] as the vocabulary spells it
    def id_to_token(id) = @native.id_to_token(id)

    # @return [Integer] the number of tokens, special ones included
    def vocab_size = @native.vocab_size

    # @return [Integer, nil] the most tokens that the model takes, if its files say
    def max_length = @native.max_length

    # @return [Integer, nil] the id of the padding token
    def pad_id = @native.pad_id

    # @return [Boolean] whether +transformers+ would give the model the +type_ids+
    def type_ids? = @native.uses_type_ids

    # Writes the files that {from_pretrained} and +transformers+ both load.
    # @param folder [String, Pathname] which is made if need be
    # @return [nil]
    def save_pretrained(folder) = @native.save_pretrained(Files.path(folder))

    def inspect = "#<#{self.class} of #{vocab_size} tokens>"

    private

    def input(text, pair, paired: !pair.nil?)
      Utf8.indexed(text) + (paired ? Utf8.indexed(pair) : [nil, false])
    end

    def list(ids)
      return ids unless ids.is_a?(Tensor)

      Native::Tokenizer.check_ids(ids.numel)
      ids.to_a
    end

    def check_batch(texts, pairs)
      unless texts.is_a?(Array)
        raise InvalidArgumentError, "texts must be an Array, not a value of class #{texts.class}"
      end
      return if pairs.nil? || (pairs.is_a?(Array) && pairs.size == texts.size)

      raise InvalidArgumentError, "pairs must be an Array of #{texts.size}, one for each text"
    end

    # The least length of a padded row, or nil for no padding.
    def padded_length(padding, max_length)
      return (0 if padding) if [true, false].include?(padding)
      return max_length if padding == :max_length && max_length

      raise InvalidArgumentError, "padding must be true, false, or :max_length with a max_length:"
    end
  end
end
