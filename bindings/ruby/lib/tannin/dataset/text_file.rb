# frozen_string_literal: true

module Tannin
  class Dataset
    # A text file as editors and spreadsheets save it. Its parts come in Hashes, by their lines.
    class TextFile
      INK = /[^[:space:]\uFEFF]/

      # @return [String, nil] without the spaces around it, and nil if that is all
      def self.trim(text) = text&.index(INK)&.then { text[_1..text.rindex(INK)] }

      def initialize(path)
        path = Files.path(path)
        @name = Utf8.scrub(path)
        @text = read(path)
      end

      def extension = File.extname(@name).downcase

      def place(line) = "#{@name}, line #{line}"

      def refuse(line, problem)
        raise FormatError, "#{line ? "#{place(line)}," : @name} #{problem}", cause: nil
      end

      # @return [Hash{Integer => String}] those that are not blank
      def lines = @text.each_line.with_index(1).to_h { |own, at| [at, TextFile.trim(own)] }.compact

      # @param from [Integer] the line to begin at
      # @param options [Hash] those of CSV
      # @return [Hash{Integer => Array}] each row up to its last cell with text. Others may be nil.
      def rows(from: 1, **options)
        table = csv.new(@text.lines.drop(from - 1).join, row_sep: "\n", **options)
        table.each_with_object({}) do |row, all|
          all[from] = trimmed(row) if row.any?(INK)
          from += table.line.count("\n")
        end
      rescue csv::MalformedCSVError
        refuse(from, "opens a quote that is never closed, or has one inside a cell; put the cell " \
                     "in quotes, and double those inside it")
      end

      # @return [Array] the cells of one line, or none if it is no row
      def cells(line, separator)
        csv.parse_line(line, col_sep: separator, liberal_parsing: true)
      rescue csv::MalformedCSVError
        []
      end

      private

      # A byte order mark may name another encoding.
      def read(path)
        text = File.read(path, mode: "rb:bom|utf-8:utf-8").b.gsub(/\r+\n|\r/, "\n")
        text.force_encoding(Encoding::UTF_8).each_line.with_index(1) { |own, at| check(own, at) }
      rescue EncodingError => e
        refuse(nil, "is damaged: #{e.message}; save it as UTF-8 text")
      rescue SystemCallError => e
        raise FileError, "cannot read #{@name}: #{e.class.new.message}", cause: nil
      end

      def check(text, line)
        return if text.valid_encoding? && !text.include?("\0")

        refuse(line, "is not UTF-8, or holds a NUL; save it as UTF-8 text")
      end

      def trimmed(row) = row.first(row.rindex { _1&.match?(INK) } + 1).map { TextFile.trim(_1) }

      # Under Bundler, Ruby 3.4 and later have it only if the Gemfile names it.
      def csv
        require "csv"
        CSV
      rescue LoadError
        raise StateError, 'reading a table needs the gem csv; add `gem "csv"` to the Gemfile'
      end
    end
    private_constant :TextFile
  end
end
