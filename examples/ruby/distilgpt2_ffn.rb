# frozen_string_literal: true

# Runs the six feed-forward blocks of distilgpt2, one cached FFN for each layer, on sequences of
# several lengths, and checks them against the reference back end. `make demo` runs this.

require "tannin"

MODEL = "distilbert/distilgpt2"
LAYERS = 6
D_MODEL = 768
D_FF = 3072
LENGTHS = [1, 8, 37, 128].freeze
REPLAYS = 20
TOLERANCE = 1e-5

def real_layers
  file = Tannin.load(File.join(Tannin::Hub.resolve(MODEL), "model.safetensors"))
  puts "The #{LAYERS} MLP layers of #{MODEL}"
  Array.new(LAYERS) do |layer|
    %w[c_fc.weight c_proj.weight c_fc.bias c_proj.bias].map do |name|
      file.fetch("transformer.h.#{layer}.mlp.#{name}")
    end
  end
end

def load_layers
  real_layers
rescue Tannin::FileError => e
  puts "No model (#{e.message}).", "Running on seeded random weights of the same shapes instead."
  shapes = [[D_MODEL, D_FF], [D_FF, D_MODEL], [D_FF], [D_MODEL]]
  Array.new(LAYERS) do |layer|
    shapes.each_with_index.map { |shape, i| Tannin.randn(shape, seed: (4 * layer) + i) }
  end
rescue Tannin::FormatError => e
  abort "#{e.message}. Delete it, and it will be fetched again."
end

def milliseconds
  start = Process.clock_gettime(Process::CLOCK_MONOTONIC, :float_millisecond)
  yield
  Process.clock_gettime(Process::CLOCK_MONOTONIC, :float_millisecond) - start
end

# The largest difference, as a share of the largest exact value.
def error(ours, exact)
  ours, exact = [ours, exact].map { _1.tobytes.unpack("f*") }
  return Float::INFINITY unless ours.all?(&:finite?)

  ours.zip(exact).map { |a, b| (a - b).abs }.max / exact.map(&:abs).max
end

def worst_error(blocks, references, h)
  # The reference is slow, but sessions are independent, so each gets a thread.
  exact = references.map { |reference| Thread.new { reference.forward(h) } }
  blocks.zip(exact.map(&:value)).flat_map do |block, expected|
    result = block.forward(h)
    %i[pre hidden out].map { error(result.public_send(_1), expected.public_send(_1)) }
  end.max
end

layers = load_layers
blocks, references = %i[cpu ref].map do |device|
  layers.map { |w1, w2, b1, b2| Tannin::FFN.new(w1, w2, b1:, b2:, device:) }
end

puts "", "     T   first pass      replay   GFLOP/s   error against the reference"
errors = LENGTHS.map do |length|
  # In the model, each block's input has just been normalized.
  h = Tannin.randn(length, D_MODEL, seed: length)
  first, *replays = Array.new(1 + REPLAYS) { milliseconds { blocks.each { _1.forward(h) } } }
  replay = replays.sort[REPLAYS / 2]
  speed = 4e-6 * LAYERS * length * D_MODEL * D_FF / replay
  worst_error(blocks, references, h).tap do |error|
    printf "%<length>6d %<first>9.2f ms %<replay>8.2f ms %<speed>9.1f   %<error>.1e\n",
           length:, first:, replay:, speed:, error:
  end
end

hits, misses, plans = %i[hits misses plans].map { |key| blocks.sum { _1.stats[key] } }
puts "", "Plan cache, over all layers: #{hits} hits, #{misses} misses, #{plans} plans held"
abort "The results differ from the reference by more than #{TOLERANCE}" if errors.max > TOLERANCE
puts "pre, hidden and out agree with the reference back end."
