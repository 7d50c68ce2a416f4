# frozen_string_literal: true

# A classifier behind Puma. From this folder, run `puma -C puma.rb`, and then:
#
#   curl --data '[[1, 2]]' http://127.0.0.1:9292

require "json"
require "tannin"

# This runs once, before Puma forks, so the workers share the weights' memory.
weights = Tannin.tensor([[1.0, 0.0, -1.0], [0.0, 1.0, 1.0]])
classify = Tannin.compile { |rows| rows.matmul(weights).softmax }

# Each worker inherits the plan for this shape, and traces any other when it first meets it.
classify.call(Tannin.zeros(1, 2))

reply = ->(status, body) { [status, { "content-type" => "application/json" }, [body.to_json]] }

# All of a worker's threads call the one function, with no lock of their own.
app = lambda do |env|
  rows = Tannin.tensor(JSON.parse(env["rack.input"].read))
  reply.call(200, { probabilities: classify.call(rows).to_a, worker: Process.pid })
rescue JSON::JSONError, Tannin::Error => e
  reply.call(400, { error: e.message })
end

run app
