# frozen_string_literal: true

# Trains a byte-level language model on a text file, by default Tannin's own docs, in about a
# minute. Ctrl-C saves the run, and the same command resumes it.
#
#   ruby -Ibindings/ruby/lib examples/ruby/train_lm.rb [FILE] [--steps N] [--out FOLDER]

require "fileutils"
require "json"
require "optparse"
require "tannin"
require_relative "train_lm/corpus"
require_relative "train_lm/curve"
require_relative "train_lm/meter"
require_relative "train_lm/model"

CONTEXT = 64
BATCH = 16
PEAK_LR = 4e-3
WARMUP = 30
REPORT_EVERY = 100
TEMPERATURE = 0.7

options = { steps: 1500, out: "train_lm.out" }
parser = OptionParser.new("Usage: train_lm.rb [FILE] [options]")
parser.on("--steps N", Integer, "the step to stop at (#{options[:steps]})")
parser.on("--out FOLDER", "where the checkpoint and the curve go (#{options[:out]})")

begin
  files = parser.parse(ARGV, into: options)
  steps, out = options.values_at(:steps, :out)
  abort "--steps must be at least 1" unless steps.positive?
  corpus = Corpus.new(files.empty? ? Dir["#{__dir__}/../../docs/*.md"] : files, CONTEXT)
  FileUtils.mkdir_p(out)
  abort "#{out} cannot be written; give a new --out" unless File.writable?(out)
  curve = File.join(out, "loss.svg")
  abort "#{curve} is not a run's curve; give a new --out" unless Curve.replaceable?(curve)
rescue OptionParser::ParseError, SystemCallError, Corpus::Unusable => e
  abort e.message
end

Tannin.manual_seed(0)
model = ByteModel.new(context: CONTEXT, width: 128, heads: 4, layers: 3, dropout: 0.2)
vectors = model.parameters.select { _1.ndim == 1 }
optimizer = Tannin::Optim::AdamW.new(model.parameters, betas: [0.9, 0.99], weight_decay: 0.1,
                                                       no_decay: vectors, max_norm: 1)

# Each byte of a window is the target for those before it.
loss_of = Tannin.compile { |bytes| model.call(bytes[true, ..-2]).cross_entropy(bytes[true, 1..]) }
train = Tannin.compile { |bytes| loss_of.call(bytes).tap { optimizer.minimize(_1) } }
# The greatest logit, after Gumbel noise, is a draw from their softmax.
draw = Tannin.compile do |bytes, noise|
  ((model.call(bytes)[-1] / TEMPERATURE) - (-noise.log).log).argmax
end

path = File.join(out, "checkpoint.safetensors")
checkpoint = Tannin::Checkpoint.new(model, optimizer:)
history = { "training" => [], "validation" => [] }
puts "#{model.parameters.sum(&:numel)} weights, #{corpus}"
begin
  if File.exist?(path)
    saved = checkpoint.load(path)
    abort "#{path} is from another text; give a new --out" if saved["text"] != corpus.digest
    history = JSON.parse(saved["history"], allow_nan: true)
    puts "Resuming from step #{optimizer.steps}"
  end
rescue Tannin::Error => e
  abort "#{e.message}\nTo start afresh, delete it or give a new --out."
end

save = lambda do
  sound = model.parameters.all? { _1.sum.item.finite? }
  abort "\nThe run diverged, and was not saved; lower PEAK_LR" unless sound
  metadata = { text: corpus.digest, history: JSON.generate(history, allow_nan: true) }
  checkpoint.save(path, metadata:)
  Curve.new(history).save(curve)
rescue Tannin::FileError, SystemCallError => e
  abort "\n#{e.message}"
end

stopping = false
trap("INT") { stopping = true }
meter = Meter.new(optimizer.steps, steps)
(optimizer.steps + 1).upto(steps) do |step|
  cosine = 0.55 + (0.45 * Math.cos(Math::PI * step / steps))
  optimizer.lr = PEAK_LR * [step.fdiv(WARMUP), cosine].min
  # The step alone picks the batch, so a resumed run sees the same ones.
  loss = train.call(corpus.training_batch(BATCH, Random.new(step))).item
  history["training"] << [step, loss]
  meter.update(step, loss)
  if (step % REPORT_EVERY).zero? || step == steps
    model.eval
    losses = corpus.validation_batches(BATCH).map { loss_of.call(_1).item }
    model.train
    history["validation"] << [step, losses.sum / losses.size]
    meter.report(step, history["training"].last(REPORT_EVERY).map(&:last), history["validation"])
    save.call
  end
  next unless stopping

  save.call
  abort "\nSaved at step #{step}. The same command resumes."
end
trap("INT", "DEFAULT")

model.eval
corpus.prompts(2).each do |prompt|
  bytes = prompt.dup
  200.times do
    bytes << draw.call(Tannin.tensor(bytes.last(CONTEXT), dtype: :int32), Tannin.rand(256)).item
  end
  puts "", "Given #{Corpus.text(prompt).inspect}, it goes on:", Corpus.text(bytes.drop(CONTEXT))
end
puts "", "The checkpoint and loss.svg are in #{out}"
