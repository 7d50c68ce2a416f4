# frozen_string_literal: true

# Only a table needs it.
autoload :CSV, "csv"

# Reads text files as editors and spreadsheets save them, and guesses at nothing.
module Text
  # The file is not text of the kind that was asked for.
  class Unreadable < StandardError; end

  class << self
    # @return [String] in UTF-8, with "\n" for each line's end
    def read(path)
      text = File.read(path, mode: "rb:bom|utf-8:utf-8")
      wrong = text.each_line.find_index { !_1.valid_encoding? || _1.include?("\0") }
      refuse(path, wrong + 1, "is not UTF-8, or holds a NUL; save it as UTF-8 text") if wrong
      text.gsub(/\r+\n|\r/, "\n")
    rescue EncodingError => e
      raise Unreadable, "#{path} is damaged: #{e.message}; save it as UTF-8 text"
    end

    # @return [Array<String>] the lines that are not blank
    def lines(path) = some(path, read(path).lines.map { trim(_1) })

    # @return [Array<Array(String, String)>] the rows of two columns with a tab between them
    def pairs(path)
      table = CSV.new(read(path), col_sep: "\t", row_sep: "\n", liberal_parsing: true)
      line = 1
      rows = table.map { |row| pair(path, line, row).tap { line += table.line.count("\n") } }
      some(path, rows)
    rescue CSV::MalformedCSVError
      refuse(path, line, "opens a quote that is never closed; close it, or take it out")
    end

    private

    def pair(path, line, row)
      cells = row.map { trim(_1.to_s) }
      cells.pop while cells.last == ""
      # A stray quote joins rows, and so brings a tab into a cell.
      return cells if cells in [] | [/\A[^\t]+\z/, /\A[^\t]+\z/]

      given = row.join("\t")[0, 60].inspect
      refuse(path, line, "needs two texts with one tab between them, not #{given}")
    end

    # Unlike strip, this knows the no-break spaces.
    def trim(text) = text[/[^[:space:]\uFEFF](?:.*[^[:space:]\uFEFF])?/m] || ""

    def some(path, rows)
      rows.reject(&:empty?).tap { raise Unreadable, "#{path} has no text" if _1.empty? }
    end

    def refuse(path, line, problem) = raise(Unreadable, "#{path}, line #{line}, #{problem}")
  end
end
