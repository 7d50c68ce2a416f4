# frozen_string_literal: true

module Tannin
  module CLI
    # The turns of a chat. When they near the end of the context, the oldest are forgotten.
    class Conversation
      # About what a template adds to a message.
      FRAME_TOKENS = 5

      # @param options [Hash] keywords of {LLM#chat}
      def initialize(llm, system: nil, **options)
        @llm = llm
        @system = system ? [{ role: "system", content: system }] : []
        @options = options
        @turns = []
      end

      # An interrupted reply is kept as far as it came. A refused question changes nothing.
      # @yieldparam text [String]
      # @return [LLM::Reply]
      def ask(question)
        turn = [{ role: "user", content: question }, { role: "assistant", content: +"" }]
        kept = recent(turn)
        reply = answer(kept, turn.first) do |text|
          keep(kept, turn)
          turn.last[:content] << text
          yield text
        end
        reply.tap { keep(kept, turn) }
      end

      private

      def answer(kept, question, &)
        @llm.chat([*@system, *kept.flatten, question], **@options, &)
      rescue InvalidArgumentError => e
        LLM.overflow?(e) && kept.shift ? retry : raise
      end

      def keep(kept, turn)
        return if @turns.last.equal?(turn)

        if kept.size < @turns.size
          Terminal.note("the context is nearly full, so the oldest turns are forgotten")
        end
        @turns = [*kept, turn]
      end

      # A quarter of the context is left for the reply. Forgetting makes the model read the rest
      # again, so it frees a half, and is seldom needed.
      def recent(turn)
        quarter = @llm.context / 4
        room = (3 * quarter) - tokens(@system + turn)
        sizes = @turns.map { tokens(_1) }
        sizes.sum <= room ? @turns.dup : newest(sizes, room - quarter)
      end

      def newest(sizes, room) = @turns.reverse.take_while { (room -= sizes.pop) >= 0 }.reverse

      def tokens(messages)
        messages.sum { @llm.tokenizer.encode(_1[:content]).size + FRAME_TOKENS }
      end
    end
  end
end
