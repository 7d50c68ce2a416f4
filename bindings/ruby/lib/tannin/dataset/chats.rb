# frozen_string_literal: true

require "json"

module Tannin
  class Dataset
    # Reads conversations from a table of questions and answers, or from JSON Lines.
    class Chats
      HEADER = /\A(q|questions?|prompts?|input|instruction|query|user)\t
                (a|answers?|responses?|output|completion|reply|assistant)\z/ix
      ROLES = %w[system developer user assistant tool].freeze

      def initialize(file)
        @file = file
      end

      # @return [Hash{Integer => Array<Hash>}] by line
      def rows
        if @file.extension == ".jsonl"
          @file.lines.to_h { |line, text| [line, from_json(line, text)] }
        else
          table = @file.rows(col_sep: "\t", liberal_parsing: true)
          table.to_h { |line, cells| [line, from_cells(line, cells)] }
        end
      end

      private

      def from_cells(line, cells)
        # A stray quote joins rows, and so brings a tab into a cell.
        is_pair = cells.size == 2 && cells.all?(/\A[^\t]+\z/)
        @file.refuse(line, "needs two texts with one tab between them") unless is_pair
        @file.refuse(line, "is a header; take it out") if cells.join("\t").match?(HEADER)
        %w[user assistant].zip(cells).map { |role, content| { role:, content: } }
      end

      def from_json(line, text)
        case JSON.parse(text, symbolize_names: true)
        in { tools: [_, *] } then @file.refuse(line, "has tools, which training cannot show the " \
                                                     "model; describe them in a system message")
        in { messages: [Hash, *] => messages } then messages.each { check_role(line, _1) }
        else @file.refuse(line, 'needs an object like {"messages": [{"role": ...}, ...]}')
        end
      rescue JSON::ParserError, EncodingError
        @file.refuse(line, "is not valid JSON; give one whole object on each line")
      end

      # A template takes any role, and an answer under a misspelled one would not be learned.
      def check_role(line, message)
        return if message.is_a?(Hash) && ROLES.include?(message[:role])

        @file.refuse(line, "has a message whose role is not one of #{ROLES.join(", ")}")
      end
    end
    private_constant :Chats
  end
end
