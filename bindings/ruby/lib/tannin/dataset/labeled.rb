# frozen_string_literal: true

module Tannin
  class Dataset
    # Reads texts and their labels from a table with a header.
    class Labeled
      SEPARATORS = [",", ";", "\t", "|"].freeze

      # @param names [Array(String, String)] those of the two columns
      def initialize(file, names)
        @file = file
        @names = names.map { name(Utf8.from(_1.to_s)) }
      end

      # @return [Hash{Integer => Array(String, String)}] by line
      def rows
        line, col_sep = find_header
        header, *body = @file.rows(from: line, col_sep:).to_a
        columns = columns(*header)
        pairs = body.to_h { |at, cells| [at, pair(at, cells, columns, header.last.size)] }
        pairs.compact.uniq(&:last).to_h.tap { check_spelling(_1) }
      end

      private

      def tidy(cell) = TextFile.trim(cell).to_s.gsub(/[[:space:]]+/, " ")

      def name(cell) = tidy(cell).downcase

      def find_header
        @file.lines.each do |line, text|
          next unless @names.all? { name(text).include?(_1) }

          separator = SEPARATORS.find { header?(@file.cells(text, _1)) }
          return [line, separator] if separator
        end
        @file.refuse(nil, "has no header with the columns #{@names.join(" and ")}; add one")
      end

      def header?(cells) = (@names - cells.map { name(_1) }).empty?

      def columns(line, cells)
        header = cells.map { name(_1) }
        @names.map do |own|
          @file.refuse(line, "needs one column named #{own}") unless header.count(own) == 1
          header.index(own)
        end
      end

      # A header is repeated where tables were joined.
      def pair(line, cells, columns, width)
        pair = cells.values_at(*columns).map { tidy(_1) }
        return if [["", ""], @names].include?(pair.map(&:downcase))
        return composed(*pair) if pair.none?(&:empty?) && cells.size <= width

        @file.refuse(line, "needs one text and one label; complete it, or put its text in quotes")
      end

      # An accent may be typed as one character or as two.
      def composed(text, label) = [text, label.unicode_normalize]

      def check_spelling(pairs)
        seen = {}
        pairs.each do |line, (_, label)|
          first = seen[label.unicode_normalize(:nfkc).downcase.chomp(".")] ||= label
          next if first == label

          @file.refuse(line, %(has the label "#{label}", which looks like "#{first}"; spell it ) \
                             "one way")
        end
      end
    end
    private_constant :Labeled
  end
end
