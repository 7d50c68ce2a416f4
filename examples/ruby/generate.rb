# frozen_string_literal: true

# Answers a question with an instruct model, or continues a text with any other.
#
#   ruby generate.rb "Why is the sky blue?"
#   ruby generate.rb --model distilbert/distilgpt2 "Once upon a time"

require "optparse"
require "tannin"

options = { model: Tannin::LLM::DEFAULT_MODEL, tokens: 200, temperature: 0.7, "top-k": 40 }
parser = OptionParser.new("Usage: ruby generate.rb [options] PROMPT")
options.each { |name, value| parser.on("--#{name} VALUE", value.class, "By default, #{value}") }
parser.on("--seed N", Integer).on("--adapter PATH").on("--system TEXT").on("--raw", "No template")
$stdout.sync = true

begin
  prompt = parser.parse(ARGV.map(&:b), into: options).join(" ")
  abort "generate.rb: give a prompt, or see --help" if prompt.empty?
  sampling = { max_tokens: options[:tokens], top_k: options[:"top-k"],
               **options.slice(:temperature, :seed) }

  llm = Tannin::LLM.from_pretrained(options[:model], adapter: options[:adapter])
  if llm.chat? && !options[:raw]
    llm.chat(prompt, system: options[:system], **sampling) { print _1 }
  else
    echo = [prompt] # It is printed with the first text, so a refused prompt is not.
    llm.generate(prompt, **sampling) { print echo.pop, _1 }
  end
  puts echo&.pop
rescue Tannin::Error, OptionParser::ParseError => e
  abort "generate.rb: #{e.message.lines.first}"
rescue Interrupt
  abort ""
end
