# frozen_string_literal: true

require_relative "llm/wire"
require_relative "pretrained"

module Tannin
  # A language model. Any threads and forked workers may share one, and their requests are batched
  # into the same steps. Timeout, Ctrl-C or +break+ ends one request, and the others go on.
  #
  # @example
  #   llm = Tannin::LLM.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
  #   llm.chat("Name three rivers.", max_tokens: 50) { |text| print text }
  class LLM
    DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

    # +finish_reason+ is +:stop+, +:length+ or +:tool_calls+. +ids+ leave out an end token.
    # +tool_calls+ are Hashes of a +:name+ and +:arguments+. +cached_tokens+ counts the prompt's
    # tokens that were not computed again.
    Reply = Struct.new(:text, :ids, :prompt_ids, :cached_tokens, :finish_reason, :tool_calls,
                       keyword_init: true) do
      def to_s = text

      # @return [Hash] the message that adds this reply to a conversation
      def to_message
        calls = tool_calls.map { { type: "function", function: _1 } }
        { role: "assistant", content: text, tool_calls: (calls if calls.any?) }.compact
      end
    end

    private_class_method :new

    # Whether an {InvalidArgumentError} is that of a prompt which does not fit the context.
    # @api private
    def self.overflow?(error) = error.message.match?(/\Athe prompt has \d+ tokens/)

    # @param source [String, Pathname] as for {Tannin.pipeline}, which also explains +revision:+,
    #   +device:+ and +quantize:+
    # @param adapter [String, Pathname, nil] a LoRA adapter's folder or file
    # @param context [Integer, nil] the most tokens in a prompt and its reply
    # @param cache [Symbol, nil] the type of the KV cache: +:float32+, +:float16+ or +:q8_0+
    # @param cache_bytes [Integer, nil] the most that the cache of all requests may grow to
    # @param queue [Integer, nil] the most requests that may wait
    # @return [LLM]
    def self.from_pretrained(source = DEFAULT_MODEL, adapter: nil, context: nil, cache: nil,
                             cache_bytes: nil, queue: nil, **loading)
      more = { adapter: adapter && Files.path(adapter), context:, cache:, cache_bytes:, queue: }
      new(Native::LLM.new(*Pretrained.arguments(source, **loading), more), source)
    end

    # @return [Tokenizer] the model's own
    attr_reader :tokenizer

    # @api private
    attr_reader :native, :source

    # @api private
    def initialize(native, source)
      @native = native
      @source = source
      @tokenizer = Tokenizer.__send__(:new, native.tokenizer)
    end

    # Answers a conversation. What is not given follows the model's +generation_config.json+.
    # @param messages [Array<Hash>, String] each with a +:role+ and its +:content+, in which control
    #   tokens stay text. A String is one turn of the user's.
    # @param system [String, nil] a system message to put before them
    # @option options [Integer] :max_tokens
    # @option options [Numeric] :temperature 0 always takes the likeliest token
    # @option options [Integer] :top_k
    # @option options [Numeric] :top_p
    # @option options [Numeric] :min_p
    # @option options [Numeric] :repetition_penalty
    # @option options [Integer] :seed
    # @option options [String, Array<String>] :stop
    # @option options [Boolean] :ignore_eos goes on past the model's end tokens
    # @option options [Hash] :schema a JSON Schema, under which a finished reply is valid
    # @option options [Array<Hash>] :tools functions, as OpenAI describes them
    # @option options [Hash] :variables for the chat template, such as +enable_thinking: false+
    # @yieldparam text [String] whole characters, as they are written
    # @return [Reply]
    # @raise [InvalidArgumentError] if the prompt does not fit the {context}
    # @raise [StateError] if the queue is full
    def chat(messages, system: nil, **options, &block)
      messages = [{ role: "user", content: messages }] if messages.is_a?(String)
      messages = [{ role: "system", content: system }, *messages] if system && messages.is_a?(Array)
      read(-> { @native.chat(Wire.dump(messages), Wire.dump(options)) }, &block)
    end

    # Continues a text, with no template. It takes the options and the block of {chat}.
    # @param prompt [String, Array<Integer>]
    # @return [Reply] whose text follows the prompt's
    def generate(prompt, **options, &)
      json = Wire.dump(options)
      return read(-> { @native.generate(Utf8.from(prompt), json) }, &) if prompt.is_a?(String)

      read(-> { @native.generate_ids(ids(prompt), json) }, &)
    end

    # @param ids [Array<Integer>]
    # @return [Tensor] +[ids, vocabulary]+: the logits of the token after each
    def logits(ids) = @native.logits(ids(ids))

    # @return [Integer] the most tokens in a prompt and its reply
    def context = @native.context

    # @return [Boolean] whether it has a chat template
    def chat? = @native.can_chat

    # @return [Hash] in this process: the requests that are +:running+ and +:waiting+, the +:steps+
    #   so far, and the +:cache_bytes+
    def stats = %i[running waiting steps cache_bytes].zip(@native.stats).to_h

    def inspect = "#<#{self.class} #{source}>"

    private

    def ids(list)
      list = list.to_a if list.is_a?(Tensor)
      return list if list.is_a?(Array)

      raise InvalidArgumentError, "expected an Array of ids, not #{Native.describe(list)}"
    end

    def read(start)
      generation = start.call
      while block_given? && (text = generation.next_text)
        yield text
      end
      Reply.new(**Wire.reply(generation.reply))
    ensure
      generation&.close
    end
  end
end
