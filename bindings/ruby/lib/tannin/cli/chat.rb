# frozen_string_literal: true

require_relative "conversation"

module Tannin
  module CLI
    # +tannin chat+
    class Chat < Command
      BANNER = <<~TEXT
        Usage: tannin chat SOURCE [options]

        Talks to a language model. Each line is a turn, whether typed or piped in.
        Ctrl-C stops a reply, and Ctrl-D leaves.
      TEXT
      OPTIONS = {
        system: ["TEXT", "The system message"],
        max_tokens: ["N", OptionParser::DecimalInteger, "The most tokens in a reply"],
        temperature: ["T", Float, "0 always takes the likeliest token (default: the model's)"],
        top_k: ["N", OptionParser::DecimalInteger, "Draw from so many of the likeliest tokens"],
        top_p: ["P", Float, "Draw from the likeliest tokens that add up to this"],
        min_p: ["P", Float, "Draw from those at least this share as likely as the best"],
        repetition_penalty: ["R", Float, "Above 1, makes repeats less likely"],
        seed: ["N", OptionParser::DecimalInteger, "Makes the replies repeatable"]
      }.freeze

      private

      def run(sources, **options)
        raise UsageError, "give one source, such as #{LLM::DEFAULT_MODEL}" unless sources.size == 1

        llm = load(sources.first, **options.slice(*LOADING.keys))
        @conversation = Conversation.new(llm, **options.slice(*OPTIONS.keys))
        Terminal.interactive? ? converse : (nil while take_turn)
        0
      end

      def load(source, **loading)
        llm = LLM.from_pretrained(source, **loading)
        return llm if llm.chat?

        raise InvalidArgumentError, "#{source} has no chat template; use an instruct model"
      end

      # At a terminal, neither Ctrl-C nor a refused line ends the chat.
      def converse
        Terminal.note("Ctrl-C stops a reply, and Ctrl-D leaves")
        loop do
          break Terminal.write("\n") unless take_turn
        rescue Interrupt
          Terminal.write("\n")
        rescue InvalidArgumentError => e
          Terminal.note(e.message)
        end
      end

      # @return [Boolean] whether there was a line
      def take_turn
        line = Terminal.read_line or return false
        question = Utf8.from(line).delete_prefix("\uFEFF").chomp
        answer(question) unless question.strip.empty?
        true
      end

      def answer(question)
        reply = @conversation.ask(question) { Terminal.write(_1) }
        Terminal.write("\n")
        return unless reply.finish_reason == :length

        Terminal.note("the reply was cut at #{reply.ids.size} tokens, by --max-tokens or --context")
      end
    end
  end
end
