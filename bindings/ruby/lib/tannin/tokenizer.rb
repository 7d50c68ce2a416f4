# frozen_string_literal: true

require_relative "tokenizer_file"

module Tannin
  # Text to token ids and back, as a model's +tokenizer.json+ says. Threads and forked workers
  # may share one, and a long call yields to Timeout and Ctrl-C.
  #
  # @example
  #   tokenizer = Tannin::Tokenizer.from_file("distilgpt2/tokenizer.json")
  #   tokenizer.encode("Hello world") # => [15496, 995]
  #   tokenizer.decode([15496, 995])  # => "Hello world"
  class Tokenizer
    # The most bytes of text, and the most ids, in one call.
    MAX_LENGTH = 1 << 26
    # What the bytes of an unfinished character decode to.
    UNFINISHED = "\uFFFD"
    private_constant :MAX_LENGTH, :UNFINISHED

    private_class_method :new

    # @param path [String, Pathname] of a +tokenizer.json+
    # @return [Tokenizer]
    # @raise [FileError] if the file is missing or cannot be read
    # @raise [FormatError] if it is damaged, or is something else
    def self.from_file(path) = new(TokenizerFile.load(Files.path(path)))

    # @param json [String] the text of a +tokenizer.json+
    # @return [Tokenizer]
    def self.from_str(json) = new(TokenizerFile.parse(json, "the text given"))

    # @api private
    def initialize(native)
      @native = native
    end

    # All of the text's ids: it never pads or truncates, whatever the file asks for.
    # @param text [String] in any encoding; a binary one is read as UTF-8
    # @param add_special_tokens [Boolean] adds what the model expects round a text, such as +[CLS]+
    # @return [Array<Integer>]
    # @raise [InvalidArgumentError] if the text has over 64 MiB
    # @raise [OutOfMemoryError] if the memory that it may take is not free
    def encode(text, add_special_tokens: true) = @native.encode(utf8(text), add_special_tokens)

    # @param ids [Array<Integer>, Tensor]
    # @return [String] in UTF-8
    def decode(ids, skip_special_tokens: true)
      check_length(ids.size, "ids") if ids.is_a?(Array)
      check_length(ids.numel, "ids") if ids.is_a?(Tensor)
      @native.decode(ids.is_a?(Tensor) ? ids.to_a : ids, skip_special_tokens)
    end

    # Decodes ids as they come, and holds back a token until the character that it ends in is whole.
    # @param ids [#each] Integers, such as those of an Enumerator that runs a model
    # @yieldparam text [String] what follows the text so far
    # @return [nil, Enumerator<String>] an Enumerator if there is no block
    def decode_stream(ids, skip_special_tokens: true, &block)
      unless ids.respond_to?(:each)
        raise InvalidArgumentError, "ids must be Enumerable, not a value of class #{ids.class}"
      end
      return enum_for(__method__, ids, skip_special_tokens:) unless block

      stream(ids, ->(some) { decode(some, skip_special_tokens:) }, &block)
      nil
    end

    # @param token [String] as the vocabulary spells it
    # @return [Integer, nil]
    def token_to_id(token) = @native.token_to_id(utf8(token))

    # @return [Integer] the number of tokens, special ones included
    def vocab_size = @native.vocab_size

    def inspect = "#<#{self.class} of #{vocab_size} tokens>"

    private

    # A token's text can depend on the one before it, as a space between words does.
    def stream(ids, decoder)
      shown = []
      held = []
      flush = lambda do
        text = decoder.call(shown + held).delete_prefix(decoder.call(shown))
        yield text unless text.empty?
        shown = held
        held = []
      end
      ids.each { |id| flush.call if ends_whole?(held << id, decoder) }
      flush.call
    end

    # A character spans at most four tokens, so the cost does not grow with the ids that are held.
    def ends_whole?(ids, decoder)
      check_length(ids.size, "ids with no whole character")
      (1..[ids.size, 4].min).any? do |count|
        text = decoder.call(ids.last(count))
        !text.empty? && !text.end_with?(UNFINISHED)
      end
    end

    def check_length(length, unit)
      return if length <= MAX_LENGTH

      raise InvalidArgumentError, "the tokenizer takes at most #{MAX_LENGTH} #{unit} at a time, " \
                                  "not #{length}; give it the text in parts"
    end

    def utf8(text)
      unless text.is_a?(String)
        raise InvalidArgumentError, "expected a String, not a value of class #{text.class}"
      end

      check_length(text.bytesize, "bytes")
      transcode(text)
    end

    def transcode(text)
      # Under the C locale, UTF-8 from files and the command line comes labelled as one of these.
      unlabelled = [Encoding::BINARY, Encoding::US_ASCII].include?(text.encoding)
      text = unlabelled ? String.new(text, encoding: Encoding::UTF_8) : text.encode(Encoding::UTF_8)
      text.valid_encoding? ? text : raise(EncodingError, "it has invalid bytes")
    rescue EncodingError => e
      raise InvalidArgumentError, "the text cannot be read as UTF-8: #{e.message}; set its " \
                                  "encoding, or scrub it"
    end
  end
end
