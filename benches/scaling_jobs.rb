# frozen_string_literal: true

# One job of scaling.py, once: scaling_jobs.rb JOB SIZE. It prints seconds, and the KiB gained.

require "tannin"
require "tmpdir"

# A pre-norm transformer layer.
class Layer < Tannin::NN::Module
  def initialize(width)
    super()
    @norm = Tannin::NN::LayerNorm.new(width)
    @attention = Tannin::NN::MultiheadAttention.new(width, 2, batch_first: true)
    @ffn = Tannin::NN::Sequential.new(Tannin::NN::Linear.new(width, 4 * width), :gelu,
                                      Tannin::NN::Linear.new(4 * width, width))
  end

  def forward(x) = (x + @attention.call(@norm.call(x), causal: true)).then { _1 + @ffn.call(_1) }
end

def train(layers, length, width)
  blocks = Array.new(layers) { Layer.new(width) }
  model = Tannin::NN::Sequential.new(*blocks)
  optimizer = Tannin::Optim::AdamW.new(model.parameters, max_norm: 1)
  step = Tannin.compile { |x| model.call(x).mean.tap { optimizer.minimize(_1) } }
  x = Tannin.randn(1, length, width)
  3.times { step.call(x) }
  [model, optimizer, step, x]
end

def round_trip(count, path)
  names = Array.new(count) { "layers.#{_1}.weight" }
  Tannin.save(path, names.to_h { [_1, Tannin.ones(64)] }, metadata: names.to_h { [_1, _1] })
  Tannin.load(path).each_value(&:tobytes)
end

JOBS = {
  "sequence" => ->(length) { train(2, length, 64) },
  "layers" => ->(layers) { train(layers, 8, 32) },
  "checkpoint" => lambda do |layers|
    model, optimizer = train(layers, 1, 8)
    Tannin::Checkpoint.new(model, optimizer:).tap { _1.save("run") }.load("run")
    model.load_state_dict(model.state_dict)
  end,
  "reports" => lambda do |layers|
    *, step, x = train(layers, 1, 8)
    [step.summary(x), step.to_dot(x), step.profile(x).to_chrome_trace]
  end,
  "slices" => lambda do |steps|
    xs = Tannin.parameter(Tannin.ones(32, steps, 64))
    rnn = -> { steps.times.reduce(0) { |h, t| (xs[true, t] + h).tanh } }
    Tannin.compile { Tannin.grad(rnn.call.sum, [xs]) }.then { |f| 10.times { f.call } }
  end,
  "arguments" => ->(n) { Tannin.compile { _1.map(&:gelu) }.call(Array.new(n) { Tannin.ones(4) }) },
  "sessions" => lambda do |count|
    w = Tannin.ones(32, 32)
    Array.new(count) { Tannin::FFN.new(w, w).tap { _1.forward(w) } }
  end,
  "safetensors" => ->(count) { round_trip(count, "m.safetensors") },
  "gguf" => ->(count) { round_trip(count, "m.gguf") }
}.freeze

def kib(field) = Integer(File.read("/proc/self/status")[/#{field}:\s*(\d+)/, 1])

def now = Process.clock_gettime(Process::CLOCK_MONOTONIC)

Dir.mktmpdir do |folder|
  Dir.chdir(folder) do
    job = JOBS.fetch(ARGV.first)
    job.call(1) # Code and threads are no part of the growth.
    resident = kib("VmRSS")
    start = now
    job.call(Integer(ARGV.last))
    puts now - start, kib("VmHWM") - resident
  end
end
