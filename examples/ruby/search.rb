# frozen_string_literal: true

# Finds the lines of a file that are nearest in meaning to each query.
#
#   ruby search.rb "a pet that purrs"
#   ruby search.rb --file notes.txt --top 5 "how do I deploy?" "database backups"

require "optparse"
require "tannin"

options = { file: File.join(__dir__, "data/sentences.txt"), top: 3 }
parser = OptionParser.new("Usage: ruby search.rb [options] QUERY...")
parser.on("--model SOURCE", "A name on the hub, a folder or a GGUF file (all-MiniLM-L6-v2)")
parser.on("--file PATH", "One sentence on each line")
parser.on("--top COUNT", Integer, "How many lines to show (3)")

begin
  queries = parser.parse(ARGV.map(&:b), into: options).map { String.new(_1, encoding: "UTF-8") }
  abort "search.rb: give a query, or see --help" if queries.empty?
  lines = Tannin::Dataset.read_lines(options[:file]).to_a

  embed = Tannin.pipeline("embedding", options[:model])
  asked, known = [queries, lines].map { embed.call(_1, tensor: true).normalize }
  cosines, indices = asked.linear(known).topk(options[:top].clamp(1, lines.size)).map(&:to_a)
  queries.zip(cosines, indices) do |query, scores, rows|
    puts query, (scores.zip(rows).map { |score, row| "#{format("%7.2f", score)}  #{lines[row]}" })
  end
rescue Tannin::Error, OptionParser::ParseError => e
  abort "search.rb: #{e.message}"
end
