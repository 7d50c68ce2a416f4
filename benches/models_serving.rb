# frozen_string_literal: true

# The parts of models.py in which Tannin::LLM has no rival but itself. Each prints JSON.
#
#   models_serving.rb sampling|second_turn|batching|flat_memory FILE COUNT

require "json"
require "tannin"

RIVER = { type: "object", required: %w[river length_km], additionalProperties: false,
          properties: { river: { type: "string" }, length_km: { type: "integer" } } }.freeze
DRAWN = { temperature: 0.8, top_p: 0.95, ignore_eos: true }.freeze
WAYS = {
  "The likeliest token" => { temperature: 0, ignore_eos: true },
  "Sampling" => { top_k: 40, min_p: 0.05, repetition_penalty: 1.1, **DRAWN },
  "Top-p with no top-k" => { top_k: 0, **DRAWN },
  "A schema" => { temperature: 0, schema: { type: "array", minItems: 20, items: RIVER } }
}.freeze
SENTENCES = File.readlines("#{__dir__}/../examples/ruby/data/sentences.txt", encoding: "UTF-8")

def now = Process.clock_gettime(Process::CLOCK_MONOTONIC)

def timed = now.then { |start| [yield, now - start] }

# Prompts that the cache has not seen.
def fresh(length) = Array.new(length) { rand(1000..40_000) }

# The seconds of a token, from a reply's first text to its end.
def token_time(llm, **options)
  start = before = nil
  llm.chat("List long rivers as JSON.", max_tokens: 24, **options) do
    before ||= llm.stats[:steps]
    start ||= now
  end
  (now - start) / (llm.stats[:steps] - before)
end

def sampling(llm, rounds)
  times = WAYS.transform_values { [] }
  rounds.times do |seed|
    WAYS.to_a.rotate(seed).each { |way, options| times[way] << token_time(llm, seed:, **options) }
  end
  times
end

def wait_for(&)
  reply, seconds = timed(&)
  [reply.prompt_ids.size, reply.prompt_ids.size - reply.cached_tokens, seconds]
end

def two_turns(llm, text)
  messages = [{ role: "user", content: text }]
  first = wait_for { llm.chat(messages, max_tokens: 1) }
  messages << llm.chat(messages, max_tokens: 16, temperature: 0).to_message
  messages << { role: "user", content: "Which of those sentences are about the weather?" }
  second = wait_for { llm.chat(messages, max_tokens: 1) }
  [first, second, wait_for { llm.generate(fresh(second[1]), max_tokens: 1) }]
end

def second_turn(llm, rounds)
  runs = Array.new(rounds + 1) { two_turns(llm, (SENTENCES * 2).shuffle.join) }.drop(1).transpose
  ["The first turn", "The second turn", "As many new tokens alone"].zip(runs).to_h
end

# The seconds of a token, with the prompts' time included.
def batching(llm, rounds, tokens = 32)
  ask = -> { llm.generate(fresh(4), max_tokens: tokens, temperature: 0, ignore_eos: true) }
  at_once = ->(users) { timed { Array.new(users) { Thread.new(&ask) }.each(&:join) }.last }
  Array.new(rounds) { [1, 8].map { at_once.call(_1) / _1 / tokens } }.transpose
end

# Most prompts are short, which keeps it quick, and the others bring more plans than are kept.
def request(llm, number)
  ids = fresh(number % 10 == 0 ? rand(2..60) : rand(2..6))
  llm.generate(ids, max_tokens: 3, temperature: 1, ignore_eos: true) { break if number % 3 == 0 }
end

def flat_memory(llm, count)
  Array.new(5) do |part|
    slices = (part * count...).first(count).each_slice(count / 4)
    slices.map { |numbers| Thread.new { numbers.each { request(llm, _1) } } }.each(&:join)
    1024 * Integer(File.read("/proc/self/status")[/VmRSS:\s*(\d+)/, 1])
  end
end

name, source, count = ARGV
srand(0)
puts JSON.generate(method(name).call(Tannin::LLM.from_pretrained(source), Integer(count)))
