# frozen_string_literal: true

# Teaches an instruct model some answers, with a LoRA adapter. The model may be quantized.
# Each row of --data has a question, a tab and its answer.
#
#   ruby fine_tune.rb
#   ruby fine_tune.rb --model smollm2-q8_0.gguf --data faq.tsv --out faq.safetensors
#   ruby generate.rb --adapter adapter.safetensors "When are you open?"

require "optparse"
require "tannin"

options = { model: Tannin::LLM::DEFAULT_MODEL, data: File.join(__dir__, "data/answers.tsv"),
            out: "adapter.safetensors", rank: 8, epochs: 10, lr: 1e-3 }
parser = OptionParser.new("Usage: ruby fine_tune.rb [options]")
options.each { |name, value| parser.on("--#{name} VALUE", value.class, "By default, #{value}") }

begin
  abort parser.help if parser.parse(ARGV.map(&:b), into: options).any?
  chats = Tannin::Dataset.read_chats(options[:data])

  Tannin.manual_seed(0)
  llm = Tannin::LLM.from_pretrained(options[:model])
  lora = Tannin::LoRA.new(llm, **options.slice(:rank, :lr))
  lora.fit(chats, epochs: options[:epochs], save_to: options[:out], progress: true)

  { "Before:" => llm, "After:" => lora.to_llm }.each do |title, model|
    puts title
    chats.first(3).each do |*asked, _|
      puts "  #{asked.last[:content]}", "    #{model.chat(asked, temperature: 0, max_tokens: 24)}"
    end
  end
  puts "The adapter's #{lora.numel} values are in #{options[:out]}"
rescue Tannin::Error, OptionParser::ParseError => e
  abort "fine_tune.rb: #{e.message.lines.first}"
rescue Interrupt
  abort ""
end
