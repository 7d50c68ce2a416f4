# frozen_string_literal: true

require_relative "../nn/setting"

module Tannin
  module Optim
    # Learning-rate schedules. Each is a lambda from a count of steps, or of epochs, to a rate. It
    # has no state, so one that is given {Optimizer#steps} resumes from a {Checkpoint}.
    #
    # @example
    #   schedule = Schedule.warmup(Schedule.cosine(3e-4, t_max: 900), total_iters: 100)
    #   optimizer.lr = schedule.call(optimizer.steps) # before each step
    module Schedule
      class << self
        # PyTorch's +StepLR+: +lr+, multiplied by +gamma+ after every +step_size+ steps.
        # @return [Proc]
        def step(lr, step_size:, gamma: 0.1)
          check_not_negative(lr:, gamma:)
          Setting.integer("step_size", step_size, 1)
          schedule { lr * (gamma.to_f**(_1 / step_size)) }
        end

        # PyTorch's +CosineAnnealingLR+: half a cosine from +lr+ down to +eta_min+ in +t_max+ steps.
        # As there, it rises again after that.
        # @return [Proc]
        def cosine(lr, t_max:, eta_min: 0)
          check_not_negative(lr:, eta_min:)
          Setting.integer("t_max", t_max, 1)
          schedule { eta_min + ((lr - eta_min) * (1 + Math.cos(Math::PI * _1 / t_max)) / 2) }
        end

        # A straight rise to the first rate of +after+, which then begins. In PyTorch it is a
        # +SequentialLR+ of a +LinearLR+ and +after+.
        # @param after [Proc, Numeric] a schedule, or a rate to stay at
        # @param total_iters [Integer] how many steps the rise takes
        # @param start_factor [Numeric] the share of that rate which the first step has
        # @return [Proc]
        def warmup(after, total_iters:, start_factor: 1.0 / 3)
          rest = after.respond_to?(:call) ? after : step(after, step_size: 1, gamma: 1)
          Setting.integer("total_iters", total_iters, 0)
          Setting.number("start_factor", start_factor, 0..1)
          schedule do |count|
            next rest.call(count - total_iters) if count >= total_iters

            rest.call(0) * (start_factor + ((1 - start_factor) * count.fdiv(total_iters)))
          end
        end

        private

        def check_not_negative(**settings)
          settings.each { |name, value| Setting.number(name, value, 0..) }
        end

        def schedule = ->(count) { yield(Setting.integer("the count of steps", count, 0)).to_f }
      end
    end
  end
end
