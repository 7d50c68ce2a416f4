# frozen_string_literal: true

# The Ruby side of ruby.py, as a turns.Program: ruby_jobs.rb JOB FOLDER T D_MODEL D_FF

require "tannin"
require_relative "turns"

name, folder, *shape = ARGV
t, d_model, d_ff = shape.map { Integer(_1) }
h, w1, w2 = { h: [t, d_model], w1: [d_ff, d_model], w2: [d_model, d_ff] }.map do |file, lengths|
  Tannin.frombuffer(File.binread("#{folder}/#{file}"), shape: lengths)
end
ffn = Tannin::FFN.new(*[w1, w2].map { _1.to_a.transpose }) if name == "forward"
bytes = h.tobytes
values = bytes.unpack("f*")
rows = values.each_slice(d_model).to_a
vector = Tannin.frombuffer(bytes, shape: [values.size])

job = {
  "forward" => proc do
    result = ffn.forward(h)
    result.pre
    result.hidden
    result.out
  end,
  "tensor" => proc { Tannin.tensor(values) },
  "pack" => proc { values.pack("f*") },
  "tensor_of_rows" => proc { Tannin.tensor(rows) },
  "pack_rows" => proc { rows.map { _1.pack("f*") }.join },
  "to_a" => proc { vector.to_a },
  "unpack" => proc { bytes.unpack("f*") },
  "to_rows" => proc { h.to_a },
  "unpack_rows" => proc { Array.new(t) { bytes.unpack("f#{d_model}", offset: 4 * d_model * _1) } }
}.fetch(name)

result = job.call
result = result.to_a.flatten.pack("f*") unless result.is_a?(String)
File.binwrite("#{folder}/result", result)

Turns.serve(job)
