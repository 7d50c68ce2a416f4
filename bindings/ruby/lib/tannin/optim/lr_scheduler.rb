# frozen_string_literal: true

module Tannin
  module Optim
    # PyTorch's schedulers. Each sets the rate of every parameter group from the rate that the group
    # began with and the count of {Base#step}s. A {Checkpoint} of the optimizer holds both.
    #
    # @example
    #   scheduler = LRScheduler::StepLR.new(optimizer, step_size: 30)
    #   scheduler.step # after each epoch, or after each update
    module LRScheduler
      # What they have in common. An optimizer follows the last one that was made for it.
      class Base
        # @return [Integer] how many times {step} has been called
        attr_reader :last_epoch

        # @return [Array<Float>] the rate that each group began with
        attr_reader :base_lrs

        # The block gives a group's rate from its first one, the count, and the group's index.
        # @api private
        def initialize(optimizer, &rate)
          Trace.forbid("making a scheduler")
          @native = Optimizer.native(optimizer)
          @optimizer = optimizer
          @rate = rate
          # The parts of a SequentialLR are made in a row, and the first has changed the rates.
          previous = optimizer.__send__(:scheduler)
          @base_lrs = previous&.untouched? ? previous.base_lrs : @native.rates.freeze
          move_to(0)
          optimizer.__send__(:scheduler=, self)
        end

        # Counts one more step or epoch, and sets the rates for it.
        # @return [nil]
        def step
          Trace.forbid("a scheduler's step")
          return move_to(last_epoch + 1) if @optimizer.__send__(:scheduler).equal?(self)

          raise StateError, "the optimizer follows a scheduler that was made after this one; " \
                            "step only that one, or join the two with SequentialLR or LambdaLR"
        end

        # @return [Array<Float>] the present rate of each group
        def last_lr = @optimizer.param_groups.map(&:lr)
        alias get_last_lr last_lr

        def inspect = "#<#{self.class} at #{last_epoch}>"

        protected

        attr_reader :rate

        def of?(optimizer) = @optimizer.equal?(optimizer)

        def untouched? = last_epoch.zero? && @first_rates == @native.rates

        private

        def move_to(count)
          @native.set_rates(base_lrs.map.with_index { |base, group| rate.call(base, count, group) })
          @first_rates ||= @native.rates
          @last_epoch = count
          nil
        end

        # A rate goes as its 64 bits, since a Float is wider than a float32.
        def state
          { "last_epoch" => Tannin.parameter(last_epoch, dtype: :int32),
            "base_lrs" => Tannin.parameter(base_lrs.pack("E*").unpack("l<*"), dtype: :int32) }
        end

        def restore(state)
          @last_epoch = state["last_epoch"].item
          @base_lrs = state["base_lrs"].to_a.pack("l<*").unpack("E*").freeze
        end
      end

      # Multiplies the rates by +gamma+ after every +step_size+ steps.
      class StepLR < Base
        def initialize(optimizer, size = nil, step_size: size, gamma: 0.1)
          Setting.integer("step_size", step_size, 1)
          Setting.number("gamma", gamma, 0..)
          super(optimizer) { |base, count| base * (gamma.to_f**(count / step_size)) }
        end
      end

      # Multiplies the rates by +gamma+ as the count reaches each of the +milestones+.
      class MultiStepLR < Base
        def initialize(optimizer, counts = nil, milestones: counts, gamma: 0.1)
          counts = Setting.check("milestones", milestones, Array, "an Array of Integers")
                          .map { Setting.integer("milestones", _1, 0) }
          Setting.number("gamma", gamma, 0..)
          super(optimizer) { |base, count| base * (gamma.to_f**counts.count { _1 <= count }) }
        end
      end

      # Multiplies the rates by +gamma+ at every step.
      class ExponentialLR < StepLR
        def initialize(optimizer, factor = nil, gamma: factor) = super(optimizer, 1, gamma:)
      end

      # Half a cosine down to +eta_min+ in +t_max+ steps. It rises again after that.
      class CosineAnnealingLR < Base
        def initialize(optimizer, steps = nil, t_max: steps, eta_min: 0)
          Setting.integer("t_max", t_max, 1)
          Setting.number("eta_min", eta_min, 0..)
          super(optimizer) do |base, count|
            eta_min + ((base - eta_min) * (1 + Math.cos(Math::PI * count / t_max)) / 2)
          end
        end
      end

      # A straight line from one share of the rates to another in +total_iters+ steps: a warm-up.
      class LinearLR < Base
        def initialize(optimizer, start_factor: 1.0 / 3, end_factor: 1, total_iters: 5)
          { start_factor:, end_factor: }.each { |name, factor| Setting.number(name, factor, 0..1) }
          Setting.integer("total_iters", total_iters, 1)
          super(optimizer) do |base, count|
            done = [count, total_iters].min.fdiv(total_iters)
            base * (start_factor + ((end_factor - start_factor) * done))
          end
        end
      end

      # Multiplies the first rates by what +lr_lambda+ gives for the count.
      class LambdaLR < Base
        # @param lr_lambda [Proc, Array<Proc>] one for all the groups, or one for each; or a block
        def initialize(optimizer, factor = nil, lr_lambda: factor, &block)
          groups = Optimizer.native(optimizer).rates.size
          factors = lr_lambda.is_a?(Array) ? lr_lambda : [lr_lambda || block] * groups
          fits = -> { _1.size == groups && _1.all? { |own| own.respond_to?(:call) } }
          Setting.check("lr_lambda", factors, fits, "a Proc, or one for each of #{groups} groups")
          super(optimizer) do |base, count, group|
            base * Setting.number("the result of lr_lambda", factors[group].call(count), 0..)
          end
        end
      end

      # Some +schedulers+ in turn. Each but the first begins, from its own step 0, at a milestone.
      class SequentialLR < Base
        def initialize(optimizer, parts = nil, counts = nil, schedulers: parts, milestones: counts)
          check(optimizer, schedulers, milestones)
          phases = schedulers.map { _1.rate }.zip([0, *milestones]) # rubocop:disable Style/SymbolProc
          super(optimizer) do |base, count, group|
            own, start = phases.reverse_each.find { |_, first| first <= count }
            own.call(base, count - start, group)
          end
        end

        private

        def check(optimizer, schedulers, milestones)
          own = ->(list) { (list in [_, *]) && list.all? { (_1 in Base) && _1.of?(optimizer) } }
          Setting.check("schedulers", schedulers, own, "an Array of this optimizer's schedulers")
          count = schedulers.size - 1
          rising = -> { _1.is_a?(Array) && _1.all?(Integer) && _1.size == count && _1.sort == _1 }
          Setting.check("milestones", milestones, rising, "an Array of #{count} rising Integers")
        end
      end
    end
  end
end
