# frozen_string_literal: true

# The Tannin side of simulation.py. For each line that it reads, it works once, and prints the times
# of day at which that began and ended, in nanoseconds, and the runs of the model between them.
#
#   simulation_jobs.rb FILE PROMPT TOKENS
#
# With no tokens, it is the prompt that is timed.

require "tannin"

llm = Tannin::LLM.from_pretrained(ARGV.shift)
length, tokens = ARGV.map { Integer(_1) }
ids = Array.new(length) { 1000 + (37 * _1 % 30_000) }
mark = -> { [Process.clock_gettime(Process::CLOCK_REALTIME, :nanosecond), llm.stats[:steps]] }

$stdout.sync = true
$stdin.each_line do
  # Another first token leaves the cache nothing to reuse.
  ids[0] += 1 if tokens.zero?
  marks = [mark.call]
  llm.generate(ids, max_tokens: tokens + 1, temperature: 0, ignore_eos: true) { marks << mark.call }
  (start, before), (finish, after) = tokens.zero? ? [marks[0], mark.call] : marks.values_at(1, -1)
  puts "#{start} #{finish} #{after - before}"
end
