# frozen_string_literal: true

# Answers a question with an instruct model, or continues a text with any other.
#
#   ruby generate.rb "Why is the sky blue?"
#   ruby generate.rb --model distilbert/distilgpt2 "Once upon a time"
#   ruby generate.rb --model smollm2-q8_0.gguf --temperature 0 "Name three rivers."

require "optparse"
require "tannin"

options = { model: Tannin::LLM::DEFAULT_MODEL, tokens: 200, temperature: 0.7, "top-k": 40 }
parser = OptionParser.new("Usage: ruby generate.rb [options] PROMPT")
parser.on("--model SOURCE", "A name on the hub, a folder or a GGUF file (#{options[:model]})")
parser.on("--adapter PATH", "What fine_tune.rb or PEFT made for that model")
parser.on("--tokens N", Integer, "The most tokens to write (200)")
parser.on("--temperature X", Float, "0 always takes the likeliest token (0.7)")
parser.on("--top-k N", Integer, "How many of the likeliest tokens to draw from (40)")
parser.on("--seed N", Integer, "Repeats a run")
parser.on("--system TEXT", "A system message in place of the model's own")
parser.on("--raw", "Leaves out the chat template")
$stdout.sync = true

begin
  text = parser.parse(ARGV.map(&:b), into: options).join(" ")
  abort "generate.rb: give a prompt, or see --help" if text.empty?
  sampling = { max_tokens: options[:tokens], top_k: options[:"top-k"],
               **options.slice(:temperature, :seed) }

  llm = Tannin::LLM.from_pretrained(options[:model], adapter: options[:adapter])
  if llm.chat? && !options[:raw]
    llm.chat(text, system: options[:system], **sampling) { print _1 }
  else
    unshown = [text] # A prompt that is refused is not printed.
    llm.generate(text, **sampling) { print unshown.pop, _1 }
    print unshown.pop
  end
  puts
rescue Tannin::Error, OptionParser::ParseError => e
  abort "generate.rb: #{e.message.lines.first}"
rescue Interrupt
  abort ""
end
