# frozen_string_literal: true

# The Tannin side of embedding.py.
#
#   embedding_jobs.rb MODEL                   prints the seconds to load it and answer once
#   embedding_jobs.rb MODEL PRECISION FOLDER  a turns.Program for the folder's work.json

require "tannin"

model, precision, folder = ARGV
start = Process.clock_gettime(Process::CLOCK_MONOTONIC)
embed = Tannin.pipeline("embedding", model, quantize: (:int8 if precision == "int8"))
embed.call("How do I reset my password?")

if folder
  require "json"
  require_relative "turns"
  texts, singly = JSON.parse(File.read("#{folder}/work.json")).values_at("texts", "singly")
  job = proc { singly ? texts.map(&embed) : embed.call(texts) }
  Tannin.save("#{folder}/vectors.npy", { vectors: Tannin.tensor(job.call) })
  Turns.serve(job)
else
  puts Process.clock_gettime(Process::CLOCK_MONOTONIC) - start
end
