# frozen_string_literal: true

# A convolutional net with batch norm learns which of ten shapes is hidden in a noisy image. It
# shows the whole of a training script: a loader, a scheduler, a compiled step and an evaluation.
#
#   ruby convnet.rb

require "tannin"

# Twice a convolution, batch norm, ReLU and pooling, and then a score for each of ten classes.
class ConvNet < Tannin::NN::Module
  include Tannin::NN

  def initialize(side, width)
    super()
    stages = [[1, width], [width, 2 * width]].flat_map do |channels, filters|
      [Conv2d.new(channels, filters, 3, padding: 1, bias: false), BatchNorm2d.new(filters),
       ReLU.new, MaxPool2d.new(2)]
    end
    @features = Sequential.new(*stages)
    @head = Linear.new(2 * width * ((side / 4)**2), 10)
  end

  def forward(images) = @head.call(@features.call(images).flatten(1))
end

return unless $PROGRAM_NAME == __FILE__

Tannin.manual_seed(0)
shapes = Tannin.randn(10, 1, 4, 4).interpolate(scale_factor: 4)
train, test = [2048, 512].map do |count|
  labels = Tannin.randint(10, [count])
  [shapes[labels] + (2 * Tannin.randn(count, 1, 16, 16)), labels]
end

model = ConvNet.new(16, 8)
loader = Tannin::DataLoader.new(train, batch_size: 64, shuffle: true)
optimizer = Tannin::Optim::SGD.new(model.parameters, lr: 0.02, momentum: 0.9, weight_decay: 5e-4)
scheduler = Tannin::Optim::LRScheduler::CosineAnnealingLR.new(optimizer, t_max: 4)

# This takes the place of PyTorch's zero_grad, backward and step.
step = Tannin.compile do |images, labels|
  loss = model.call(images).cross_entropy(labels)
  optimizer.minimize(loss)
  loss
end
accuracy = Tannin.compile { |images, labels| model.call(images).argmax(-1).eq(labels).float.mean }

4.times do
  model.train
  loss = loader.sum { |images, labels| step.call(images, labels).item } / loader.size
  scheduler.step
  model.eval # Batch norm now uses its running statistics.
  puts format("epoch %<epoch>d: loss %<loss>.3f, test accuracy %<right>.3f",
              epoch: loader.epoch, loss:, right: accuracy.call(*test).item)
end
