# frozen_string_literal: true

# The Tannin side of models.py, as a turns.Program. It runs the examples' own code.
#
#   models_jobs.rb decoding|prompt FILE LOGITS PROMPT TOKENS
#   models_jobs.rb embedding MODEL VECTORS ROWS_OF_IDS

require_relative "../examples/ruby/support/embedder"
require_relative "../examples/ruby/support/generator"
require_relative "turns"

def token_at(position) = 1000 + (37 * position)

def language_jobs(checkpoint, length, tokens)
  checkpoint.tokenizer # Its memory counts, as that of llama.cpp's vocabulary does.
  generator = Generator.new(Model.load(checkpoint, Generator::MODELS), capacity: length + tokens)
  ids = Array.new(length) { token_at(_1) }
  prompt = proc { generator.feed(ids, 0) }.tap(&:call)
  turn = -1
  decoding = proc do
    position = length + ((turn += 1) % tokens)
    generator.feed([token_at(position)], position)
  end
  { "prompt" => prompt, "decoding" => decoding }
end

name, source, result, *settings = ARGV
checkpoint = Checkpoint.open(source)
if name == "embedding"
  embedder = Embedder.new(checkpoint)
  rows = JSON.parse(settings.first)
  job = proc { embedder.batch(rows) }
else
  job = language_jobs(checkpoint, *settings.map { Integer(_1) }).fetch(name)
end
File.binwrite(result, job.call.tobytes)

Turns.serve(proc { job.call.free })
