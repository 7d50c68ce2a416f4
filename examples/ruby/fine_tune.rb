# frozen_string_literal: true

# Teaches an instruct model some answers, with a LoRA adapter. The model may be quantized.
#
#   ruby fine_tune.rb
#   ruby fine_tune.rb --model smollm2-q8_0.gguf --data faq.tsv --out faq.safetensors
#   ruby generate.rb --adapter adapter.safetensors "When are you open?"

require "csv"
require "optparse"
require "tannin"

HEADER = /\A(q|questions?|prompts?|input|instruction|query|user)\t
          (a|answers?|responses?|output|completion|reply|assistant)\z/ix

def refuse(problem) = abort("fine_tune.rb: #{problem}")

# A byte order mark may name another encoding.
def read(path)
  text = File.read(path, mode: "rb:bom|utf-8:utf-8")
  line = text.each_line.find_index { !_1.valid_encoding? || _1.include?("\0") }
  refuse "#{path}, line #{line + 1}, is not UTF-8, or holds a NUL; save it as UTF-8 text" if line
  text.gsub(/\r+\n|\r/, "\n")
end

# The cells of each row that is not blank, by its place in the file.
def rows(path)
  table = CSV.new(read(path), col_sep: "\t", row_sep: "\n", liberal_parsing: true)
  line = 1
  table.each_with_object({}) do |row, all|
    cells = row.map { _1.to_s[/[^[:space:]\uFEFF](?:.*[^[:space:]\uFEFF])?/m] }
    all["#{path}, line #{line},"] = cells.first(cells.rindex(&:itself) + 1) if cells.any?
    line += table.line.count("\n")
  end
rescue CSV::MalformedCSVError
  refuse "#{path}, line #{line}, opens a quote that is never closed; close it, or take it out"
end

def conversation(place, cells)
  # A stray quote joins rows, and so brings a tab into a cell.
  is_pair = cells.size == 2 && cells.all?(/\A[^\t]+\z/)
  refuse "#{place} needs two texts with one tab between them" unless is_pair
  refuse "#{place} is a header; take it out" if cells.join("\t").match?(HEADER)
  %w[user assistant].zip(cells).map { |role, content| { role:, content: } }
end

def adapter?(file)
  Tannin::TensorFile.new(file).names.any?(/\.lora_A/)
rescue Tannin::Error
  false
end

# Only an adapter is ever replaced, and a path that cannot be written fails before the training.
def check_out(path)
  return File.open(path, "wx") { File.delete(path) } unless File.exist?(path)

  file = File.directory?(path) ? "#{path}/adapter_model.safetensors" : path
  refuse "#{path} exists and is not an adapter; give another --out" unless adapter?(file)
  raise Errno::EACCES unless [file, File.dirname(file)].all? { File.writable?(_1) }
rescue SystemCallError => e
  refuse "cannot write #{path}: #{e.class.new.message}; give another --out"
end

def show(title, llm, lessons)
  puts title
  lessons.first(3).each do |question, _|
    answer = llm.chat([question], temperature: 0, max_tokens: 24).text
    puts "  #{question[:content]}", "    #{answer.gsub(/\s+/, " ")}"
  end
end

options = { model: Tannin::LLM::DEFAULT_MODEL, data: File.join(__dir__, "data/answers.tsv"),
            out: "adapter.safetensors", rank: 8, epochs: 10, lr: 1e-3 }
parser = OptionParser.new("Usage: ruby fine_tune.rb [options]")
parser.on("--model SOURCE", "A name on the hub, a folder or a GGUF file (#{options[:model]})")
parser.on("--data FILE", "A question, a tab and its answer on each line (data/answers.tsv)")
parser.on("--out PATH", "A .safetensors file, or else a folder for PEFT (#{options[:out]})")
parser.on("--rank N", Integer, "The adapter's rank (8)")
parser.on("--epochs N", Integer, "Passes over the data (10)")
parser.on("--lr X", Float, "The learning rate (0.001)")
$stdout.sync = true
ARGV.map! { String.new(_1, encoding: "UTF-8") } # Whatever the locale says.
refuse "an argument is not UTF-8" unless ARGV.all?(&:valid_encoding?)

begin
  srand(0) # The adapter's first values, and the order of the lessons.
  raise OptionParser::NeedlessArgument, ARGV.first if parser.parse!(ARGV, into: options).any?

  refuse "--epochs must be 1 or more" if options[:epochs] < 1
  check_out(options[:out])
  placed = rows(options[:data]).to_h { |place, cells| [place, conversation(place, cells)] }
  refuse "#{options[:data]} has no text" if placed.empty?

  llm = Tannin::LLM.from_pretrained(options[:model])
  refuse "#{options[:model]} has no chat template; give an instruct model" unless llm.chat?
  lora = Tannin::LoRA.new(llm, **options.slice(:rank, :lr))
  lessons = placed.map do |place, messages|
    messages.tap { lora.check(messages) }
  rescue Tannin::InvalidArgumentError => e
    refuse "#{place} cannot be learned: #{e.message}"
  end
  show("Before:", llm, lessons)

  # A step's loss is from before its update, so a few lessons are graded again after each epoch.
  grade = -> { lessons.first(3).map { lora.loss(_1) }.then { _1.sum / _1.size } }
  limit = (2 * grade.call) + 1
  1.upto(options[:epochs]) do |epoch|
    loss = lessons.shuffle.sum { lora.train(_1) } / lessons.size
    refuse "epoch #{epoch} diverged, and was not saved; lower --lr" unless grade.call < limit
    lora.save(options[:out])
    puts format("Epoch %<epoch>d: loss %<loss>.3f", epoch:, loss:)
  end
  show("After:", lora.to_llm, lessons)
  puts "The adapter's #{lora.numel} values are in #{options[:out]}"
rescue EncodingError => e
  refuse "#{options[:data]} is damaged: #{e.message}; save it as UTF-8 text"
rescue Tannin::Error, OptionParser::ParseError, SystemCallError => e
  refuse e.message.lines.first
rescue Interrupt, Errno::EPIPE
  abort ""
end
