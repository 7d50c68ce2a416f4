# frozen_string_literal: true

# The Ruby side of ported.py, as a turns.Program: ported_jobs.rb FILE NAME ARGUMENTS

require_relative "../bindings/ruby/test/ported"
require_relative "turns"

path, name, arguments = ARGV
run = Ported::Run.new(path, name)
losses = run.losses
agrees = losses.allclose?(run.expected, rtol: 1e-4)
abort "#{name} has the losses #{losses.to_a}, not #{run.expected.to_a}" unless agrees

batches = run.batches.map { _1.first(Integer(arguments)) }
Turns.serve(proc { run.step.call(*batches.rotate!.last).item })
