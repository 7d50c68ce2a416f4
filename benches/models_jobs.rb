# frozen_string_literal: true

# The Tannin side of models.py, as a turns.Program.
#
#   models_jobs.rb decoding|prompt|peak_memory FILE LOGITS PROMPT TOKENS

require "tannin"

GREEDY = { temperature: 0, ignore_eos: true }.freeze

def now = Process.clock_gettime(Process::CLOCK_MONOTONIC)

# The seconds of each token after a reply's first. A piece of text may have taken several.
def decoding(llm, ids, tokens, times)
  start = before = nil
  llm.generate(ids, max_tokens: tokens + 1, **GREEDY) do
    finish = now
    steps = llm.stats[:steps]
    times << ((finish - start) / (steps - before)) if start && steps > before
    before = steps
    start = now
  end
end

# Another first token each time leaves the cache nothing to reuse.
def prompt(llm, ids, _, times)
  ids[0] = 1000 + ((ids[0] + 1) % 4000)
  start = now
  reply = llm.generate(ids, max_tokens: 1, **GREEDY)
  times << (now - start)
  abort "a prompt came from the cache" if reply.cached_tokens.positive?
end

name, source, result, length, tokens = ARGV
llm = Tannin::LLM.from_pretrained(source)
*ids, following = (0..Integer(length)).map { 1000 + (37 * _1 % 30_000) }
# The logits of a whole prompt would count as its memory.
checked = { "prompt" => ids, "decoding" => [*ids, following] }[name]
File.binwrite(result, llm.logits(checked)[-1].tobytes) if checked

job = method(name == "prompt" ? :prompt : :decoding)
seconds = Enumerator.new { |times| loop { job.call(llm, ids, Integer(tokens), times) } }
$stdout.sync = true
$stdin.each_line { |calls| puts Array.new(Integer(calls)) { seconds.next }.sum }
