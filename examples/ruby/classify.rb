# frozen_string_literal: true

# Trains a classifier on a CSV file with the columns "text" and "label", and saves one folder.
#
#   ruby classify.rb --data tickets.csv --out tickets

require "optparse"
require "tannin"

options = { model: "sentence-transformers/all-MiniLM-L6-v2", out: "classifier", epochs: 4,
            lr: 1e-4, data: File.join(__dir__, "data/tickets.csv") }
parser = OptionParser.new("Usage: ruby classify.rb [options]")
options.each { |name, value| parser.on("--#{name} VALUE", value.class, "By default, #{value}") }

begin
  abort parser.help if parser.parse(ARGV.map(&:b), into: options).any?
  training, held_out = Tannin::Dataset.read_labeled(options[:data]).split(test_size: 0.2)

  Tannin.manual_seed(0)
  model = Tannin::Model.from_pretrained(options[:model], labels: training.labels)
  model.fit(training, **options.slice(:epochs, :lr), progress: true)
  model.save_pretrained(options[:out])

  puts "Trained on #{training.size} rows: #{training.map(&:last).sort.tally}"
  puts "Held-out accuracy: #{(100 * model.accuracy(held_out)).round}% of #{held_out.size} rows"
rescue Tannin::Error, OptionParser::ParseError => e
  abort "classify.rb: #{e.message}"
end
