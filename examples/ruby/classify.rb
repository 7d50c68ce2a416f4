# frozen_string_literal: true

# Trains a classifier on a CSV file with the columns "text" and "label", and saves one folder.
#
#   ruby classify.rb --data tickets.csv --out tickets

require "csv"
require "optparse"
require "tannin"

options = { model: "sentence-transformers/all-MiniLM-L6-v2", out: "classifier", epochs: 4,
            lr: 1e-4, data: File.join(__dir__, "data/tickets.csv") }
parser = OptionParser.new("Usage: ruby classify.rb [options]")
options.each { |name, value| parser.on("--#{name} VALUE", value.class, "By default, #{value}") }

def refuse(reason) = abort("classify.rb: #{reason}")
def tidy(cell) = cell.to_s.gsub(/[[:space:]]+/, " ").strip

begin
  abort parser.help unless parser.parse(ARGV, into: options).empty? && options[:epochs] > 0
  file = File.read(options[:data], mode: "rb:bom|utf-8:utf-8")
  refuse "save #{options[:data]} as CSV UTF-8" unless file.valid_encoding?
  # Spreadsheets differ in their separator, and may put a title above the header.
  lines = file.split(/\r+\n|[\r\n]/).drop_while { !_1.match?(/\btext\b/i) || _1 !~ /\blabel\b/i }
  table = CSV.parse(lines.join("\n"), col_sep: lines.first.to_s[/[,;\t|]/] || ",")
  header = table.shift.to_a.map { tidy(_1).downcase }
  columns = %w[text label].map { header.index(_1) || refuse("the header needs text and label") }
  rows = table.filter_map do |row|
    cells = row.values_at(*columns).map { tidy(_1) }
    next if cells.all?(&:empty?) || cells.map(&:downcase) == %w[text label]
    next cells if cells.none?(&:empty?) && row.drop(header.size).join.empty?

    refuse "the row #{row} needs one text and one label; complete it, or put its text in quotes"
  end.uniq.shuffle(random: Random.new(0))
  labels = rows.map(&:last).uniq.sort
  refuse "give at least 5 rows and 2 labels" if rows.size < 5 || labels.size < 2
  spellings = labels.group_by { _1.unicode_normalize(:nfkc).downcase.chomp(".") }.values
  spellings.each { refuse "the labels #{_1} look like one; spell it one way" if _1.size > 1 }
  held_out = rows.pop(rows.size / 5)
  warn "Training on #{rows.size} rows: #{rows.map(&:last).sort.tally}"

  Tannin.manual_seed(0)
  model = Tannin::Model.from_pretrained(options[:model], labels:).train
  optimizer = Tannin::Optim::AdamW.new(model.parameters, lr: options[:lr])
  step = Tannin.compile { |x, y| model.call(**x).cross_entropy(y).tap { optimizer.minimize(_1) } }
  batches = Array.new(options[:epochs]) { rows.shuffle.each_slice(8).map(&:transpose) }.flatten(1)
  batches.each.with_index(1) do |(texts, names), done|
    targets = Tannin.tensor(names.map { labels.index(_1) }, dtype: :int32)
    loss = step.call(model.tokenize(texts), targets).item
    refuse "the loss is #{loss}; lower --lr" unless loss.finite?
    $stderr.print "\r[#{("#" * (30 * done / batches.size)).ljust(30)}] loss #{format("%.3f", loss)}"
  end
  model.save_pretrained(options[:out])

  classify = Tannin.pipeline("text-classification", options[:out])
  right = held_out.count { |text, label| classify.call(text)[:label] == label }
  puts "\nHeld-out accuracy: #{100 * right / held_out.size}% (#{right} of #{held_out.size})"
rescue Tannin::Error, OptionParser::ParseError, CSV::MalformedCSVError, SystemCallError,
       EncodingError => e
  refuse e.message
end
