# frozen_string_literal: true

# The Ruby side of eager.py, as a turns.Program: eager_jobs.rb JOB FOLDER ROWS COLUMNS

require "tannin"
require_relative "turns"

name, folder, *shape = ARGV
rows, columns = shape.map { Integer(_1) }
w, x = { w: [rows, columns], x: [1, columns] }.map do |file, lengths|
  Tannin.parameter(Tannin.frombuffer(File.binread("#{folder}/#{file}"), shape: lengths))
end
a, b = [w, w * 2].map(&:detach)
product = Tannin.compile { _1.linear(w) }
chain = Tannin.compile { (((_1 * 2) + 1).relu * _1).exp }
if name == "product_after_read"
  product.call(x)
  w.sum
end

job = {
  "add" => proc { a + b },
  "chain" => proc { chain.call(a) },
  "reshape" => proc { a.reshape(-1) },
  "t" => proc { a.t },
  "slice" => proc { a[1.., 1..] },
  "linear" => proc { x.linear(w) },
  "matmul_t" => proc { x.matmul(w.t) },
  "product" => proc { product.call(x) },
  "product_after_read" => proc { product.call(x) }
}.fetch(name)

File.binwrite("#{folder}/result", job.call.tobytes)

Turns.serve(job)
