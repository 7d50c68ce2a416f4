# frozen_string_literal: true

require_relative "dataset/chats"
require_relative "dataset/labeled"
require_relative "dataset/text_file"

module Tannin
  # Rows of text to learn from or to search. Those from a file know their lines, so that an error
  # can name one.
  #
  # A file is in UTF-8, or in UTF-16 or UTF-32 with a byte order mark, and has any line ends. Each
  # reader raises a {FileError} if it cannot be read, and a {FormatError} if it is malformed.
  #
  # @example
  #   training, held_out = Tannin::Dataset.read_labeled("tickets.csv").split
  #   model = Tannin::Model.from_pretrained(source, labels: training.labels)
  #   model.fit(training)
  #   model.accuracy(held_out)
  class Dataset
    include Enumerable

    class << self
      # Reads a table as spreadsheets save it. Its header may follow a title, and name other columns
      # too. A row that repeats an earlier one is left out, so it cannot be on both sides of a
      # {split}.
      # @param path [String, Pathname]
      # @param text [String] the name of the column of texts, in any case
      # @param label [String] likewise
      # @return [Dataset] of +[text, label]+
      def read_labeled(path, text: "text", label: "label")
        read(path) { Labeled.new(_1, [text, label]).rows }
      end

      # Reads a question, a tab and its answer from each row. A +.jsonl+ file has an object with
      # +messages+ on each line instead.
      # @return [Dataset] of conversations, as {LLM#chat} takes them
      def read_chats(path) = read(path) { Chats.new(_1).rows }

      # @return [Dataset] of the lines that are not blank, without the spaces around them
      def read_lines(path) = read(path, &:lines)

      # @api private
      def from(rows) = rows.is_a?(Dataset) ? rows : new(rows)

      private

      def read(path)
        file = TextFile.new(path)
        rows = yield file
        file.refuse(nil, "has no text") if rows.empty?
        new(rows.values, places: rows.keys.map { file.place(_1) })
      end
    end

    # @param rows [Enumerable]
    # @param places [Array<String>, nil] what an error calls each row; by default, its number
    def initialize(rows, places: nil)
      @rows = Setting.check("rows", rows, Enumerable, "an Array or a Dataset").to_a.dup.freeze
      @places = places&.dup || Array.new(size) { "row #{_1 + 1}" }
    end

    # @return [self, Enumerator]
    def each(&block) = block ? tap { @rows.each(&block) } : enum_for(:each) { size }

    # @return [Integer]
    def size = @rows.size
    alias length size

    # @return [Array<String>] the labels of rows of +[text, label]+, sorted, each once
    def labels = labeled.map(&:last).uniq.sort

    # Shuffles the rows and divides them. Of rows of +[text, label]+, the last of a label is never
    # held out, so the first part has all the {labels}.
    # @param test_size [Numeric] the share to hold out, rounded down
    # @return [Array(Dataset, Dataset)] the rows to train on, and those held out
    def split(test_size: 0.2, seed: 0)
      order = (0...size).to_a.shuffle(random: Random.new(Setting.integer("seed", seed)))
      held_out = spare(order).last(count_of(test_size))
      if held_out.empty? || held_out.size == size
        raise InvalidArgumentError, "a test_size of #{test_size} leaves one part of #{size} rows " \
                                    "empty; give more rows"
      end

      [order - held_out, held_out].map { part(_1) }
    end

    def inspect = "#<#{self.class} of #{size} rows>"

    # Maps the rows, and names the one for which the block raises.
    # @api private
    def check
      raise InvalidArgumentError, "there are no rows; give at least one" if @rows.empty?

      @rows.zip(@places).map do |row, place|
        yield row
      rescue InvalidArgumentError => e
        raise InvalidArgumentError, "#{place}: #{e.message}", cause: nil
      end
    end

    # The rows as two Strings each.
    # @api private
    def labeled
      check do |row|
        raise InvalidArgumentError, "expected a text and its label" unless labeled?(row)

        pair = row.map { Utf8.from(_1.to_s) }
        block_given? ? yield(*pair) : pair
      end
    end

    private

    def labeled?(row) = (row in [String, String | Symbol | Integer | true | false])

    def part(indices) = Dataset.new(indices.map { @rows[_1] }, places: indices.map { @places[_1] })

    def count_of(share) = (size * Setting.number("test_size", share, 0..1).rationalize).floor

    def spare(order) = all? { labeled?(_1) } ? order - order.uniq { @rows[_1].last } : order
  end
end
