# frozen_string_literal: true

# A top-2 mixture of experts learns a task that has other rules in each part of its input.
#
# In PyTorch one loops over the experts, and picks out the rows of each. Those shapes depend on the
# data, so they cannot be compiled. Here the experts are stacked in one weight, and routed_linear
# takes each row through just the two that were chosen for it.
#
#   ruby mixture_of_experts.rb

require "tannin"

# One residual layer of experts, and then a score for each of ten classes.
class MixtureOfExperts < Tannin::NN::Module
  include Tannin::NN

  attr_reader :router

  def initialize(width, hidden, experts)
    super()
    @router = Linear.new(width, experts, bias: false)
    @up, @down = [[width, hidden], [hidden, width]].map do |sizes|
      Tannin.parameter(Tannin.stack(Array.new(experts) { Linear.new(*sizes).weight }))
    end
    @head = Linear.new(width, 10)
  end

  # The classes' scores, and a penalty that is least when the experts share the rows evenly.
  def forward(x)
    scores = @router.call(x)
    best, chosen = scores.topk(2)
    outputs = x.routed_linear(@up, chosen).silu.routed_linear(@down, chosen) # [rows, 2, width]
    mixed = (outputs * best.softmax(-1).unsqueeze(-1)).sum(1)
    [@head.call(x + mixed), imbalance(scores, chosen)]
  end

  def loss(x, labels)
    logits, penalty = call(x)
    logits.cross_entropy(labels) + (0.01 * penalty)
  end

  # The router learns more slowly, and has no weight decay.
  def parameter_groups
    [{ params: router.parameters, lr: 1e-3, weight_decay: 0 },
     { params: parameters - router.parameters }]
  end

  private

  def imbalance(scores, chosen)
    experts = scores.size(-1)
    load = chosen.one_hot(experts).float.mean([0, 1])
    (load * scores.softmax(-1).mean(0)).sum * experts
  end
end

return unless $PROGRAM_NAME == __FILE__

Tannin.manual_seed(0)
regions = Tannin.randn(4, 16)
rules = Tannin.randn(4, 10, 16)
draw = Tannin.compile do
  x = Tannin.randn(256, 16) # In a block, each call draws anew.
  [x, x.routed_linear(rules, x.linear(regions).argmax(-1)).argmax(-1)]
end

model = MixtureOfExperts.new(16, 64, 8)
optimizer = Tannin::Optim::AdamW.new(model.parameter_groups, lr: 3e-3)
step = Tannin.compile { |x, labels| model.loss(x, labels).tap { optimizer.minimize(_1) } }

5.times do
  loss = Array.new(200) { step.call(*draw.call).item }.sum / 200
  x, labels = draw.call
  right = model.call(x).first.argmax(-1).eq(labels).float.mean.item
  puts format("step %<steps>d: loss %<loss>.3f, test accuracy %<right>.3f",
              steps: optimizer.steps, loss:, right:)
end
